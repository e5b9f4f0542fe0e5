"""Operands: which elements an action uses, and how."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import c_int, c_size_t, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ._library import size

if TYPE_CHECKING:
    from ._buffer import Buffer

READ, WRITE, READ_WRITE = 1, 2, 3
_BOX = 256


class COperand(ctypes.Structure):
    _fields_ = (
        ("buffer", c_void_p),
        ("mode", c_int),
        ("flags", c_uint32),
        ("offset", c_size_t),
        ("length", c_size_t),
        ("rows", c_size_t),
        ("row_stride", c_size_t),
        ("pointer", c_void_p),
        ("pitch", c_size_t),
        ("planes", c_uint64),
        ("plane_stride", c_uint64),
    )


@dataclass(frozen=True)
class Operand:
    """The elements that an action uses; made by Buffer.reads, writes and updates."""

    buffer: Buffer
    mode: int
    offset: int
    length: int
    shape: tuple[int, ...]
    rows: int = 1
    row_stride: int = 0
    planes: int = 1
    plane_stride: int = 0

    def tile(self, rows: int, row_stride: int) -> Operand:
        """`rows` runs like this one, `row_stride` elements apart."""
        return replace(self.box(rows, row_stride, 1, 0), shape=(rows, self.length))

    def box(
        self, rows: int, row_stride: int, planes: int, plane_stride: int
    ) -> Operand:
        """`planes` tiles of runs like this one, `plane_stride` elements apart."""
        return replace(
            self,
            rows=rows,
            row_stride=row_stride,
            planes=planes,
            plane_stride=plane_stride,
            shape=(planes, rows, self.length),
        )


def pack(operands: Sequence[Operand]) -> ctypes.Array[COperand]:
    packed = (COperand * len(operands))()
    for to, operand in zip(packed, operands):
        if not isinstance(operand, Operand):
            raise TypeError(
                f"an operand is x.reads(), x.writes() or x.updates(), not {operand!r}"
            )
        to.buffer, to.mode = operand.buffer.handle, operand.mode
        for field in ("offset", "length", "rows", "row_stride"):
            setattr(to, field, size(field, getattr(operand, field)))
        if size("planes", operand.planes) > 1:
            to.flags, to.planes = _BOX, operand.planes
            to.plane_stride = size("plane_stride", operand.plane_stride)
        to.length = to.length if to.rows and operand.planes else 0
    return packed

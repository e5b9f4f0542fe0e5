"""Contexts, and actions as `with` blocks."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import c_int, c_size_t, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ._dlpack import DTYPES, LEGACY_STREAM
from ._handle import Handle, release_collected
from ._library import HOST, Driver, check, core, create, driver_of, size, text

if TYPE_CHECKING:
    from ._buffer import Buffer

READ, WRITE, READ_WRITE = 1, 2, 3
_COLLECTIVE = 4
# An empty view's address, since NumPy takes NULL for no interface at all.
_NOWHERE = 256


class _COperand(ctypes.Structure):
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
        ("reserved", c_uint64 * 2),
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

    def tile(self, rows: int, row_stride: int) -> Operand:
        """`rows` runs like this one, `row_stride` elements apart."""
        return replace(
            self, rows=rows, row_stride=row_stride, shape=(rows, self.length)
        )


def _pack(operands: Sequence[Operand]) -> ctypes.Array[_COperand]:
    packed = (_COperand * len(operands))()
    for to, operand in zip(packed, operands):
        to.buffer, to.mode = operand.buffer.handle, operand.mode
        for field in ("offset", "length", "rows", "row_stride"):
            setattr(to, field, size(field, getattr(operand, field)))
        to.length = to.length if to.rows else 0
    return packed


class View:
    """An operand's memory. Neither it nor an array made from it may outlive the action.

    `numpy.asarray` takes it on the CPU; `cupy.asarray` and `torch.as_tensor` on a CUDA GPU, where
    the work must go on the context's stream. On OpenCL, `pointer` is shared virtual memory.
    """

    def __init__(
        self, operand: Operand, prepared: _COperand, driver: Driver, stream: int
    ) -> None:
        self.operand = operand
        self.pitch: int = prepared.pitch
        """Elements from row to row of a tile; not always its `row_stride`."""
        self._pointer: int | None = prepared.pointer or 0
        self._driver = driver
        self._stream = stream
        self._used = False

    @property
    def pointer(self) -> int:
        """The address of the first element."""
        if self._pointer is None:
            raise ValueError("the view's action has ended")
        self._used = True
        return self._pointer

    def _interface(self) -> dict[str, object]:
        operand = self.operand
        dtype = DTYPES[operand.buffer.dtype]
        if dtype.typestr is None:
            raise TypeError(
                f"the array interface has no {operand.buffer.dtype}; use DLPack"
            )
        return {
            "version": 3,
            "shape": operand.shape,
            "typestr": dtype.typestr,
            "strides": (self.pitch * dtype.size, dtype.size)
            if operand.rows > 1
            else None,
            "data": (self.pointer or _NOWHERE, operand.mode == READ),
        }

    @property
    def __array_interface__(self) -> dict[str, object]:
        if self._driver != "none":
            raise TypeError("the view is on a GPU; use an action on the host context")
        return self._interface()

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        if self._driver != "cuda":
            raise AttributeError("the view is not on a CUDA device")
        # PyTorch refuses the read-only flag.
        return {
            **self._interface(),
            "data": (self.pointer, False),
            "stream": self._stream,
        }


class Context(Handle):
    """One device with its stream, or the CPU. Use it from one thread at a time."""

    def __init__(self, pointer: int) -> None:
        super().__init__(pointer, core().gpubuf_context_release)
        runtime = core().gpubuf_context_runtime(pointer)
        self._driver: Driver = "none" if self.device == HOST else driver_of(runtime)

    @property
    def device(self) -> int:
        """Its device's number, or -1 for a host context."""
        return int(core().gpubuf_context_device(self.handle))

    @property
    def on_gpu(self) -> bool:
        """False for a host context, and when the "device" is the CPU."""
        runtime = core().gpubuf_context_runtime(self.handle)
        return self.device != HOST and bool(core().gpubuf_has_device(runtime))

    @property
    def stream(self) -> int:
        """Its CUDA stream or OpenCL queue; 0 for the legacy stream, and on the CPU."""
        return int(core().gpubuf_context_stream(self.handle) or 0)

    def make_current(self) -> None:
        """Make its device current in this thread."""
        check(core().gpubuf_context_make_current(self.handle))

    def synchronize(self) -> None:
        """Block until all that is queued on its stream has finished."""
        check(core().gpubuf_context_synchronize(self.handle))

    def prefetch(self, *operands: Operand) -> None:
        """Start the transfers that an action on these operands would need."""
        check(core().gpubuf_prefetch(self.handle, _pack(operands), len(operands)))

    @contextmanager
    def action(
        self, *operands: Operand, label: str | None = None, collective: bool = False
    ) -> Iterator[tuple[View, ...]]:
        """Prepare an action, give a view of each operand, and register it at the end of the block.

        If the block raises before it has used a writable view, the action is cancelled. Later
        than that it is registered, since some of its writes may have happened.

        Set `collective` if the kernel waits for another rank, as NCCL's do: see
        GPUBUF_ACTION_COLLECTIVE.
        """
        packed = _pack(operands)
        # The label must last until the action ends.
        c_label = None if label is None else text(label)
        flags = _COLLECTIVE if collective else 0
        stream = self.stream or LEGACY_STREAM
        prepare = core().gpubuf_prepare_action_with
        action = create(prepare, self.handle, packed, len(operands), flags, c_label)
        views: tuple[View, ...] = ()
        try:
            views = tuple(
                View(*pair, self._driver, stream) for pair in zip(operands, packed)
            )
            yield views
        except BaseException:
            wrote = any(view._used and view.operand.mode != READ for view in views)
            (core().gpubuf_register_action if wrote else core().gpubuf_cancel_action)(
                action
            )
            raise
        else:
            check(core().gpubuf_register_action(action))
        finally:
            for view in views:
                view._pointer = None
            release_collected()

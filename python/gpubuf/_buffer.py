"""Buffers, with a shape and an element type for the array libraries."""

from __future__ import annotations

import math
from typing import Any

from . import _dlpack
from ._actions import READ, READ_WRITE, WRITE, Context, Operand
from ._handle import Handle
from ._library import HOST, core, create, driver_of


class Buffer(Handle):
    """Elements that live on the host and devices; made by Runtime.buffer and from_dlpack.

    `reads`, `writes` and `updates` declare the whole buffer, or `length` elements from
    `offset` on.
    """

    def __init__(
        self,
        pointer: int,
        layout: _dlpack.Layout,
        side: int,
        *,
        read_only: bool = False,
    ) -> None:
        super().__init__(pointer, core().gpubuf_buffer_release)
        self._layout = layout
        self._side = side  # The GPU that DLPack exports by default, or HOST.
        self._read_only = read_only or bool(core().gpubuf_buffer_is_read_only(pointer))

    @property
    def shape(self) -> tuple[int, ...]:
        """Its dimensions, row-major."""
        return self._layout.shape

    @property
    def dtype(self) -> str:
        """Its element type, such as "float32"."""
        return self._layout.dtype

    @property
    def size(self) -> int:
        """Its number of elements."""
        return math.prod(self.shape)

    @property
    def read_only(self) -> bool:
        """Whether it refuses writes."""
        return self._read_only

    def on(self, context: Context, *, read_only: bool = False) -> Buffer:
        """The same elements, exported by DLPack from the context's side."""
        side = context.device if context.on_gpu else HOST
        pointer = create(core().gpubuf_buffer_view, self.handle, 0, self.size)
        return Buffer(
            pointer, self._layout, side, read_only=read_only or self.read_only
        )

    def _operand(self, mode: int, offset: int, length: int | None) -> Operand:
        if mode != READ and self.read_only:
            raise ValueError("the buffer is read-only")
        if offset == 0 and length is None:
            return Operand(self, mode, 0, self.size, self.shape)
        length = max(self.size - offset, 0) if length is None else length
        return Operand(self, mode, offset, length, (length,))

    def reads(self, offset: int = 0, length: int | None = None) -> Operand:
        """An operand that is only read."""
        return self._operand(READ, offset, length)

    def writes(self, offset: int = 0, length: int | None = None) -> Operand:
        """An operand that is wholly overwritten, and not read."""
        return self._operand(WRITE, offset, length)

    def updates(self, offset: int = 0, length: int | None = None) -> Operand:
        """An operand that is read and written."""
        return self._operand(READ_WRITE, offset, length)

    def __dlpack_device__(self) -> tuple[int, int]:
        if self._side == HOST:
            return (_dlpack.CPU, 0)
        driver = driver_of(core().gpubuf_buffer_runtime(self.handle))
        return (_dlpack.OPENCL if driver == "opencl" else _dlpack.CUDA, self._side)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if copy:
            raise BufferError(
                "gpubuf exports without a copy; copy the array that you get"
            )
        runtime = core().gpubuf_buffer_runtime(self.handle)
        kind, number = dl_device or self.__dlpack_device__()
        if kind == _dlpack.CUDA and number >= 0 and driver_of(runtime) == "cuda":
            stream = _dlpack.LEGACY_STREAM if stream is None else stream
        elif kind == _dlpack.CPU:
            number = HOST
        elif kind == _dlpack.OPENCL:
            raise BufferError(
                "DLPack cannot describe OpenCL's shared virtual memory; export buffer.on(runtime.host)"
            )
        else:
            raise BufferError(
                f"the buffer has no side on DLPack device {(kind, number)}"
            )
        versioned = (
            max_version is not None and max_version[0] >= 1 and _dlpack.has_versions()
        )
        options = _dlpack.describe(self._layout, stream, read_only=self.read_only)
        context = create(core().gpubuf_context_default, runtime, number)
        return _dlpack.export(self.handle, context, options, versioned=versioned)

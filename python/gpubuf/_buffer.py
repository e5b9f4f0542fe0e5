"""Buffers, with a shape and an element type for the array libraries."""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex, Union

from . import _dlpack
from ._actions import Context
from ._elements import Elements, dense_strides
from ._handle import Handle, release_collected
from ._library import HOST, Error, check, core, create, driver_of, size, text
from ._operand import READ, READ_WRITE, WRITE, Operand

if TYPE_CHECKING:
    from ._runtime import Runtime

Shape = Union[SupportsIndex, Iterable[SupportsIndex]]

_MODES = {"read": READ, "write": WRITE, "update": READ_WRITE}


def dimensions_of(shape: Shape) -> tuple[int, ...]:
    given = shape if isinstance(shape, Iterable) else (shape,)
    dimensions = tuple(size("a dimension", operator.index(n)) for n in given)
    size("the size", math.prod(dimensions))
    return dimensions


@dataclass
class Storage:
    """What a buffer and its slices know of the bytes that they share."""

    nbytes: int
    made_by: Runtime
    """Kept so that it is collected after its buffers, which the `check` flow would call leaks."""
    imported_on: int | None = None
    """The side of the array that it wraps."""
    has_host_side: bool = False
    was_exported: bool = False
    buffers: weakref.WeakSet[Buffer] = field(default_factory=weakref.WeakSet)
    leases: weakref.WeakSet[Handle] = field(default_factory=weakref.WeakSet)
    """One for each array that was made from a View, and still lives."""
    host_leases: weakref.WeakSet[Handle] = field(default_factory=weakref.WeakSet)
    """Those of them whose arrays lie in the host side."""

    @property
    def is_checked(self) -> bool:
        """Under the `check` flow, actions get guarded copies in place of the memory itself."""
        return self.made_by._is_checked

    def has_several_buffers(self) -> bool:
        return sum(not buffer.closed for buffer in self.buffers) > 1


def new_buffer(
    runtime: int, made_by: Runtime, layout: _dlpack.Layout, side: int
) -> Buffer:
    """`runtime` is the handle of `made_by`, which a live buffer has even after that is closed."""
    length, itemsize = math.prod(layout.shape), layout.dtype.size
    pointer = create(core().gpubuf_buffer_create, runtime, length, itemsize)
    return Buffer(pointer, layout, side, Storage(length * itemsize, made_by))


class Buffer(Handle, Elements):
    """Elements that live on the host and devices; made by Runtime.buffer, array and from_dlpack.

    `reads`, `writes` and `updates` declare the whole buffer, or `length` elements from
    `offset` on. Indexing gives a part of it, which shares its bytes.
    """

    def __init__(
        self,
        pointer: int,
        layout: _dlpack.Layout,
        side: int,
        storage: Storage,
        *,
        read_only: bool = False,
        whole: Buffer | None = None,
    ) -> None:
        self._layout = layout
        # The GPU that it fills, copies and exports on by default, or HOST.
        self._side = side
        self._storage = storage
        # The buffer that it is a part of.
        self._whole = None if whole is None else weakref.ref(whole)
        self._read_only = read_only or bool(core().gpubuf_buffer_is_read_only(pointer))
        super().__init__(pointer, core().gpubuf_buffer_release)
        storage.buffers.add(self)

    @property
    def read_only(self) -> bool:
        """Whether it refuses writes."""
        return self._read_only

    @property
    def label(self) -> str:
        """Its name in errors and timelines."""
        return str(core().gpubuf_buffer_label(self.handle).decode(errors="replace"))

    def _set_label(self, label: str) -> None:
        if label:
            check(core().gpubuf_buffer_set_label(self.handle, text(label)))

    @property
    def _runtime(self) -> int:
        return int(core().gpubuf_buffer_runtime(self.handle))

    def _own_context(self, side: int) -> Context:
        """This thread's default context, which lasts for as long as the buffer does."""
        return Context(create(core().gpubuf_context_default, self._runtime, side))

    def _handle_of(self, context: Context | None) -> int:
        if context is None:
            return create(core().gpubuf_context_default, self._runtime, self._side)
        return context.handle

    def _new(self, shape: tuple[int, ...]) -> Buffer:
        layout = self._layout._replace(shape=shape)
        return new_buffer(self._runtime, self._storage.made_by, layout, self._side)

    def _view(self, offset: int, shape: tuple[int, ...]) -> Buffer:
        return Buffer(
            create(core().gpubuf_buffer_view, self.handle, offset, math.prod(shape)),
            self._layout._replace(shape=shape),
            self._side,
            self._storage,
            read_only=self.read_only,
            whole=self,
        )

    def _placement(self) -> tuple[Buffer, int, tuple[int, ...]]:
        return self, 0, dense_strides(self.shape)

    def on(self, context: Context, *, read_only: bool = False) -> Buffer:
        """The same elements, exported by DLPack from the context's side."""
        side = context.device if context.on_gpu else HOST
        same = self._view(0, self.shape)
        same._side, same._read_only = side, read_only or self.read_only
        return same

    def fill(self, value: Any, *, context: Context | None = None) -> None:
        """Set every element, as an action on the context or on the buffer's own side."""
        self._check_mode(WRITE)
        element = self._one_element(value)
        fill = core().gpubuf_buffer_fill
        check(fill(self.handle, self._handle_of(context), element.tobytes()))

    def copy(self, *, context: Context | None = None) -> Buffer:
        """A new buffer with its contents, copied on the context or on the buffer's own side."""
        duplicate = self._new(self.shape)
        duplicate.copy_from(self, context=context)
        return duplicate

    def copy_from(self, source: Any, *, context: Context | None = None) -> None:
        """Overwrite it with whatever NumPy can broadcast to its shape.

        A buffer of the same shape, type and runtime is copied on the context, or on this buffer's
        own side. Anything else is written on the host.
        """
        self._check_mode(WRITE)
        is_alike = isinstance(source, Buffer) and source._layout == self._layout
        if is_alike and source._runtime == self._runtime:
            copy = core().gpubuf_buffer_copy
            check(copy(self.handle, self._handle_of(context), source.handle))
        else:
            self._write_on_host(source)

    def resize(self, shape: Shape) -> None:
        """Change its shape in place. The elements keep their row-major order, so the rows stay as
        they are if only the first dimension changes. New ones are unspecified.
        """
        dimensions = dimensions_of(shape)
        length = math.prod(dimensions)
        self._check_mode(WRITE)
        release_collected()
        storage = self._storage
        may_move = self._whole is None and storage.imported_on is None
        if length != self.size and may_move and storage.host_leases:
            self._move_to_new_memory(length)
        else:
            self._resize_in_place(length)
        if length != self.size:
            self._storage.nbytes = length * self.itemsize
        self._layout = self._layout._replace(shape=dimensions)

    def _resize_in_place(self, length: int) -> None:
        try:
            check(core().gpubuf_buffer_resize(self.handle, length))
        except Error as error:
            if error.status != "GPUBUF_ERROR_BUSY" or not self._storage.was_exported:
                raise
            advice = "an array that from_dlpack made of it fixes it until it is deleted"
            raise Error(f"{error} ({advice})", error.status) from None

    def _move_to_new_memory(self, length: int) -> None:
        """Leaves the old memory to the arrays that outlived their actions."""
        if self._storage.has_several_buffers() or self._storage.was_exported:
            raise BufferError(
                "an array that was made from one of the buffer's views is still alive, and slices "
                "or exports tie the buffer to the same memory; delete the array first"
            )
        with self._new((length,)) as other:
            other._set_label(self.label)
            kept = (min(length, self.size),)
            with self._view(0, kept) as source, other._view(0, kept) as target:
                target.copy_from(source)
            self._pointer, other._pointer = other._pointer, self._pointer
            self._storage = other._storage
            self._storage.buffers.add(self)

    def acquire(
        self, context: Context, mode: Literal["read", "write", "update"] = "update"
    ) -> int:
        """Make the context's side current, and give its address, for use as `mode` says.

        The address lasts until the buffer is next used from elsewhere, or closed. See
        gpubuf_buffer_acquire.
        """
        if mode not in _MODES:
            raise ValueError(f"mode is one of {', '.join(_MODES)}, not {mode!r}")
        self._check_mode(_MODES[mode])
        acquire = core().gpubuf_buffer_acquire
        return create(acquire, self.handle, context.handle, _MODES[mode])

    def _try_to_release(self) -> int:
        side = self._storage.imported_on
        if self._pointer and side is not None and self._must_write_back():
            status = self._write_back(side)
            if status and self._survives(status):
                return status
        return super()._try_to_release()

    def _must_write_back(self) -> bool:
        """The last release writes back to an imported array, but a part or a lease would put that off."""
        if self._whole is None:
            return bool(self._storage.leases) or self._storage.has_several_buffers()
        whole = self._whole()
        return bool(self._storage.leases) and (whole is None or whole.closed)

    def _write_back(self, side: int) -> int:
        if side == HOST:
            return int(core().gpubuf_synchronize_to_host(self.handle))
        with self._own_context(side) as context:
            return int(
                core().gpubuf_synchronize_to_device(self.handle, context.handle)
                or core().gpubuf_context_synchronize(context.handle)
            )

    def _check_mode(self, mode: int) -> None:
        if mode != READ and self.read_only:
            raise ValueError("the buffer is read-only")

    def _all(self, mode: int) -> Operand:
        return self._operand(mode, 0, None)

    def _operand(self, mode: int, offset: int, length: int | None) -> Operand:
        self._check_mode(mode)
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
        driver = driver_of(self._runtime)
        return (_dlpack.OPENCL if driver == "opencl" else _dlpack.CUDA, self._side)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        runtime = self._runtime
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
        options = _dlpack.describe(
            self._layout, stream, read_only=self.read_only, copy=bool(copy)
        )
        self._storage.was_exported |= not copy
        context = create(core().gpubuf_context_default, runtime, number)
        return _dlpack.export(self.handle, context, options, versioned=versioned)

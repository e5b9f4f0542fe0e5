"""Views of an open action's operands, and arrays that can safely outlive them.

An array is only an address, and Python code keeps one past its `with` block all the time. So each
array on the CPU lies in memory that it keeps alive, which is one of these:

- The buffer's whole host side, which stays put for as long as a `Lease` holds the buffer.
- A `_Stage`: memory of Python's own, copied in when the array is made and back when the action
  ends. It stands in for what gpubuf may take away: a host window, or the `check` flow's guarded copy.
"""

from __future__ import annotations

import dataclasses
import math
import weakref
from typing import TYPE_CHECKING, Any

from ._dtypes import numpy
from ._handle import Handle
from ._library import Driver, check, core, create
from ._operand import READ, COperand, Operand

if TYPE_CHECKING:
    from ._buffer import Buffer

# An empty view's address, since NumPy takes NULL for no interface at all.
_NOWHERE = 256

# gpubuf gives such a part of such a buffer a host window. Asking for the whole host side instead
# would page-lock all of it, which costs far more than copying the part.
_LARGE_BUFFER_BYTES = 16 << 20
_SMALL_PART_DIVISOR = 16


class Lease(Handle):
    """A reference to a buffer's memory, on behalf of the arrays that lie in it."""

    def __init__(self, buffer: Buffer) -> None:
        check(core().gpubuf_buffer_retain(buffer.handle))
        super().__init__(buffer.handle, core().gpubuf_buffer_release)
        self._storage = buffer._storage  # Which keeps the Runtime.
        self._storage.leases.add(self)


class _Memory:
    """Gives NumPy an address, and keeps its owner alive for as long as any array uses it."""

    def __init__(self, interface: dict[str, object], owner: object) -> None:
        self.__array_interface__ = interface
        self.owner = owner


class _Stage:
    """Stands in for the addresses that some overlapping views span."""

    def __init__(self, views: list[View]) -> None:
        self.start = min(view._address for view in views)
        self.end = max(view._end for view in views)
        self.memory = numpy().empty(self.end - self.start, "uint8")
        self.shift: int = self.memory.ctypes.data - self.start
        self.views: list[View] = []
        self.add(views)

    def covers(self, view: View) -> bool:
        return self.start <= view._address and view._end <= self.end

    def add(self, views: list[View]) -> None:
        for view in self.views:  # The new ones may share elements with these.
            self._save(view)
        for view in views:
            view._bytes_at(self.shift)[...] = view._bytes_at(0)
            view._stage = self
        self.views += views

    def remove(self, view: View) -> None:
        self.views.remove(view)
        self._save(view)

    def _save(self, view: View) -> None:
        if view.operand.mode != READ:
            view._bytes_at(0)[...] = view._bytes_at(self.shift)


class View:
    """An operand's memory, until the action ends.

    `numpy.asarray` takes it on the CPU; `cupy.asarray` and `torch.as_tensor` on a CUDA GPU, where
    the work must go on the context's stream. On OpenCL, `pointer` is shared virtual memory.

    An array that is kept past the action no longer follows the buffer, and must not be written to.
    """

    def __init__(
        self,
        operand: Operand,
        prepared: COperand,
        plane_pitch: int,
        driver: Driver,
        stream: int,
        open_views: list[View],
    ) -> None:
        self.operand = operand
        self.pitch: int = prepared.pitch
        """Elements from row to row of a tile or box; not always its `row_stride`."""
        self.plane_pitch = plane_pitch
        """Elements from plane to plane of a box; not always its `plane_stride`."""
        self._address: int = prepared.pointer or 0
        self._driver = driver
        self._stream = stream
        self._open_views: list[View] | None = open_views  # Of the whole context.
        self._dtype = operand.buffer._layout.dtype
        self._used = False
        self._gave_address = False
        self._stage: _Stage | None = None
        self._lease: Lease | None = None
        self._kept: object = None  # For arrays that hold on to this view alone.
        for outer in open_views:
            if outer._stage and outer._stage.covers(self):
                outer._stage.add([self])
                break
        open_views.append(self)

    @property
    def pointer(self) -> int:
        """The address of the first element."""
        self._use()
        self._gave_address = not self._stage
        return self._address + (self._stage.shift if self._stage else 0)

    def _use(self) -> None:
        if self._open_views is None:
            raise ValueError("the view's action has ended")
        self._used = True

    def _finish(self) -> None:
        """Just before the action ends."""
        if self._stage:
            self._stage.remove(self)
        if self._open_views is not None:
            self._open_views.remove(self)
        self._open_views = self._stage = self._lease = None
        # An array holds on to its view, which must not keep the likes of `x[:2]` open for good.
        if self.operand.buffer._whole is not None:
            part = weakref.proxy(self.operand.buffer)
            self.operand = dataclasses.replace(self.operand, buffer=part)

    def _strides(self) -> tuple[int, ...]:
        """In bytes. Each dimension of the shape lies within a row, a plane, or across planes."""
        row = self.operand.length
        plane = row * self.operand.rows
        strides, inner = [], 1
        for count in reversed(self.operand.shape):
            if inner < row or not plane:
                strides.append(inner)
            elif inner < plane:
                strides.append(inner // row * self.pitch)
            else:
                strides.append(inner // plane * self.plane_pitch or inner)
            inner *= count
        return tuple(stride * self._dtype.size for stride in reversed(strides))

    @property
    def _end(self) -> int:
        steps = zip(self.operand.shape, self._strides())
        last = sum((count - 1) * stride for count, stride in steps)
        return self._address + last + self._dtype.size

    def _interface(self, address: int, read_only: bool) -> dict[str, object]:
        is_dense = self.operand.rows <= 1 and self.operand.planes <= 1
        return {
            "version": 3,
            "shape": self.operand.shape,
            "typestr": self._dtype.typestr or f"|V{self._dtype.size}",
            "strides": None if is_dense else self._strides(),
            "data": (address, read_only),
        }

    def _bytes_at(self, shift: int) -> Any:
        interface = self._interface(self._address + shift, read_only=False)
        return numpy().asarray(_Memory(interface, None))

    def _overlapping(self) -> list[View]:
        """The context's unstaged views that overlap this one, or overlap one that does."""
        group, start, end = [self], self._address, self._end
        others = [
            v
            for v in self._open_views or ()
            if v._address and not v._stage and v is not self
        ]
        while found := [v for v in others if v._address < end and start < v._end]:
            group += found
            others = [view for view in others if view not in found]
            start = min(view._address for view in group)
            end = max(view._end for view in group)
        return group

    def _is_in_host_side(self, group: list[View]) -> bool:
        buffer, storage = self.operand.buffer, self.operand.buffer._storage
        span = max(view._end for view in group) - min(view._address for view in group)
        is_small_part = (
            storage.nbytes >= _LARGE_BUFFER_BYTES
            and span <= storage.nbytes // _SMALL_PART_DIVISOR
        )
        if (
            storage.is_checked
            or buffer.closed
            or (is_small_part and not storage.has_host_side)
        ):
            return False
        side = create(core().gpubuf_buffer_peek_host, buffer.handle)
        storage.has_host_side = bool(side)
        return self._address == side + self.operand.offset * self._dtype.size

    def _find_lasting_memory(self) -> None:
        group = self._overlapping()
        if self._is_in_host_side(group):
            self._lease = Lease(self.operand.buffer)
            self.operand.buffer._storage.host_leases.add(self._lease)
        elif not any(view._gave_address or view._lease for view in group):
            _Stage(group)
        # Otherwise the memory is already in use at its own address, and a copy would lose writes.

    def _on_cpu(self) -> _Memory:
        if self._driver != "none":
            raise TypeError("the view is on a GPU; use an action on the host context")
        self._use()
        if not math.prod(self.operand.shape):
            return _Memory(self._interface(_NOWHERE, self.operand.mode == READ), None)
        if not (self._stage or self._lease):
            self._find_lasting_memory()
        owner = self._stage.memory if self._stage else self._lease
        return _Memory(self._interface(self.pointer, self.operand.mode == READ), owner)

    def _check_plain(self, error: type[Exception]) -> None:
        if self._dtype.typestr is None:
            raise error(f"the array interface has no {self._dtype.name}; use DLPack")

    def _borrow(self) -> Any:
        """An array for a caller that drops it before the action ends."""
        self._use()
        interface = self._interface(self._address or _NOWHERE, read_only=False)
        return numpy().asarray(_Memory(interface, None)).view(self._dtype.for_numpy())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        element = self._dtype.for_numpy()
        array = numpy().asarray(self._on_cpu()).view(element)
        return array.astype(element if dtype is None else dtype, copy=bool(copy))

    @property
    def __array_struct__(self) -> Any:
        # NumPy asks for this first. Unlike the next, it lets the array own the lease, which then
        # ends with the array rather than with the variable of the `with` statement.
        self._check_plain(AttributeError)
        return self.__array__().__array_struct__

    @property
    def __array_interface__(self) -> dict[str, object]:
        self._check_plain(AttributeError)
        memory = self._on_cpu()
        self._kept = memory.owner
        return memory.__array_interface__

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        if self._driver != "cuda":
            raise AttributeError("the view is not on a CUDA device")
        self._check_plain(TypeError)
        # PyTorch refuses the read-only flag.
        interface = self._interface(self.pointer, read_only=False)
        buffer = self.operand.buffer
        if not (self._kept or buffer.closed or buffer._storage.is_checked):
            self._kept = Lease(buffer)
        return {**interface, "stream": self._stream}

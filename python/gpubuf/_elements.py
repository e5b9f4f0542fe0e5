"""What buffers and their slices share: a shape, indexing, and NumPy's view of the contents."""

from __future__ import annotations

import math
import operator
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from ._dlpack import Layout
from ._dtypes import TypeName, numpy
from ._library import HOST
from ._operand import READ, READ_WRITE, WRITE, Operand

if TYPE_CHECKING:
    from typing_extensions import Self

    from ._buffer import Buffer


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Elements(ABC):
    """Evenly spaced elements of a buffer."""

    _layout: Layout

    @abstractmethod
    def _placement(self) -> tuple[Buffer, int, tuple[int, ...]]:
        """The buffer, the offset in it and the strides, both in elements."""

    @abstractmethod
    def _all(self, mode: int) -> Operand:
        """An operand for all of them."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Its dimensions, row-major."""
        return self._layout.shape

    @property
    def ndim(self) -> int:
        """Its number of dimensions."""
        return len(self.shape)

    @property
    def dtype(self) -> Any:
        """Its element type: a name such as "float32", or a NumPy dtype that has no such name."""
        name = self._layout.dtype.name
        return TypeName(name) if isinstance(name, str) else name

    @property
    def size(self) -> int:
        """Its number of elements."""
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        """The bytes in one element."""
        return self._layout.dtype.size

    @property
    def nbytes(self) -> int:
        """The bytes in all its elements."""
        return self.size * self.itemsize

    def numpy(self) -> Any:
        """A new NumPy array with its contents. Blocks until they are on the host."""
        operand = self._all(READ)
        with operand.buffer._own_context(HOST) as host:
            return host._read(operand)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if copy is False:
            raise ValueError(
                "a buffer becomes an array only by a copy; to share its memory, use an action "
                "on the host context, or numpy.from_dlpack(buffer.on(runtime.host))"
            )
        array = self.numpy()
        array = array if dtype is None else array.astype(dtype, copy=False)
        # Whoever did not ask for a copy would expect a write to reach the buffer.
        array.flags.writeable = bool(copy)
        return array

    def item(self) -> Any:
        """Its one element, as a Python value."""
        return self.numpy().item()

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a buffer of no dimensions has no length")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"gpubuf.{type(self).__name__}(shape={self.shape}, dtype={self.dtype!r})"

    def __getitem__(self, key: Any) -> Any:
        """Chosen as in NumPy. An integer for each dimension gives that element's value.

        Anything else gives a part with the same bytes: a Buffer if it has no gaps, or else a Slice.
        """
        indices = key if isinstance(key, tuple) else (key,)
        part = self._part(indices)
        if part.ndim or any(index is ... for index in indices):
            return part
        with part:
            return part.numpy()[()]

    def __setitem__(self, key: Any, values: Any) -> None:
        with self._part(key if isinstance(key, tuple) else (key,)) as part:
            part.copy_from(values)

    def _part(self, indices: tuple[Any, ...]) -> Buffer | Slice:
        buffer, offset, strides = self._placement()
        axes = []
        for index, count, stride in zip(
            _each_axis(indices, self.ndim), self.shape, strides
        ):
            if isinstance(index, slice):
                chosen = range(count)[index]
                if chosen.step < 0 and len(chosen) > 1:
                    raise IndexError("a slice of a buffer cannot step backwards")
                offset += chosen.start * stride if chosen else 0
                axes.append((len(chosen), chosen.step * stride))
            elif -count <= index < count:
                offset += index % count * stride
            else:
                raise IndexError(f"index {index} is outside a dimension of {count}")
        shape = tuple(count for count, _ in axes)
        if not math.prod(shape):
            return buffer._view(0, shape)
        if len(_runs_of(axes)) == 1:
            return buffer._view(offset, shape)
        return Slice(buffer._view(0, buffer.shape), offset, axes)

    def _one_element(self, value: Any) -> Any:
        element = numpy().array(value, self._layout.dtype.for_numpy())
        if element.ndim:
            raise ValueError("fill takes one value; for several, use copy_from")
        return element

    def _write_on_host(self, values: Any) -> None:
        # Whatever can fail comes first, so that a failure leaves the contents as they were.
        array = numpy().asarray(values, self._layout.dtype.for_numpy())
        if array.shape != self.shape:
            # As in NumPy, the values may have more dimensions, if those have one element each.
            ones = (1,) * (array.ndim - self.ndim)
            try:
                array = numpy().broadcast_to(array, ones + self.shape)
            except ValueError:
                raise ValueError(
                    f"values of shape {array.shape} do not fit the shape {self.shape}"
                ) from None
        operand = self._all(WRITE)
        with operand.buffer._own_context(HOST) as host:
            host._write(operand, array)


def _each_axis(given: tuple[Any, ...], ndim: int) -> list[int | slice]:
    dots = sum(index is ... for index in given)
    missing = ndim - (len(given) - dots)
    if dots > 1 or missing < 0:
        raise IndexError(f"too many indices for {ndim} dimensions")
    indices: list[int | slice] = []
    for index in given if dots else (*given, ...):
        if index is ...:
            indices += [slice(None)] * missing
        elif isinstance(index, slice):
            indices.append(index)
        elif hasattr(index, "__index__") and not isinstance(index, bool):
            indices.append(operator.index(index))
        else:
            raise TypeError(f"an index is an integer, a slice or ..., not {index!r}")
    return indices


def _runs_of(axes: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """The count and stride of the elements in a row, then of the rows, then of the planes."""
    runs = [(1, 1)]
    for count, stride in reversed(axes):
        inner_count, inner_stride = runs[-1]
        if stride == inner_count * inner_stride:
            runs[-1] = (inner_count * count, inner_stride)
        elif count > 1:
            runs.append((count, stride))
    return runs


class Slice(Elements):
    """Elements of a buffer with gaps between them, such as a column. Its operands are tiles or boxes."""

    def __init__(
        self, buffer: Buffer, offset: int, axes: list[tuple[int, int]]
    ) -> None:
        self._buffer = buffer  # A handle of its own, as a part with no gaps is.
        self._offset = offset
        self._strides = tuple(stride for _, stride in axes)
        self._layout = buffer._layout._replace(shape=tuple(count for count, _ in axes))
        self._runs = _runs_of(axes)

    def close(self) -> None:
        """Let go of the buffer's bytes, as Buffer.close does."""
        self._buffer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def _placement(self) -> tuple[Buffer, int, tuple[int, ...]]:
        return self._buffer, self._offset, self._strides

    def _all(self, mode: int) -> Operand:
        if len(self._runs) > 3:
            raise ValueError(
                f"the slice has gaps in {len(self._runs) - 1} directions, and a box has two; "
                "take it in parts"
            )
        self._buffer._check_mode(mode)
        (length, _), rows, planes, *_ = *self._runs, (1, 0)
        return Operand(
            self._buffer, mode, self._offset, length, self.shape, *rows, *planes
        )

    def reads(self) -> Operand:
        """An operand that is only read."""
        return self._all(READ)

    def writes(self) -> Operand:
        """An operand that is wholly overwritten, and not read."""
        return self._all(WRITE)

    def updates(self) -> Operand:
        """An operand that is read and written."""
        return self._all(READ_WRITE)

    def fill(self, value: Any) -> None:
        """Set every element, on the host."""
        self._write_on_host(self._one_element(value))

    def copy_from(self, source: Any) -> None:
        """Overwrite it, on the host, with whatever NumPy can broadcast to its shape."""
        self._write_on_host(source)

    def copy(self) -> Buffer:
        """A new buffer with its contents and no gaps, made on the host."""
        dense = self._buffer._new(self.shape)
        dense.copy_from(self)
        return dense

"""Element types, under the names that NumPy, PyTorch and DLPack give them."""

from __future__ import annotations

import functools
import importlib
import sys
from typing import Any, NamedTuple


class TypeName(str):
    """A name such as "float32", which also equals numpy.float32 and torch.float32."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            return str.__eq__(self, other)
        try:
            return dtype_of(other) is DTYPES[self]
        except (ValueError, ModuleNotFoundError):
            return False

    def __ne__(self, other: object) -> bool:
        return not self == other


class DType(NamedTuple):
    name: Any
    """Such as "float32"; or the NumPy dtype itself, for one that is not in DTYPES."""
    size: int
    code: int | None = None
    """DLPack's, if it has this type."""
    typestr: str | None = None
    """The array interface's, if that describes this type fully."""

    def for_numpy(self) -> Any:
        if self.code is not None and self.typestr is None:
            return numpy().dtype(getattr(need("ml_dtypes", self.name), self.name))
        return numpy().dtype(self.name)


def need(module: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{module} is needed for {purpose}: pip install {module}", name=module
        ) from error


@functools.cache  # Nothing can be imported once the interpreter has begun to exit.
def numpy() -> Any:
    """NumPy, which a program that uses only pointers and DLPack can do without."""
    return need("numpy", "arrays")


def _family(name: str, code: int, letter: str, *sizes: int) -> list[DType]:
    order = "<" if sys.byteorder == "little" else ">"
    return [DType(f"{name}{8 * n}", n, code, f"{order}{letter}{n}") for n in sizes]


# In the order of DLPack's codes, which start at 7.
_FLOAT8 = "e3m4 e4m3 e4m3b11fnuz e4m3fn e4m3fnuz e5m2 e5m2fnuz e8m0fnu"

DTYPES: dict[str, DType] = {
    dtype.name: dtype
    for dtype in (
        *_family("int", 0, "i", 1, 2, 4, 8),
        *_family("uint", 1, "u", 1, 2, 4, 8),
        *_family("float", 2, "f", 2, 4, 8),
        *_family("complex", 5, "c", 8, 16),
        DType("bfloat16", 2, 4),
        DType("bool", 1, 6, "|b1"),
        *(
            DType(f"float8_{layout}", 1, code)
            for code, layout in enumerate(_FLOAT8.split(), 7)
        ),
    )
}


def _refusal(given: object, cause: object) -> ValueError:
    return ValueError(
        f"dtype is a NumPy dtype or one of {', '.join(DTYPES)}, not {given!r}: {cause}"
    )


def dtype_of(given: Any) -> DType:
    """The type that a name, a torch.dtype, or anything that numpy.dtype takes stands for."""
    name = str(given).removeprefix("torch.")
    if name in DTYPES:
        return DTYPES[name]
    if given is None or name in ("float", "int"):
        raise _refusal(given, "NumPy and PyTorch disagree on its size")
    try:
        found = numpy().dtype(given)
    except (TypeError, ValueError, SyntaxError) as error:
        raise _refusal(given, error) from None
    if found.hasobject or found.subdtype or not found.itemsize:
        raise _refusal(given, "an element must be one plain value of a fixed size")
    if found.isnative and found.name in DTYPES:
        return DTYPES[found.name]
    return DType(found, found.itemsize)

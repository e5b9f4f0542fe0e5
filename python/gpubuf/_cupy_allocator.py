"""Putting CuPy's GPU memory under gpubuf.ini. interop/hooks/cupy.h is the other half."""

from __future__ import annotations

import ctypes
import functools
import gc
import importlib
import os
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_size_t, c_uint64, c_void_p, py_object
from typing import Any, NoReturn

from ._hooks import hooks_runtime
from ._library import Error, OutOfMemoryError, address_of, check, core, library
from ._library import size as checked_size

_LIMIT_VARIABLE = "CUPY_GPU_MEMORY_LIMIT"
_METH_O = 8
_PYTHON_FUNCTIONS = (
    "PyNumber_AsSsize_t",
    "PyLong_FromSize_t",
    "PyErr_Occurred",
    "PyObject_CallFunctionObjArgs",
    "PyObject_CallFunction",
    "Py_DecRef",
    "PyEval_SaveThread",
    "PyEval_RestoreThread",
)


class _Interpreter(ctypes.Structure):
    _fields_ = (
        ("current_device", c_void_p),
        ("current_stream", c_void_p),
        *((name, c_void_p) for name in _PYTHON_FUNCTIONS),
        ("memory_class", py_object),
        ("adopt", py_object),
        ("free", py_object),
        ("pointer_class", py_object),
        ("zero", py_object),
        ("collect", py_object),
        ("raise_error", py_object),
    )


class _Usage(ctypes.Structure):
    _fields_ = (
        ("used_bytes", c_size_t),
        ("held_back_bytes", c_size_t),
        ("limit", c_size_t),
    )


class _PyMethodDef(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("function", c_void_p),
        ("flags", c_int),
        ("doc", c_char_p),
    )


def _python_function(name: str, result: Any, *arguments: Any) -> Any:
    """A function of the interpreter's, without changing the types that others have given it."""
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def _cupy_function(module: str, name: str, signature: bytes) -> int:
    """A C function that one of CuPy's modules exports to the others."""
    exported = importlib.import_module(module).__pyx_capi__
    pointer_of = _python_function("PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
    try:
        return int(pointer_of(exported[name], signature))
    except (KeyError, ValueError) as cause:
        raise Error(
            f"this CuPy has no {module}.{name} as gpubuf knows it; CuPy 14 has",
            "GPUBUF_ERROR_UNSUPPORTED",
        ) from cause


def _parse_limit(text: str) -> dict[str, Any]:
    """The arguments of set_limit for a value of CUPY_GPU_MEMORY_LIMIT."""
    try:
        if text.endswith("%"):
            return {"fraction": float(text[:-1]) / 100}
        return {"size": int(text)}
    except ValueError:
        raise ValueError(
            f"{_LIMIT_VARIABLE} must be bytes or a percentage such as 50%, not {text!r}"
        ) from None


class CupyPool:
    """What `install_cupy_allocator` returns. It has the methods of `cupy.cuda.MemoryPool`.

    As there, counts and limits are of the current device.
    """

    malloc: Callable[[int], Any]
    """The allocator itself: takes a size, and gives a `cupy.cuda.MemoryPointer`."""

    def __init__(self) -> None:
        self._cuda = importlib.import_module("cupy").cuda
        self._runtime = hooks_runtime()
        self._hooks = hooks = library("hooks")
        if text := os.environ.get(_LIMIT_VARIABLE, "").strip():
            for device in range(self._cuda.runtime.getDeviceCount()):
                self._set_limit(device, **_parse_limit(text))

        self._interpreter = _Interpreter(
            _cupy_function(
                "cupy.cuda.device", "get_device_id", b"int (int __pyx_skip_dispatch)"
            ),
            _cupy_function(
                "cupy_backends.cuda.stream", "get_stream_ptr", b"intptr_t (int)"
            ),
            *(
                address_of(getattr(ctypes.pythonapi, name))
                for name in _PYTHON_FUNCTIONS
            ),
            self._cuda.memory.CFunctionAllocatorMemory,
            address_of(hooks.gpubuf_cupy_adopt),
            address_of(hooks.gpubuf_cupy_release),
            self._cuda.MemoryPointer,
            0,
            gc.collect,
            self._raise_error,
        )
        hooks.gpubuf_cupy_start(ctypes.byref(self._interpreter))
        self._method = _PyMethodDef(
            b"malloc", address_of(hooks.gpubuf_cupy_call), _METH_O, None
        )
        make = _python_function(
            "PyCFunction_NewEx", py_object, c_void_p, py_object, c_void_p
        )
        self.malloc = make(ctypes.addressof(self._method), self, None)
        # C code now points into this object, and arrays are made until the process ends.
        _python_function("Py_IncRef", None, py_object)(self)

    def used_bytes(self) -> int:
        """The bytes of CuPy's live arrays, each rounded up to 512."""
        return int(self._usage().used_bytes)

    def free_bytes(self) -> int:
        """The bytes that gpubuf keeps for reuse, by CuPy or by anyone that shares its runtime."""
        idle = self._counter("device_reserved") - self._counter("device_in_use")
        return max(idle, 0) + int(self._usage().held_back_bytes)

    def total_bytes(self) -> int:
        """The sum of `used_bytes` and `free_bytes`."""
        return self.used_bytes() + self.free_bytes()

    def n_free_blocks(self) -> int:
        """1 if there are free bytes, else 0: gpubuf merges free blocks, and keeps no count."""
        return min(self.free_bytes(), 1)

    def free_all_blocks(self, stream: Any = None) -> None:
        """Give all free memory back to the driver, whichever stream and device it was used on."""
        check(self._hooks.gpubuf_hooks_empty_cache())

    def set_limit(self, size: int | None = None, fraction: float | None = None) -> None:
        """Limit `used_bytes` to a size, or a fraction of the device. With neither, or 0, do not."""
        self._set_limit(self._cuda.get_device_id(), size, fraction)

    def get_limit(self) -> int:
        """The limit in bytes, or 0."""
        return int(self._usage().limit)

    def _set_limit(
        self, device: int, size: int | None = None, fraction: float | None = None
    ) -> None:
        if fraction is not None:
            if size is not None:
                raise ValueError("give either size or fraction, not both")
            if not 0 <= fraction <= 1:
                raise ValueError(f"fraction must be from 0 to 1, not {fraction}")
            properties = self._cuda.runtime.getDeviceProperties(device)
            size = int(properties["totalGlobalMem"] * fraction)
        limit = checked_size("size", int(size or 0))
        check(self._hooks.gpubuf_cupy_set_limit(device, limit))

    def _usage(self) -> _Usage:
        usage = _Usage()
        device = self._cuda.get_device_id()
        check(self._hooks.gpubuf_cupy_usage(device, ctypes.byref(usage)))
        return usage

    def _counter(self, name: str) -> int:
        value = c_uint64()
        of_device = f"{name}.{self._cuda.get_device_id()}".encode()
        check(core().gpubuf_stat(self._runtime, of_device, ctypes.byref(value)))
        return value.value

    def _raise_error(self, size: int, status: int) -> NoReturn:
        try:
            check(status)
        except OutOfMemoryError as cause:
            raise self._cuda.memory.OutOfMemoryError(
                size, self.used_bytes(), self.get_limit()
            ) from cause
        raise AssertionError("called without a failure")


@functools.cache
def _pool() -> CupyPool:
    return CupyPool()


def install_cupy_allocator() -> CupyPool:
    """Make CuPy allocate through gpubuf, ordered on whichever stream is current.

    `cupy.get_default_memory_pool()` then gives the pool that this returns. Arrays that exist
    already stay valid.
    """
    cupy: Any = importlib.import_module("cupy")
    pool, former = _pool(), cupy.get_default_memory_pool()
    cupy.cuda.set_allocator(pool.malloc)
    if former is not pool:
        if limit := former.get_limit():
            pool.set_limit(limit)
        former.free_all_blocks()
        cupy._default_memory_pool = pool
    return pool

"""Element types, and tensors in and out of DLPack's capsules."""

from __future__ import annotations

import ctypes
from ctypes import (
    POINTER,
    c_char_p,
    c_int,
    c_int32,
    c_int64,
    c_uint32,
    c_void_p,
    py_object,
)
from typing import Any, NamedTuple

from ._dtypes import DTYPES, DType
from ._library import Error, address_of, create, library

CPU, CUDA, OPENCL, CUDA_MANAGED = 1, 2, 4, 13
LEGACY_STREAM = 1
_READ_ONLY, _CONSUMER_STREAM, _COPY = 1, 2, 4
_VERSIONED_HEAD_BYTES = 16 + 2 * ctypes.sizeof(c_void_p)  # What precedes its DLTensor.

# A capsule keeps only a pointer to its name, so these must live for good.
_NAMES = {False: b"dltensor", True: b"dltensor_versioned"}
_USED_NAMES = {False: b"used_dltensor", True: b"used_dltensor_versioned"}


class _CDataType(ctypes.Structure):
    _fields_ = (
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
    )


class _COptions(ctypes.Structure):
    _fields_ = (
        ("size", c_uint32),
        ("flags", c_uint32),
        ("dtype", _CDataType),
        ("ndim", c_int32),
        ("shape", POINTER(c_int64)),
        ("stream", ctypes.c_ssize_t),
    )


class _CTensorHead(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("dtype", _CDataType),
        ("shape", POINTER(c_int64)),
    )


def _capsule_api(name: str, result: Any, *arguments: Any) -> Any:
    """A prototype of our own, since other modules share those of ctypes.pythonapi."""
    return ctypes.PYFUNCTYPE(result, *arguments)(
        (f"PyCapsule_{name}", ctypes.pythonapi)
    )


_new_capsule = _capsule_api("New", py_object, c_void_p, c_char_p, c_void_p)
_is_capsule = _capsule_api("IsValid", c_int, py_object, c_char_p)
_capsule_pointer = _capsule_api("GetPointer", c_void_p, py_object, c_char_p)
_rename_capsule = _capsule_api("SetName", c_int, py_object, c_char_p)


class Layout(NamedTuple):
    shape: tuple[int, ...]
    dtype: DType


def has_versions() -> bool:
    return bool(library("dlpack").gpubuf_dlpack_has_versions())


def describe(
    layout: Layout, stream: int | None, *, read_only: bool, copy: bool
) -> ctypes.Structure:
    """The gpubuf_dlpack_options for an export."""
    dtype = layout.dtype
    if dtype.code is None:
        raise BufferError(f"DLPack has no type for {dtype.name}")
    return _COptions(
        size=ctypes.sizeof(_COptions),
        flags=(_COPY if copy else _READ_ONLY if read_only else 0)
        | (0 if stream is None else _CONSUMER_STREAM),
        dtype=_CDataType(dtype.code, 8 * dtype.size, 1),
        ndim=len(layout.shape),
        shape=(c_int64 * (len(layout.shape) + 1))(*layout.shape),  # Never NULL.
        stream=stream or 0,
    )


def export(
    buffer: int, context: int, options: ctypes.Structure, *, versioned: bool
) -> Any:
    c = library("dlpack")
    function = c.gpubuf_dlpack_export_versioned if versioned else c.gpubuf_dlpack_export
    try:
        tensor = create(function, buffer, context, ctypes.byref(options))
    except MemoryError:
        raise
    except Error as error:
        raise BufferError(str(error)) from error
    return _new_capsule(
        tensor, _NAMES[versioned], address_of(c.gpubuf_dlpack_capsule_destructor)
    )


def request_capsule(producer: Any, stream: int | None) -> Any:
    if has_versions():
        try:
            return producer.__dlpack__(stream=stream, max_version=(1, 0))
        except TypeError:
            pass  # A producer from before versions.
    return producer.__dlpack__(stream=stream)


def _layout_at(address: int) -> Layout:
    head = _CTensorHead.from_address(address)
    found = (head.dtype.code, head.dtype.bits, head.dtype.lanes)
    for dtype in DTYPES.values():
        if found == (dtype.code, 8 * dtype.size, 1):
            return Layout(tuple(head.shape[: head.ndim]) if head.shape else (), dtype)
    raise BufferError(f"no element type has the DLPack code, bits and lanes {found}")


def consume(capsule: Any, context: int) -> tuple[int, Layout]:
    """Make a buffer of the capsule's tensor, which is then no longer the capsule's."""
    versioned = bool(_is_capsule(capsule, _NAMES[True]))
    tensor = _capsule_pointer(capsule, _NAMES[versioned])
    if versioned and c_uint32.from_address(tensor).value != 1:
        raise BufferError("the tensor is not of DLPack 1")
    layout = _layout_at(tensor + (_VERSIONED_HEAD_BYTES if versioned else 0))
    c = library("dlpack")
    function = c.gpubuf_dlpack_import_versioned if versioned else c.gpubuf_dlpack_import
    try:
        buffer = create(function, context, tensor)
    except Error as error:
        raise BufferError(str(error)) from error
    _rename_capsule(capsule, _USED_NAMES[versioned])
    return buffer, layout

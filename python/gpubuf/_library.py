"""Finding the C libraries and calling them."""

from __future__ import annotations

import ctypes
import functools
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from ctypes import (
    POINTER,
    c_bool,
    c_char_p,
    c_int,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from pathlib import Path
from typing import Any, Literal

Driver = Literal["cuda", "opencl", "none"]

HOST = -1
DEFAULT_DEVICE = -2

# The prefix that `pip install .` puts in the package, with bin, include, lib and share.
BUNDLED = Path(__file__).with_name("_prefix")
# What tools/quickstart builds, when the package is imported from the checkout.
CHECKOUT_BUILD = Path(__file__).resolve().parent.parent.parent / "build"

_P = c_void_p
_OUT = POINTER(c_void_p)
_StatVisitor = ctypes.CFUNCTYPE(None, c_void_p, c_char_p, c_uint64)


class _CPluginInfoHead(ctypes.Structure):
    _fields_ = (("kind", c_int), ("name", c_char_p))


_PluginVisitor = ctypes.CFUNCTYPE(None, c_void_p, POINTER(_CPluginInfoHead))

# For each library, its functions without "gpubuf_": the result's type, then the arguments'.
_SIGNATURES: dict[str, dict[str, tuple[Any, ...]]] = {
    "core": {
        "last_error": (c_char_p,),
        "status_name": (c_char_p, c_int),
        "open": (c_int, c_char_p, POINTER(c_char_p), _OUT),
        "open_shared": (c_int, _OUT),
        "close": (c_int, _P),
        "has_device": (c_bool, _P),
        "trim": (c_int, _P),
        "stat": (c_int, _P, c_char_p, POINTER(c_uint64)),
        "stat_each": (c_int, _P, _StatVisitor, _P),
        "layer_each": (c_int, _P, _PluginVisitor, _P),
        "context_create": (c_int, _P, c_int, _OUT),
        "context_create_with": (c_int, _P, c_int, _P, _OUT),
        "context_borrow": (c_int, _P, c_int, _P, _OUT),
        "context_default": (c_int, _P, c_int, _OUT),
        "context_release": (c_int, _P),
        "context_runtime": (_P, _P),
        "context_device": (c_int, _P),
        "context_stream": (_P, _P),
        "context_make_current": (c_int, _P),
        "context_synchronize": (c_int, _P),
        "make_room": (c_int, _P, c_size_t),
        "buffer_create": (c_int, _P, c_size_t, c_size_t, _OUT),
        "buffer_view": (c_int, _P, c_size_t, c_size_t, _OUT),
        "buffer_fix": (c_int, _P, _P, c_int, _OUT),
        "buffer_retain": (c_int, _P),
        "buffer_release": (c_int, _P),
        "buffer_runtime": (_P, _P),
        "buffer_is_read_only": (c_bool, _P),
        "buffer_set_label": (c_int, _P, c_char_p),
        "buffer_label": (c_char_p, _P),
        "buffer_resize": (c_int, _P, c_size_t),
        "buffer_fill": (c_int, _P, _P, _P),
        "buffer_copy": (c_int, _P, _P, _P),
        "buffer_peek_host": (c_int, _P, _OUT),
        "buffer_acquire": (c_int, _P, _P, c_int, _OUT),
        "prepare_action_with": (c_int, _P, _P, c_size_t, c_uint32, c_char_p, _OUT),
        "register_action": (c_int, _P),
        "cancel_action": (c_int, _P),
        "action_plane_pitch": (c_size_t, _P, c_size_t),
        "prefetch": (c_int, _P, _P, c_size_t),
        "is_ready": (c_int, _P, _P, c_size_t, POINTER(c_bool)),
        "synchronize_to_host": (c_int, _P),
        "synchronize_to_device": (c_int, _P, _P),
    },
    "dlpack": {
        "dlpack_has_versions": (c_bool,),
        "dlpack_export": (c_int, _P, _P, _P, _OUT),
        "dlpack_export_versioned": (c_int, _P, _P, _P, _OUT),
        "dlpack_import": (c_int, _P, _P, _OUT),
        "dlpack_import_versioned": (c_int, _P, _P, _OUT),
    },
    "hooks": {
        "hooks_runtime": (c_int, _OUT),
        "torch_callback": (_P, c_char_p),
        "hooks_malloc": (c_int, c_size_t, c_int, _P, _OUT),
        "hooks_free": (c_int, _P),
        "hooks_empty_cache": (c_int,),
        "cupy_start": (None, _P),
        "cupy_usage": (c_int, c_int, _P),
        "cupy_set_limit": (c_int, c_int, c_size_t),
    },
}


class Error(RuntimeError):
    """A failed call. `status` is its C name, such as "GPUBUF_ERROR_BUSY"."""

    def __init__(self, message: str, status: str = "GPUBUF_ERROR_INVALID") -> None:
        super().__init__(message)
        self.status = status


class OutOfMemoryError(Error, MemoryError):
    """The strategy or a limit had no room."""


def _folders() -> Iterator[str]:
    """Where to look for the libraries; "" leaves it to the dynamic linker."""
    chosen = os.environ.get("GPUBUF_LIBRARY_PATH")
    if chosen:
        yield from filter(None, chosen.split(os.pathsep))
        return
    if BUNDLED.is_dir():
        yield str(BUNDLED / "lib")
        return
    if (CHECKOUT_BUILD / "core").is_dir():
        yield from (
            str(CHECKOUT_BUILD / part / ".libs") for part in ("core", "interop")
        )
    yield str(Path(sys.prefix, "lib"))
    yield ""
    pkg_config = shutil.which("pkg-config")
    if pkg_config:
        query = [pkg_config, "--variable=libdir", "gpubuf-core"]
        answer = subprocess.run(query, capture_output=True, text=True, check=False)
        yield from answer.stdout.splitlines()
    yield from (str(Path.home() / ".local/lib"), "/usr/local/lib")


class _Library(ctypes.CDLL):
    """Looks each function up on first use, so that an older library serves for all that it has."""

    signatures: dict[str, tuple[Any, ...]]

    def __getattr__(self, name: str) -> Any:
        signature = vars(self).get("signatures", {}).get(name.removeprefix("gpubuf_"))
        if signature is None:
            return super().__getattr__(name)
        try:
            function = self[name]
        except AttributeError:
            raise Error(
                f"{self._name} has no {name}: it is older than this module; install them together",
                "GPUBUF_ERROR_UNSUPPORTED",
            ) from None
        function.restype, *function.argtypes = signature
        setattr(self, name, function)
        return function


def _open(name: str) -> _Library:
    file = f"libgpubuf-{name}.so.0"
    causes = []
    for folder in _folders():
        try:
            return _Library(str(Path(folder, file)))
        except OSError as error:
            causes.append(f"\n  {error}")
    advice = "install gpubuf, or set GPUBUF_LIBRARY_PATH to the folder that holds it"
    raise OSError(f"cannot load {file}; {advice}:{''.join(causes)}")


@functools.cache
def library(name: str) -> ctypes.CDLL:
    """Load libgpubuf-NAME, after the core, so that all of them share one core."""
    if name != "core":
        library("core")
    loaded = _open(name)
    loaded.signatures = _SIGNATURES[name]
    return loaded


def core() -> ctypes.CDLL:
    return library("core")


def address_of(function: Any) -> int:
    return ctypes.cast(function, c_void_p).value or 0


def check(status: int) -> None:
    """Raise this thread's last error, unless the status is GPUBUF_OK."""
    if status:
        message = core().gpubuf_last_error().decode(errors="replace")
        name = core().gpubuf_status_name(status).decode()
        raise (OutOfMemoryError if name == "GPUBUF_ERROR_OUT_OF_MEMORY" else Error)(
            message, name
        )


def create(function: Any, *arguments: object) -> int:
    """Call a function whose last argument receives a pointer, and return that."""
    out = c_void_p()
    check(function(*arguments, ctypes.byref(out)))
    return out.value or 0


def size(name: str, value: int) -> int:
    """Refuse what ctypes would silently wrap around."""
    if not 0 <= value <= sys.maxsize:
        raise ValueError(f"{name} must be from 0 to {sys.maxsize}, not {value}")
    return value


def text(value: str | os.PathLike[str]) -> bytes:
    """Encode for C, refusing what C would silently cut short."""
    encoded = os.fsencode(value)
    if b"\0" in encoded:
        raise ValueError(f"{value!r} contains a NUL")
    return encoded


def stats_of(runtime: int) -> dict[str, int]:
    counters: dict[str, int] = {}
    visit = _StatVisitor(
        lambda _user, name, value: counters.update({name.decode(): value})
    )
    check(core().gpubuf_stat_each(runtime, visit, None))
    return counters


def plugins_of(runtime: int) -> list[str]:
    names: list[str] = []
    visit = _PluginVisitor(lambda _user, info: names.append(os.fsdecode(info[0].name)))
    check(core().gpubuf_layer_each(runtime, visit, None))
    return names


def driver_of(runtime: int) -> Driver:
    if not core().gpubuf_has_device(runtime):
        return "none"
    # Only the opencl strategy has this counter.
    missing = core().gpubuf_stat(runtime, b"opencl_version", ctypes.byref(c_uint64()))
    return "cuda" if missing else "opencl"

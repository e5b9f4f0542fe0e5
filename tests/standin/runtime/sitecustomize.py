"""Puts CuPy on the stand-in runtime. Python runs this file at start-up, from $PYTHONPATH.

CuPy links NVIDIA's runtime statically, so preloading does not replace it. But its symbols are not
stripped: just before it is imported, each function that we have too becomes a jump to ours. Only
this process's memory changes.
"""

import sys

MODULE = "cupy_backends.cuda.api.runtime"


def jump_to(address):
    """x86-64: movabs $address, %r11; jmp *%r11"""
    return b"\x49\xbb" + address.to_bytes(8, "little") + b"\x41\xff\xe3"


def redirect(path):
    import ctypes
    import mmap
    import platform
    import subprocess

    def address_of(function):
        return ctypes.cast(function, ctypes.c_void_p).value

    if platform.machine() != "x86_64":
        raise ImportError("CuPy runs on the stand-in only on x86-64")
    listing = subprocess.check_output(["nm", "--defined-only", path], text=True)
    offsets = {
        name: int(offset, 16)
        for offset, kind, name in map(str.split, listing.splitlines())
        if kind in "tT"
    }
    base = address_of(ctypes.CDLL(path).PyInit_runtime) - offsets["PyInit_runtime"]
    ours = ctypes.CDLL("libstandin-runtime.so")
    mprotect = ctypes.CDLL(None).mprotect
    mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    writable_code = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
    for name, offset in offsets.items():
        if name.startswith("cuda") and hasattr(ours, name):
            code, start = jump_to(address_of(getattr(ours, name))), base + offset
            into_page = start % mmap.PAGESIZE
            if mprotect(start - into_page, into_page + len(code), writable_code) != 0:
                raise ImportError(f"cannot redirect {name} in {path}")
            ctypes.memmove(start, code, len(code))


class Redirector:
    """An import finder that finds nothing itself."""

    @staticmethod
    def find_spec(name, path, target=None):
        if name == MODULE:
            from importlib.machinery import PathFinder

            redirect(PathFinder.find_spec(name, path).origin)


sys.meta_path.insert(0, Redirector)

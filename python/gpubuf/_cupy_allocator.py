"""Putting CuPy's GPU memory under gpubuf.ini."""

from __future__ import annotations

import importlib

from ._hooks import hooks_runtime, hooks_stats
from ._library import OutOfMemoryError, create, library


def install_cupy_allocator() -> None:
    """Make CuPy allocate through gpubuf, ordered on whichever stream is current."""
    cuda = importlib.import_module("cupy").cuda
    hooks = library("hooks")
    hooks_runtime()

    def malloc(size: int, device: int) -> int:
        try:
            return create(
                hooks.gpubuf_hooks_malloc, size, device, cuda.get_current_stream().ptr
            )
        except OutOfMemoryError as error:
            raise cuda.memory.OutOfMemoryError(
                size, hooks_stats()["device_reserved"]
            ) from error

    def free(pointer: int, _device: int) -> None:
        hooks.gpubuf_hooks_free(pointer)

    # CFunctionAllocator would not tell us the stream.
    cuda.set_allocator(cuda.PythonFunctionAllocator(malloc, free).malloc)

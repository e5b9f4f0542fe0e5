"""One-line installers that put PyTorch's and CuPy's GPU memory under gpubuf.ini."""

from __future__ import annotations

import importlib

from ._library import OutOfMemoryError, address_of, create, library, stats_of


def _runtime() -> int:
    return create(library("hooks").gpubuf_hooks_runtime)


def hooks_stats() -> dict[str, int]:
    """The counters of the runtime that both allocators share, such as "device_reserved_peak"."""
    return stats_of(_runtime())


def install_torch_allocator() -> None:
    """Make PyTorch allocate through gpubuf. Call it before the first use of CUDA."""
    memory = importlib.import_module("torch").cuda.memory
    hooks = library("hooks")
    _runtime()  # A bad gpubuf.ini is reported here, not at some later allocation.
    allocator = memory.CUDAPluggableAllocator(
        hooks._name, "gpubuf_torch_malloc", "gpubuf_torch_free"
    )
    allocator.allocator().set_record_stream_fn(
        address_of(hooks.gpubuf_torch_record_stream)
    )
    allocator.allocator().set_reset_fn(address_of(hooks.gpubuf_torch_empty_cache))
    memory.change_current_allocator(allocator)


def install_cupy_allocator() -> None:
    """Make CuPy allocate through gpubuf, ordered on whichever stream is current."""
    cuda = importlib.import_module("cupy").cuda
    hooks = library("hooks")
    _runtime()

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

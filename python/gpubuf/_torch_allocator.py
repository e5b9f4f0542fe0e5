"""Putting PyTorch's GPU memory under gpubuf.ini."""

from __future__ import annotations

import importlib

from ._hooks import hooks_runtime
from ._library import address_of, library

_installed = False


def is_installed() -> bool:
    return _installed


def install_torch_allocator() -> None:
    """Make PyTorch allocate through gpubuf. Call it before the first use of CUDA."""
    global _installed
    memory = importlib.import_module("torch").cuda.memory
    hooks = library("hooks")
    hooks_runtime()  # A bad gpubuf.ini is reported here, not at some later allocation.
    allocator = memory.CUDAPluggableAllocator(
        hooks._name, "gpubuf_torch_malloc", "gpubuf_torch_free"
    )
    allocator.allocator().set_record_stream_fn(
        address_of(hooks.gpubuf_torch_record_stream)
    )
    allocator.allocator().set_reset_fn(address_of(hooks.gpubuf_torch_empty_cache))
    memory.change_current_allocator(allocator)
    _installed = True

"""Buffers that live on the host and the GPU: a thin layer over the C library.

with gpubuf.Runtime() as runtime:
    x = runtime.buffer((2, 3), "float32")
    with runtime.host.action(x.writes()) as (view,):
        numpy.asarray(view)[...] = 1
    array = x.numpy()
"""

import importlib
from types import ModuleType

from ._actions import Context
from ._buffer import Buffer
from ._cupy_allocator import CupyPool, install_cupy_allocator
from ._elements import Slice
from ._hooks import hooks_stats
from ._library import Error, OutOfMemoryError
from ._operand import Operand
from ._runtime import Runtime
from ._torch_allocator import install_torch_allocator
from ._view import View

__all__ = [
    "Buffer",
    "Context",
    "CupyPool",
    "Error",
    "Operand",
    "OutOfMemoryError",
    "Runtime",
    "Slice",
    "View",
    "hooks_stats",
    "install_cupy_allocator",
    "install_torch_allocator",
]


def __getattr__(name: str) -> ModuleType:
    # gpubuf.torch imports PyTorch, which takes seconds.
    if name == "torch":
        return importlib.import_module(".torch", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

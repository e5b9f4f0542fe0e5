"""Buffers that live on the host and the GPU: a thin layer over the installed C library.

with gpubuf.Runtime() as runtime:
    x = runtime.buffer((2, 3), "float32")
    with runtime.host.action(x.writes()) as (view,):
        numpy.asarray(view)[...] = 1
    array = numpy.from_dlpack(x.on(runtime.host))
"""

from ._actions import Context, Operand, View
from ._buffer import Buffer
from ._cupy_allocator import CupyPool, install_cupy_allocator
from ._hooks import hooks_stats
from ._library import Error, OutOfMemoryError
from ._runtime import Runtime
from ._torch_allocator import install_torch_allocator

__all__ = [
    "Buffer",
    "Context",
    "CupyPool",
    "Error",
    "Operand",
    "OutOfMemoryError",
    "Runtime",
    "View",
    "hooks_stats",
    "install_cupy_allocator",
    "install_torch_allocator",
]

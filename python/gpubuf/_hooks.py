"""The runtime that the PyTorch and CuPy allocators share."""

from __future__ import annotations

from ._library import create, library, stats_of


def hooks_runtime() -> int:
    return create(library("hooks").gpubuf_hooks_runtime)


def hooks_stats() -> dict[str, int]:
    """The counters of the runtime that both allocators share, such as "device_reserved_peak"."""
    return stats_of(hooks_runtime())

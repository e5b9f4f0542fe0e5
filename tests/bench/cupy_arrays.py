"""Runs one CuPy program on CuPy's own pool and on gpubuf, and compares results and speed.

Needs CuPy, the gpubuf module and a GPU; exits with 77 without them. On the stand-in runtime, whose
kernels compute nothing, it only times the allocations.
"""

from __future__ import annotations

import ctypes
import importlib
import importlib.util
import statistics
import sys
import time
import timeit
from collections.abc import Callable
from typing import Any

SKIPPED = 77
TURNS = 50
# Many short rounds, taken in turns, so that a change in the machine's load hits both alike.
ROUNDS, ALLOCATIONS = 201, 256
# The sizes, in bytes, that a row's arrays have in turn.
MANY_SIZES = [512 * (1 + 37 * i % 256) for i in range(256)]
SIZES = {
    "1 size": [8192],
    "16 sizes to 128 KiB": MANY_SIZES[:16],
    "256 sizes to 128 KiB": MANY_SIZES,
    "256 sizes to 32 MiB": [256 * each for each in MANY_SIZES],
}


def program(cupy: Any) -> list[int]:
    """Temporaries of changing sizes on two streams, which is when reused memory goes wrong."""
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]
    sums = []
    for turn in range(TURNS):
        with streams[turn % 2]:
            numbers = cupy.arange((1 + turn % 7) << 20, dtype=cupy.int64)
            sums.append((numbers[::-1] * turn + numbers % 11).sum())
    for stream in streams:
        stream.synchronize()
    return [int(each) for each in sums]


def microseconds_an_array(cupy: Any, sizes: list[int]) -> float:
    """Of the thread's CPU time, for `cupy.empty` and freeing an array that is four older."""
    empty, kind, live = cupy.empty, cupy.dtype("uint8"), [None] * 4
    steps = [(i % len(live), sizes[i % len(sizes)]) for i in range(ALLOCATIONS)]

    def allocate() -> None:
        for slot, size in steps:
            live[slot] = empty(size, kind)

    return timeit.timeit(allocate, timer=time.thread_time, number=1) / ALLOCATIONS * 1e6


def compare_speed(cupy: Any, allocators: list[Callable[[int], Any]]) -> None:
    streams = {
        "default": cupy.cuda.Stream.null,
        "side": cupy.cuda.Stream(non_blocking=True),
        "per-thread": cupy.cuda.Stream.ptds,
    }
    for place, stream in streams.items():
        for label, sizes in SIZES.items():
            times: list[list[float]] = [[] for _ in allocators]
            with stream:
                for _ in range(ROUNDS):
                    for allocator, its_times in zip(allocators, times):
                        cupy.cuda.set_allocator(allocator)
                        its_times.append(microseconds_an_array(cupy, sizes))
            stock, ours = map(statistics.median, times)
            print(
                f"cupy.empty, {place} stream, {label}: {stock:.2f} us on "
                f"CuPy's pool, {ours:.2f} us on gpubuf ({ours / stock:.2f}x)"
            )


def main() -> int:
    cupy = importlib.util.find_spec("cupy") and importlib.import_module("cupy")
    if not cupy or not cupy.cuda.is_available():
        print("skipped: needs CuPy and a GPU")
        return SKIPPED
    on_standin = hasattr(ctypes.CDLL("libcuda.so.1"), "gpubuf_standin_controls")
    stock = cupy.cuda.get_allocator()
    expected = None if on_standin else program(cupy)
    gpubuf = importlib.import_module("gpubuf")
    ours = gpubuf.install_cupy_allocator().malloc
    claims = {} if on_standin else {"the results match": program(cupy) == expected}
    if on_standin:
        print("on the stand-in: these are the CPU's times, with no real driver")
    compare_speed(cupy, [stock, ours])
    claims["gpubuf held the arrays"] = gpubuf.hooks_stats()["device_reserved_peak"] > 0
    for claim, holds in claims.items():
        print(f"{claim}: {'yes' if holds else 'NO'}")
    return 0 if all(claims.values()) else 1


if __name__ == "__main__":
    sys.exit(main())

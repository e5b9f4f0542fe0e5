"""Runs one CuPy program on CuPy's own pool and on gpubuf, and compares results and speed.

Needs a GPU, CuPy and the gpubuf module; exits with 77 without the first two.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
import timeit
from typing import Any

SKIPPED = 77
ROUNDS, ALLOCATIONS = 50, 20_000


def program(cupy: Any) -> list[int]:
    """Temporaries of changing sizes on two streams, which is when reused memory goes wrong."""
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]
    sums = []
    for turn in range(ROUNDS):
        with streams[turn % 2]:
            numbers = cupy.arange((1 + turn % 7) << 20, dtype=cupy.int64)
            sums.append((numbers[::-1] * turn + numbers % 11).sum())
    for stream in streams:
        stream.synchronize()
    return [int(each) for each in sums]


def microseconds_to_allocate(cupy: Any) -> float:
    times = timeit.repeat(lambda: cupy.empty(1024), number=ALLOCATIONS, repeat=3)
    return min(times) / ALLOCATIONS * 1e6


def main() -> int:
    cupy = importlib.util.find_spec("cupy") and importlib.import_module("cupy")
    if not cupy or not cupy.cuda.is_available():
        print("skipped: needs CuPy and a GPU")
        return SKIPPED
    expected, stock = program(cupy), microseconds_to_allocate(cupy)
    gpubuf = importlib.import_module("gpubuf")
    gpubuf.install_cupy_allocator()
    found, ours = program(cupy), microseconds_to_allocate(cupy)
    print(f"cupy.empty: {stock:.2f} us on CuPy's pool, {ours:.2f} us on gpubuf")
    claims = {
        "the results match": found == expected,
        "gpubuf held the arrays": gpubuf.hooks_stats()["device_reserved_peak"] > 0,
    }
    for claim, holds in claims.items():
        print(f"{claim}: {'yes' if holds else 'NO'}")
    return 0 if all(claims.values()) else 1


if __name__ == "__main__":
    sys.exit(main())

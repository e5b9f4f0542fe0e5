"""Runs this folder's tests under the frameworks' own allocators and under gpubuf, and compares.

Usage: compare.py OUTPUT_FOLDER [PYTEST_ARGUMENT...]    with files named from this folder

A third run puts some of them through PyTorch's pluggable interface, as when there is no compiler.
Every run must pass, and what a test gives to `same` must be equal in all of them. The output
folder receives each run's results and observations, and keeps what the frameworks compile.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ALLOCATORS = ["stock", "gpubuf", "pluggable"]
NO_TESTS_SELECTED = 5  # pytest's exit status


def run(allocator, output, arguments):
    """The run's exit status, and what its tests observed."""
    observed = output / f"{allocator}.json"
    observed.unlink(missing_ok=True)
    caches = {
        name: os.environ.get(name, str(output / "cache" / name.lower()))
        for name in (
            "CUPY_CACHE_DIR",
            "TORCH_EXTENSIONS_DIR",
            "TORCHINDUCTOR_CACHE_DIR",
            "TRITON_CACHE_DIR",
        )
    }
    print(f"== {allocator}", flush=True)
    # With --capture=sys, the stand-in's report of a race is seen even though it aborts.
    status = subprocess.call(
        [sys.executable, "-B", "-m", "pytest", "--quiet", "--capture=sys"]
        + [f"--allocator={allocator}", f"--observed={observed}"]
        + [f"--junitxml={output / allocator}.xml", *arguments],
        cwd=HERE,
        env=os.environ | caches,
    )
    return status, json.loads(observed.read_text()) if observed.exists() else {}


def differences(stock, ours, allocator):
    for test in sorted(stock.keys() & ours.keys()):
        for name in sorted(stock[test].keys() | ours[test].keys()):
            expected, found = (
                each[test].get(name, "(not observed)") for each in (stock, ours)
            )
            if expected != found:
                yield f"{test}: {name}\n  stock: {expected}\n  {allocator}: {found}"


def main(output, *arguments):
    output = Path(output).resolve()
    output.mkdir(parents=True, exist_ok=True)
    statuses, observed = {}, {}
    for allocator in ALLOCATORS:
        statuses[allocator], observed[allocator] = run(allocator, output, arguments)
    problems = [
        f"the run under {allocator} ended with status {status}"
        for allocator, status in statuses.items()
        if status != 0 and (status != NO_TESTS_SELECTED or allocator == "gpubuf")
    ]
    for allocator in ALLOCATORS[1:]:
        problems += differences(observed["stock"], observed[allocator], allocator)
    for problem in problems:
        print("FAILED", problem)
    compared = sum(map(len, observed["stock"].values()))
    print(f"== {compared} observations compared, {len(problems)} problems")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)

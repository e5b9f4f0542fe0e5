"""check.py PROGRAM [WORKLOAD...]: runs each workload at 1, 10 and 100 times its usual size.

It prints the counts, and exits with 1 if one grows faster than its limit. Needs valgrind.
"""

import json
import math
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

FACTORS = (1, 10, 100)
CPU_SECONDS_A_RUN = 60
HANG_SECONDS = 900  # far more, since on a busy machine a run may get little of a CPU
KIB, MIB = 1 << 10, 1 << 20
INSTRUCTIONS = "instructions"
CALLS = "driver calls"
OURS = re.compile(r"/(libgpubuf|strategy-|flow-)[^/]*$")

# The most that a count may be, given its value at the usual size, that size, and this one.
Limit = Callable[[float, int, int], float]


def constant(first: float, usual: int, size: int) -> float:
    """A quarter more allows for the luck of a random workload."""
    return 1.25 * first


def logarithmic(first: float, usual: int, size: int) -> float:
    """What it would be if all of the first count grew with the logarithm."""
    return first * math.log(size) / math.log(usual)


def at_most(most: float) -> Limit:
    return lambda first, usual, size: most


@dataclass(frozen=True)
class Workload:
    name: str
    usual: int
    limits: dict[str, Limit]
    device_limit: str = ""

    @property
    def title(self) -> str:
        return self.name + (f" in {self.device_limit}" if self.device_limit else "")


BESIDE = {INSTRUCTIONS: logarithmic, CALLS: constant}
# For each operand. Row by row, the largest of these would take thousands of calls, and megabytes.
STRIDES = {CALLS: at_most(32), "bookkeeping": at_most(64 * KIB)}
OPERANDS = {INSTRUCTIONS: logarithmic, CALLS: constant}

WORKLOADS = (
    Workload("stale_ranges", 1000, BESIDE),
    Workload("live_blocks", 10000, {INSTRUCTIONS: constant, CALLS: at_most(0.1)}),
    Workload(
        "long_run",
        50000,
        {"bookkeeping": constant, "events": at_most(128), "device memory": constant},
    ),
    Workload(
        "repeated_address",
        400,
        {INSTRUCTIONS: constant, CALLS: constant, "bookkeeping": constant},
    ),
    Workload(
        "past_the_limit", 2, {CALLS: constant, "device memory": at_most(MIB)}, "1MiB"
    ),
    Workload("small_read", 10, {"page-locked": at_most(16 * MIB), CALLS: at_most(64)}),
    Workload("mixed_strides", 2500, STRIDES),
    Workload("grid_faces", 400, STRIDES),
    Workload("column_after_rows", 1000, STRIDES),
    Workload("operands_of_one_buffer", 25, OPERANDS),
    Workload("operands_of_one_buffer", 25, OPERANDS, "256MiB"),
    Workload("operands_of_many_buffers", 25, OPERANDS),
    Workload("other_contexts", 10, BESIDE),
    Workload("moving_box", 8, {CALLS: constant}),
    Workload("resident_box", 8, {INSTRUCTIONS: constant, CALLS: at_most(0)}),
    Workload("growing_buffer", 100, {INSTRUCTIONS: constant, CALLS: constant}),
    Workload("open_actions", 10, BESIDE),
    Workload("idle_windows", 10, BESIDE, "256MiB"),
    Workload("held_windows", 10, BESIDE, "256MiB"),
    Workload("fixed_buffers", 10, BESIDE),
    Workload("fixed_views", 10, BESIDE),
    Workload("acquired_views", 10, BESIDE),
    Workload("spills_beside_fixed_buffers", 10, BESIDE, "32MiB"),
)


def instructions_in(profile: Path) -> int:
    """gpubuf's own, and those of what it calls in the C library; not the driver's or the test's."""
    total = 0
    caller = callee = ""
    in_call = False
    for line in profile.read_text().splitlines():
        if line.startswith("ob="):
            caller = line[3:]
        elif line.startswith("cob="):
            callee = line[4:]
        elif line.startswith("calls="):
            in_call = True
        elif re.match(r"[\d+*-]", line):
            # The line after "calls=" has the whole cost of that call.
            helper = callee and not OURS.search(callee) and "libcuda" not in callee
            if OURS.search(caller) and (helper or not in_call):
                total += int(line.split()[-1])
            callee, in_call = "", False
    return total


def count(program: str, workload: Workload, size: int) -> dict[str, float]:
    command = [program, workload.name, str(size)]
    if workload.device_limit:
        command.append(f"gpubuf.device_limit={workload.device_limit}")
    with tempfile.TemporaryDirectory() as folder:
        profile = Path(folder, "profile")
        if INSTRUCTIONS in workload.limits:
            command = [
                *("valgrind", "-q", "--tool=callgrind", "--compress-strings=no"),
                *("--toggle-collect=measured_part*", f"--callgrind-out-file={profile}"),
                *command,
            ]
        command = ["prlimit", f"--cpu={CPU_SECONDS_A_RUN}", *command]
        output = subprocess.check_output(command, timeout=HANG_SECONDS)
        counts: dict[str, float] = json.loads(output)
        if INSTRUCTIONS in workload.limits:
            counts[INSTRUCTIONS] = instructions_in(profile) / counts["units"]
            if not counts[INSTRUCTIONS]:
                raise SystemExit(f"callgrind counted nothing in {workload.name}")
    return counts


def check(program: str, workload: Workload) -> tuple[bool, str]:
    """Whether it keeps its limits, and its lines of the table."""
    sizes = [workload.usual * factor for factor in FACTORS]
    lines = [f"{workload.title:40}" + "".join(f"{size:14}" for size in sizes)]
    try:
        runs = [count(program, workload, size) for size in sizes]
    except subprocess.SubprocessError as error:
        return False, f"{lines[0]}\n  FAILED: {error}"
    passed = True
    for name, limit in workload.limits.items():
        line = f"  {name:38}" + "".join(f"{run[name]:14.1f}" for run in runs)
        for size, run in zip(sizes, runs):
            most = limit(runs[0][name], workload.usual, size)
            if run[name] > most and not math.isclose(run[name], most):
                line += f"  FAILED: over {most:.1f} at {size}"
                passed = False
                break
        lines.append(line)
    return passed, "\n".join(lines)


def main() -> int:
    program, *names = sys.argv[1:]
    if unknown := set(names) - {workload.name for workload in WORKLOADS}:
        sys.exit(f"no such workload: {' '.join(sorted(unknown))}")
    chosen = [each for each in WORKLOADS if not names or each.name in names]
    failures = 0
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as workers:
        for passed, table in workers.map(partial(check, program), chosen):
            print(table, flush=True)
            failures += not passed
    print(
        f"{len(chosen) - failures} workloads keep their limits, and {failures} do not"
    )
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())

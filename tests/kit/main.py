"""The kit's command line, and how it shares its time among the parts."""

from __future__ import annotations

import argparse
import resource
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from machine import Machine, NoDriverError
from parts import PARTS, Part
from verdict import NOT_HARDWARE, Verdict, tally

# Nine minutes, less time to stop a step that hangs and to write the results.
SECONDS = 520
DESCRIPTION = """\
Tests and measures gpubuf on this machine's GPU, within nine minutes. It leaves verdict.txt,
failures.log and results.json in OUT_DIR; `make update-figures GPU_RESULTS=OUT_DIR` publishes them.
Exit status: 0 if nothing failed, 1 if something did, 2 if it could not start."""


def parse(arguments: list[str]) -> tuple[argparse.Namespace, list[Part]]:
    parser = argparse.ArgumentParser(
        prog="gpu-kit/run",
        description=DESCRIPTION,
        epilog="parts, in order:\n"
        + "\n".join(f"  {p.name:13}{p.summary}" for p in PARTS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "out", metavar="OUT_DIR", type=Path, help="made if it is missing"
    )
    parser.add_argument(
        "parts", metavar="PART", nargs="*", default=[], help="only these"
    )
    parser.add_argument(
        "--seconds", type=float, default=SECONDS, help="another time limit"
    )
    options = parser.parse_args(arguments)
    names = [part.name for part in PARTS]
    for name in options.parts:
        if name not in names:
            parser.error(f"there is no part '{name}'; the parts are {', '.join(names)}")
    return options, [part for part in PARTS if part.name in (options.parts or names)]


def run_parts(
    machine: Machine, parts: Sequence[Part], verdict: Verdict, end: float
) -> None:
    for index, part in enumerate(parts):
        start = time.monotonic()
        fraction = part.share / sum(later.share for later in parts[index:])
        results = machine.runner.run_steps(
            part.steps(machine), start + fraction * (end - start)
        )
        verdict.add(part.name, results)
        print(
            f"[{part.name}: {tally(results)}; {time.monotonic() - start:.0f} s]",
            file=sys.stderr,
        )


def main(kit: Path, arguments: list[str]) -> int:
    options, parts = parse(arguments)
    end = time.monotonic() + options.seconds
    # The steps must not outlive a job that a scheduler ends, or whose connection drops.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) != signal.SIG_IGN:  # as under nohup
            signal.signal(ending, signal.default_int_handler)
    # Some tests abort on purpose, and the core of a process with a GPU context is large.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        options.out.mkdir(parents=True, exist_ok=True)
        machine = Machine(kit)
    except (NoDriverError, OSError) as error:
        print(f"gpu-kit: cannot start: {error}", file=sys.stderr)
        return 2
    if not machine.is_hardware:
        print(NOT_HARDWARE, file=sys.stderr)
    about = {
        "version": machine.info["version"],
        "date": time.strftime("%Y-%m-%d"),
        "hardware": machine.is_hardware,
        "assertions": machine.manifest["assertions"],
        "gpus": machine.gpu_names,
        "driver_version": machine.info["driver_version"],
    }
    verdict = Verdict(options.out, about)
    try:
        run_parts(machine, parts, verdict, end)
    except KeyboardInterrupt:
        print(
            f"gpu-kit: interrupted; the finished parts are in {options.out}",
            file=sys.stderr,
        )
        return 1
    print(verdict.text(), end="")
    return 0 if verdict.passes() else 1

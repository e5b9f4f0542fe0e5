"""check_counts.py BUILD TRACE...: holds the fast paths' counts to their limits.

It prints the counts, and exits with 1 if one is over its limit. Nothing is timed.
"""

from __future__ import annotations

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import figures
from peer_page import MOST_ACTION_INSTRUCTIONS, MOST_ALLOCATION_INSTRUCTIONS

# A change of placement moves each trace's remapping either way, so it has some room.
MOST_REMAPPED_OVER_PUBLISHED = 1.15


def limits_of(build: Path, what: str) -> list[tuple[str, float, float]]:
    """The name, value and limit of each count of a trace, or of "action"."""
    name = figures.trace_name(what)
    warm = figures.count_instructions(build, what)
    most = (
        MOST_ACTION_INSTRUCTIONS if what == "action" else MOST_ALLOCATION_INSTRUCTIONS
    )
    found = [
        (f"{name}: instructions", warm["instructions"], most),
        (f"{name}: driver calls", warm["calls"], 0),
    ]
    published = json.loads((figures.DOCS / "performance.json").read_text())["traces"]
    if name in published:
        remapped = figures.count_under_tight_limit(build, what)["remapped"]
        allowed = MOST_REMAPPED_OVER_PUBLISHED * published[name]["tight"]["remapped"]
        found.append((f"{name}: pieces remapped at a tight limit", remapped, allowed))
    return found


def main(build: str, *traces: str) -> int:
    failures = 0
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as workers:
        measure = partial(limits_of, Path(build).resolve())
        for found in workers.map(measure, ("action", *traces)):
            for name, value, most in found:
                verdict = f"  FAILED: over {most:g}" if value > most else ""
                print(f"{name:56}{value:8g}{verdict}")
                failures += bool(verdict)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

#!/usr/bin/env python3
"""Times gpubuf beside PyTorch's allocator, RMM and StarPU, and prints the tables.

It needs no GPU: peers/turns.c runs the peers on a CUDA runtime whose calls cost nothing. Where
there is a GPU, `gpubuf bench` times the allocators on it too. `make bench-peers` runs this.
"""

from __future__ import annotations

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import figures
import peer_page
from peers import install


def take_turns(build: Path, libraries: dict[str, Path], *words: str | Path) -> Any:
    """Each contender's nanoseconds for one operation."""
    rounds = figures.output_of(
        [str(word) for word in (build / "tests/bench/peers/turns", *words)],
        LD_PRELOAD=str(libraries["free_runtime"]),
        STARPU_HOME=str(libraries["starpu"].parent),
        STARPU_SILENT="1",
        **figures.on_standin(build),
    )
    return {
        name: {
            "median": round(statistics.median(times), 1),
            "low": round(min(times), 1),
            "high": round(max(times), 1),
        }
        for name, times in rounds.items()
    }


def times_on_gpu(build: Path, row_id: str, *runs: list[str]) -> dict[str, Any]:
    """Each contender's figure in that row, over some runs of `gpubuf bench`."""
    return {
        figure["name"]: figure
        for words in runs
        for row in figures.bench(build, *words)["rows"]
        if row["id"] == row_id and row["ran_on"] == "gpu"
        for figure in row["figures"]
    }


def measure(build: Path, cuda_flags: list[str], traces: list[str]) -> dict[str, Any]:
    libraries = install.build(build / "peers", cuda_flags)
    allocators = [libraries["pytorch"], libraries["rmm"]]
    machine = figures.bench(build, "--quick", "--only=action")
    load = round(os.getloadavg()[0], 1)

    def line(what: str, row_id: str, turns: list[Any], *runs: list[str]) -> Any:
        print(f"measuring {figures.trace_name(what)}", file=sys.stderr)
        return {
            "ns": take_turns(build, libraries, *turns),
            "instructions": figures.count_instructions(build, what)["instructions"],
            "on_gpu": times_on_gpu(build, row_id, *runs) if machine["gpu"] else {},
        }

    def trace_line(path: str) -> Any:
        runs = (["--only=traces", f"--peer={peer}", path] for peer in allocators)
        return line(path, "warm", [path, *allocators], *runs)

    return {
        **{key: machine[key] for key in ("version", "cpu", "cpus", "gpu")},
        "load": load,
        "traces": {figures.trace_name(path): trace_line(path) for path in traces},
        "action": line(
            "action", "action", ["--tasks", libraries["starpu"]], ["--only=action"]
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--update", action="store_true", help="rewrite the docs")
    parser.add_argument(
        "--cuda-flags", type=shlex.split, default=[], help="they find the CUDA Toolkit"
    )
    parser.add_argument("build", type=Path, help="the build tree")
    parser.add_argument("traces", nargs="+", help="allocation logs")
    arguments = parser.parse_args()
    try:
        peers = measure(
            arguments.build.resolve(), arguments.cuda_flags, arguments.traces
        )
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"peer_figures.py: the peers could not be installed: {error}")
    print(peer_page.tables(peers), end="")
    if arguments.update:
        published = json.loads((figures.DOCS / "performance.json").read_text())
        figures.update_docs(figures.DOCS, published | {"peers": peers})


if __name__ == "__main__":
    main()

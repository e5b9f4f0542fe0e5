#!/usr/bin/env python3
"""Measures every target as far as this machine allows, and prints the tables.

It runs `gpubuf bench` on the machine's own driver, if any, then counts driver calls on the
stand-in and instructions under callgrind. `make figures` builds what it needs and runs it.
With --gpu-results it measures nothing, and publishes what the GPU kit found elsewhere.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import hardware
import page
import peer_page
import plot

DOCS = Path(__file__).resolve().parents[2] / "docs"
SETTINGS = ("GPUBUF_", "PYTORCH_", "STARPU_")  # how their variables begin
COUNTS = "tests/bench/counts"
COUNTED_CALLS = (
    "gpubuf_malloc",
    "gpubuf_free",
    "gpubuf_prepare_action",
    "gpubuf_register_action",
)


def output_of(command: list[str], **environment: str) -> Any:
    """The JSON that a command prints under the default settings."""
    clean = {k: v for k, v in os.environ.items() if not k.startswith(SETTINGS)}
    clean["GPUBUF_CONFIG"] = str(DOCS.parent / "tests/harness/empty.ini")
    done = subprocess.run(
        command, env={**clean, **environment}, stdout=subprocess.PIPE, check=False
    )
    if done.returncode:
        sys.exit(f"figures.py: {' '.join(command)} failed")
    return json.loads(done.stdout)


def on_standin(build: Path) -> dict[str, str]:
    """The environment of a stand-in device that every sample trace fits."""
    return {
        "LD_LIBRARY_PATH": str(build / "tests/standin/lib"),
        "GPUBUF_STANDIN_MEMORY": "24GiB",
    }


def trace_name(path: str) -> str:
    return Path(path).name.split(".csv")[0]


def count_instructions(build: Path, what: str) -> Any:
    """The counts of a warm trace, or of "action", with the instructions of one operation."""
    if not shutil.which("valgrind"):
        sys.exit("figures.py: valgrind is missing (Debian: valgrind)")
    with tempfile.TemporaryDirectory() as folder:
        command = ["valgrind", "-q", "--tool=callgrind"]
        command += [f"--callgrind-out-file={folder}/out"]
        command += ["--zero-before=counted", "--dump-after=counted"]
        command += [f"--toggle-collect={name}" for name in COUNTED_CALLS]
        command += [str(build / COUNTS), what]
        found = output_of(command, **on_standin(build))
        profile = "".join(path.read_text() for path in Path(folder).glob("out.1"))
    total = re.search(r"^totals: ([1-9]\d*)", profile, re.MULTILINE)
    if not total:
        sys.exit("figures.py: callgrind counted nothing; is the build stripped?")
    return {**found, "instructions": round(int(total[1]) / found["operations"], 1)}


def count_under_tight_limit(build: Path, trace: str) -> Any:
    command = [str(build / COUNTS), trace, str(page.TIGHT_LIMIT)]
    return output_of(command, GPUBUF_STANDIN_CLOCK="1", **on_standin(build))


def bench(build: Path, *words: str) -> Any:
    """The report of `gpubuf bench` on the machine's own driver, or on none."""
    report = output_of([str(build / "tools/gpubuf/gpubuf"), "bench", "--json", *words])
    if report["ran_on"] == "stand-in":
        sys.exit(
            "figures.py: take the stand-in out of LD_LIBRARY_PATH: its times mean nothing"
        )
    return report


def measure(build: Path, traces: list[str]) -> dict[str, Any]:
    return {
        "load": round(os.getloadavg()[0], 1),
        "bench": bench(build, *traces),
        "traces": {
            trace_name(path): count_instructions(build, path)
            | {"tight": count_under_tight_limit(build, path)}
            for path in traces
        },
        "workloads": output_of([str(build / COUNTS), "workloads"], **on_standin(build)),
    }


def replace_between_marks(file: Path, name: str, new: str) -> None:
    begin, end = f"<!-- begin {name} -->\n", f"<!-- end {name} -->\n"
    text = file.read_text()
    file.write_text(text[: text.index(begin)] + begin + new + text[text.index(end) :])


def update_docs(docs: Path, figures: dict[str, Any]) -> None:
    gpu = figures.get("gpu")
    sections = page.sections(figures) | {
        "peers": peer_page.tables(figures["peers"]),
        "comparisons": hardware.comparisons(gpu),
    }
    for name, text in sections.items():
        replace_between_marks(docs / "performance.md", name, text)
    replace_between_marks(
        docs.parent / "README.md", "peers", peer_page.headline(figures["peers"])
    )
    replace_between_marks(docs / "gpu-kit.md", "results", hardware.results(gpu))
    replace_between_marks(docs.parent / "README.md", "hardware", hardware.headline(gpu))
    (docs / "performance.json").write_text(json.dumps(figures, indent=1) + "\n")
    (docs / "performance.svg").write_text(plot.draw(figures["peers"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--update", action="store_true", help="rewrite the docs")
    parser.add_argument("--docs", type=Path, default=DOCS, help="their folder")
    parser.add_argument("--gpu-results", type=Path, help="the OUT_DIR of gpu-kit/run")
    parser.add_argument("build", type=Path, help="the build tree")
    parser.add_argument("traces", nargs="+", help="allocation logs")
    arguments = parser.parse_args()
    figures = json.loads((arguments.docs / "performance.json").read_text())
    if arguments.gpu_results:
        try:
            figures["gpu"] = hardware.add_run(figures.get("gpu"), arguments.gpu_results)
        except (OSError, ValueError) as error:
            sys.exit(f"figures.py: {arguments.gpu_results}: {error}")
    else:
        figures.update(measure(arguments.build.resolve(), arguments.traces))
    print("\n".join(page.sections(figures).values()), end="")
    if arguments.update:
        update_docs(arguments.docs, figures)


if __name__ == "__main__":
    main()

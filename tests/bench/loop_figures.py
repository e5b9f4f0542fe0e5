#!/usr/bin/env python3
"""Measures the loops and the overlap on the stand-in's clock, and prints the tables.

With --update it rewrites docs/loops.md and its picture. With --gpu-only it measures nothing, and
shows the loops of the GPU kit's run that figures.py has published.
"""

from __future__ import annotations

import argparse
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import hardware
import page
from figures import DOCS, output_of, replace_between_marks

PERCENTS = (25, 50, 75, 90)
OVERLAPS = ("pipeline", "dependency", "transfer", "pageable")
PLOTTED = ("--loop=inference", "--fits=75")


def simulate(build: Path, *words: str) -> list[Any]:
    report = output_of(
        [str(build / "tools/gpubuf/gpubuf"), "bench", "--json", *words],
        LD_LIBRARY_PATH=str(build / "tests/standin/lib"),
        GPUBUF_STANDIN_CLOCK="1",
    )
    return [row for row in report["rows"] if row["ran_on"] == "simulated"]


def marked(text: str, target: Any) -> str:
    return f"**{text}, missed**" if target["outcome"] == "missed" else text


def loop_cell(row: Any | None) -> str:
    if not row:
        return "not run"
    (target,) = row["targets"]
    own = marked(f"{target['value']:.2f}", target)
    times = {figure["name"]: figure["median"] for figure in row["figures"]}
    if "the bound" not in times:
        return own
    lru, by_hand = (times[name] / times["the bound"] for name in ("LRU", "by hand"))
    return f"{own} ({lru:.2f}; {by_hand:.2f})"


def loop_table(rows: list[Any]) -> str:
    shapes: dict[str, dict[str, Any]] = defaultdict(dict)
    for row in rows:
        shape, fits = row["subject"].rsplit(", ", 1)
        shapes[shape][fits] = row

    def line(shape: str, sizes: dict[str, Any]) -> list[str]:
        (target,) = next(iter(sizes.values()))["targets"]
        is_timed = target["measure"] == "times the bound"
        return [
            shape if is_timed else f"{shape}: bytes over LRU's",
            f"{target['at_most']:.2f}",
            *(loop_cell(sizes.get(f"{percent}% fits")) for percent in PERCENTS),
        ]

    heads = ["Loop", "Target", *(f"{percent}% fits" for percent in PERCENTS)]
    return page.table(heads, (line(*each) for each in shapes.items()))


def overlap_table(rows: list[Any]) -> str:
    def line(row: Any) -> list[str]:
        own, *others = row["figures"]
        return [
            row["subject"],
            f"{page.number(own['median'])} {row['unit']}",
            "; ".join(
                f"{each['name']}: {page.number(each['median'])}" for each in others
            ),
            "; ".join(
                marked(f"{each['value']:.2f} {each['measure']}", each)
                for each in row["targets"]
            ),
        ]

    return page.table(
        ["Simulated work", "gpubuf", "Baselines", "Ratio"], map(line, rows)
    )


def on_gpu(docs: Path) -> str:
    gpu = json.loads((docs / "performance.json").read_text()).get("gpu")
    rows = [
        row
        for part in (gpu["parts"].values() if gpu else ())
        for row in part["rows"]
        if row["id"] == "loops" and row["ran_on"] == "gpu"
    ]
    if not rows:
        return "These loops have not run on a GPU.\n"
    return f"{hardware.machine(gpu)}:\n\n{loop_table(rows)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--update", action="store_true", help="rewrite the docs")
    parser.add_argument("--docs", type=Path, default=DOCS, help="their folder")
    parser.add_argument("--gpu-only", action="store_true", help="simulate nothing")
    parser.add_argument("build", type=Path, help="the build tree")
    arguments = parser.parse_args()
    build = arguments.build.resolve()
    sections = {"on a GPU": on_gpu(arguments.docs)}
    if not arguments.gpu_only:
        sections["simulated loops"] = loop_table(simulate(build, "--only=loops"))
        sections["simulated overlap"] = overlap_table(
            [row for name in OVERLAPS for row in simulate(build, f"--only={name}")]
        )
        if arguments.update:
            simulate(build, *PLOTTED, f"--plot={arguments.docs / 'loops.svg'}")
    for name, text in sections.items():
        print(f"\n{name}:\n{text}", end="")
        if arguments.update:
            replace_between_marks(arguments.docs / "loops.md", name, text)


if __name__ == "__main__":
    main()

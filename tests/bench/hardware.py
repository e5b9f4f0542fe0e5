"""Turns the results of the GPU kit into what the docs say has run on hardware."""

from __future__ import annotations

import json
from collections import Counter
from pathlib import Path
from typing import Any

import page

FORMAT = 1
OUTCOMES = ("passed", "failed", "skipped", "out of time")
SAME_MACHINE = ("version", "gpus", "driver_version")


def summary_of(results: list[dict[str, Any]]) -> dict[str, Any]:
    """What the docs keep of one part."""
    records = [
        each for r in results if isinstance(r["data"], list) for each in r["data"]
    ]
    passed = (result for result in results if result["outcome"] == "passed")
    return {
        "counts": Counter(result["outcome"] for result in results),
        "probes": [record for record in records if "probe" in record],
        "rows": [row for record in records for row in record.get("rows", [])],
        "printed": {r["name"]: r["data"] for r in passed if isinstance(r["data"], str)},
    }


def add_run(earlier: dict[str, Any] | None, folder: Path) -> dict[str, Any]:
    """Parts that the run left out stand, if they are of the same release, GPU and driver."""
    run = json.loads((folder / "results.json").read_text())
    if run.get("format") != FORMAT:
        raise ValueError(f"results.json is not of format {FORMAT}")
    if not run["hardware"]:
        raise ValueError(
            "these results are not from hardware, so they are not published"
        )
    if run["assertions"]:
        raise ValueError(
            "the kit was built with --enable-assertions, which slows gpubuf"
        )
    parts = {name: summary_of(results) for name, results in run["parts"].items()}
    if earlier and all(earlier[key] == run[key] for key in SAME_MACHINE):
        parts = earlier["parts"] | parts
    return {key: run[key] for key in (*SAME_MACHINE, "date")} | {"parts": parts}


def machine(gpu: dict[str, Any]) -> str:
    names = " and ".join(f"{n} x {name}" for name, n in Counter(gpu["gpus"]).items())
    major, minor = divmod(gpu["driver_version"] // 10, 100)
    return f"gpubuf {gpu['version']} on {names}, with a driver for CUDA {major}.{minor}"


def headline(gpu: dict[str, Any] | None) -> str:
    if not gpu:
        return "**Nothing has run on a real GPU yet.**\n"
    total = sum((Counter(part["counts"]) for part in gpu["parts"].values()), Counter())
    return f"On hardware ({machine(gpu)}), {total['passed']:,} checks passed and {total['failed']:,} failed.\n"


def cell(text: str) -> str:
    return " ".join(text.replace("|", "\\|").split())


def results(gpu: dict[str, Any] | None) -> str:
    if not gpu:
        return "The kit has not run on a GPU yet, only in rehearsal on the stand-in driver.\n"
    parts = gpu["parts"]
    counts = page.table(
        ["Part", *(outcome.capitalize() for outcome in OUTCOMES)],
        (
            [name, *(str(part["counts"].get(each, 0)) for each in OUTCOMES)]
            for name, part in parts.items()
        ),
    )
    answers = [
        [cell(probe[key]) for key in ("question", "answer", "status")]
        for part in parts.values()
        for probe in part["probes"]
    ]
    probes = (
        "\n" + page.table(["Question", "The driver's answer", "Status"], answers)
        if answers
        else ""
    )
    return f"{machine(gpu)}, on {gpu['date']}.\n\n{counts}{probes}"


def comparisons(gpu: dict[str, Any] | None) -> str:
    if not gpu:
        return "None of them has run on a GPU.\n"
    printed = [
        f"\n`{name}`:\n\n```text\n{text.rstrip()}\n```\n"
        for part in gpu["parts"].values()
        for name, text in part["printed"].items()
    ]
    return (
        f"This page's GPU figures are of {machine(gpu)}. A comparison that is not below did not run "
        f"or did not pass.\n{''.join(printed)}"
    )

"""Writes what the kit found: a short verdict, the logs of failures, and everything as JSON."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from steps import FAILED, OUT_OF_TIME, PASSED, SKIPPED, Result

FORMAT = 1  # of results.json
MOST_LISTED = 10
LONGEST_LOG = 20_000
NOT_HARDWARE = "NOT FROM HARDWARE: this is a rehearsal on the stand-in driver."


def tally(results: list[Result]) -> str:
    counts = Counter(result.outcome for result in results)
    rarer = (outcome for outcome in (SKIPPED, OUT_OF_TIME) if counts[outcome])
    return ", ".join(f"{counts[each]} {each}" for each in (PASSED, FAILED, *rarer))


def missed_targets(results: list[Result]) -> Iterator[str]:
    for result in (result for result in results if isinstance(result.data, str)):
        lines = result.data.splitlines()
        yield from (f"{result.name}: {line}" for line in lines if line.endswith(": NO"))
    reports = (report for r in results if isinstance(r.data, list) for report in r.data)
    for row in (row for report in reports for row in report.get("rows", [])):
        for target in row["targets"]:
            if target["outcome"] == "missed":
                yield f"{row['subject']}: {target['value']:.3g} {target['measure']}"


def listed(title: str, lines: list[str]) -> list[str]:
    shown = [f"  {line[:150]}" for line in lines[:MOST_LISTED]]
    if len(lines) > MOST_LISTED:
        shown.append(f"  and {len(lines) - MOST_LISTED} more")
    return [title, *shown] if lines else []


class Verdict:
    def __init__(self, folder: Path, about: dict[str, Any]) -> None:
        self.folder, self.about = folder, about
        self.parts: dict[str, list[Result]] = {}

    def results(self, *outcomes: str) -> list[Result]:
        return [
            r for part in self.parts.values() for r in part if r.outcome in outcomes
        ]

    def passes(self) -> bool:
        """A part that the clock stopped before anything passed has shown nothing."""
        outcomes = [{result.outcome for result in part} for part in self.parts.values()]
        return not any(
            FAILED in part or (OUT_OF_TIME in part and PASSED not in part)
            for part in outcomes
        )

    def text(self) -> str:
        about = self.about
        lines = [f"gpubuf {about['version']} on {', '.join(about['gpus'])}"]
        lines += [] if about["hardware"] else [NOT_HARDWARE]
        lines += [f"{name:12} {tally(results)}" for name, results in self.parts.items()]
        failed = [f"{result.name}: {result.reason}" for result in self.results(FAILED)]
        lines += listed("Failed (see failures.log):", failed)
        lines += listed(
            "Speed targets missed:", list(missed_targets(self.results(PASSED)))
        )
        stopped = [
            f"{r.name}: {r.reason}" for r in self.results(OUT_OF_TIME) if r.reason
        ]
        lines += listed(
            "Still running when the time ran out, so slow or hung:", stopped
        )
        reasons = Counter(result.reason for result in self.results(SKIPPED))
        lines += listed(
            "Skipped:", [f"{n} x {reason}" for reason, n in reasons.most_common()]
        )
        cut = [
            n
            for n, part in self.parts.items()
            if any(r.outcome == OUT_OF_TIME for r in part)
        ]
        if cut:
            lines.append(
                f"Time ran out in: {', '.join(cut)}. Name a part to give it all the time."
            )
        idle = [
            name
            for name, part in self.parts.items()
            if all(result.outcome == SKIPPED for result in part)
        ]
        if idle:
            lines.append(f"Everything was skipped in: {', '.join(idle)}.")
        passed = "PASSED, but incomplete" if cut or idle else "PASSED"
        word = passed if self.passes() else "FAILED"
        return "\n".join([*lines, word]) + "\n"

    def add(self, part: str, results: list[Result]) -> None:
        """Saves after every part, so that a lost machine loses only the last."""
        self.parts[part] = results
        fields = ("name", "outcome", "reason", "data")
        parts = {
            name: [{key: getattr(result, key) for key in fields} for result in results]
            for name, results in self.parts.items()
        }
        everything = {"format": FORMAT, **self.about, "parts": parts}
        logs = dict.fromkeys(result.log for result in self.results(FAILED))
        shortened = (
            log
            if len(log) < LONGEST_LOG
            else log[:2000] + "\n...\n" + log[-LONGEST_LOG:]
            for log in logs
        )
        files = {
            "results.json": json.dumps(everything, indent=1) + "\n",
            "failures.log": "\n\n".join(shortened),
            "verdict.txt": self.text(),
        }
        for name, text in files.items():
            (self.folder / name).write_text(text, encoding="utf-8")

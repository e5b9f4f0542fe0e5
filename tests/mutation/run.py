"""Removes each wait, fence and invalidation in turn, and requires some test to fail.

It builds a copy of the tree once, with a run-time switch around every site. Exits with 1 if a
mutant survives that equivalent.txt does not explain, or if that file is out of date.
"""

from __future__ import annotations

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, pairwise
from pathlib import Path

import suite
from sites import Site, find_sites, instrument, read_equivalents

JOBS = len(os.sched_getaffinity(0))
# Starting a program costs as much as several tests, so they run in ever larger batches.
BATCH_BOUNDS = (0, 1, 8, 40, None)
TESTS_OF_AN_EQUIVALENT = 40


def copy_tree(source: Path, tree: Path, files: list[str], sites: list[Site]) -> None:
    """Touches only what has changed, so that a second run builds little."""
    for file in files:
        # Make names a file from the build folder, or from the source if it is only there.
        path = os.path.relpath(file, source) if file.startswith(("/", "..")) else file
        original, copy = source / path, tree / path
        if path.startswith("..") or not original.is_file():
            continue
        own = {number: site for number, site in enumerate(sites) if site.path == path}
        wanted = (
            instrument(original.read_text(), own).encode()
            if own
            else original.read_bytes()
        )
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            # With its time, or Autotools would start afresh.
            shutil.copy2(original, copy)
        if copy.read_bytes() != wanted:
            copy.write_bytes(wanted)


def build(tree: Path) -> None:
    """A site that does not compile stops the run, so it can never count as a kill."""
    if not (tree / "Makefile").exists():
        subprocess.run(["./configure", "--quiet", "CFLAGS=-O0"], cwd=tree, check=True)
    targets = ["runtime", "standin", "test-plugins", *suite.PROGRAMS]
    subprocess.run(["make", "-s", f"-j{JOBS}", *targets], cwd=tree, check=True)
    chooser = [
        "-shared",
        "-fPIC",
        "tests/mutation/chooser.c",
        "-lcriterion",
        "-o",
        suite.CHOOSER,
    ]
    subprocess.run(["cc", *chooser], cwd=tree, check=True)


class Hunt:
    """Looks for each mutant's killer: the last run's first, then good and quick ones."""

    def __init__(self, tree: Path, sites: list[Site], tests: list[suite.Test]) -> None:
        self.tree = tree
        self.folders = [Path(site.path).parent for site in sites]
        self.tests = tests
        self.memo = tree / "killers.json"
        self.killers: dict[str, str] = {}
        if self.memo.exists():
            self.killers = json.loads(self.memo.read_text())

    def candidates(self, number: int, site: Site) -> list[suite.Test]:
        kills = Counter(list(self.killers.values()))
        reaching = [test for test in self.tests if number in test.reaches]
        # A test's variants on other stacks rarely see more, so they come after the other tests.
        variants: Counter[str] = Counter()
        rank = {}
        for test in reaching:
            family = test.name.rsplit("_on_", 1)[0]
            variants[family] += 1
            nearby = sum(
                self.folders[other] == self.folders[number] for other in test.reaches
            )
            promise = (
                nearby**3
                / len(test.reaches)
                * (1 + kills[test.name])
                / variants[family]
            )
            rank[test.name] = test.seconds / promise
        rank[self.killers.get(site.name, "")] = -1
        return sorted(reaching, key=lambda test: rank[test.name])

    def kill(self, number: int, site: Site, equivalent: bool) -> str | None:
        candidates = self.candidates(number, site)
        if equivalent:
            del candidates[TESTS_OF_AN_EQUIVALENT:]
        for begin, end in pairwise(BATCH_BOUNDS):
            tests = candidates[begin:end]
            for program in dict.fromkeys(test.program for test in tests):
                batch = [test for test in tests if test.program == program]
                limit = 20 + 10 * sum(test.seconds for test in batch)
                names = [test.name for test in batch]
                if failure := suite.run(self.tree, program, names, number, limit)[0]:
                    self.killers[site.name] = failure.split()[0]
                    return failure
        return None

    def save(self) -> None:
        self.memo.write_text(json.dumps(dict(self.killers)))


def verdict_on(killer: str | None, reason: str | None) -> tuple[str, str]:
    if killer:
        return ("MISLISTED" if reason else "killed"), killer
    return ("equivalent", reason) if reason else ("SURVIVED", "no test fails")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("tree", type=Path, help="where the copy is built")
    parser.add_argument(
        "--sites", nargs="*", help="only those whose names contain one of these"
    )
    parser.add_argument(
        "--files", nargs="+", required=True, help="all that the copy needs"
    )
    options = parser.parse_args()

    sites = find_sites(options.source)
    equivalents = read_equivalents(options.source)
    if unknown := equivalents.keys() - {site.name for site in sites}:
        sys.exit(
            f"equivalent.txt lists sites that do not exist: {' '.join(sorted(unknown))}"
        )
    words = options.sites or [""]
    chosen = [
        each for each in enumerate(sites) if any(word in each[1].name for word in words)
    ]
    if not chosen:
        sys.exit(f"no site's name contains any of: {' '.join(words)}")
    copy_tree(options.source, options.tree, options.files, sites)
    build(options.tree)

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    totals: Counter[str] = Counter()
    with ThreadPoolExecutor(JOBS) as workers:
        surveys = workers.map(partial(suite.survey, options.tree), suite.PROGRAMS)
        hunt = Hunt(options.tree, sites, list(chain.from_iterable(surveys)))
        killers = workers.map(
            lambda each: hunt.kill(*each, each[1].name in equivalents), chosen
        )
        for (_, site), killer in zip(chosen, killers):
            verdict, detail = verdict_on(killer, equivalents.get(site.name))
            totals[verdict] += 1
            print(f"{verdict:10} {site.name} (line {site.line}): {detail}", flush=True)
            hunt.save()
    print(
        f"{len(chosen)} mutants:",
        ", ".join(f"{n} {name}" for name, n in totals.items()),
    )
    return 1 if totals["SURVIVED"] or totals["MISLISTED"] else 0


if __name__ == "__main__":
    sys.exit(main())

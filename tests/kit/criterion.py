"""Divides a Criterion program into steps, and reads their reports."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path

from steps import FAILED, PASSED, SKIPPED, Output, Result, Runner, Step

# Each test starts the driver afresh, in about a second, so a step of this many is short. A step
# for each test would spend more time in Criterion than in the tests.
TESTS_IN_A_STEP = 12
SECONDS_FOR_A_TEST = 30
# One test may hang, and the others of its step still finish.
SECONDS_FOR_A_STEP = 2 * SECONDS_FOR_A_TEST
SECONDS_TO_LIST = 10
NEEDS_NO_DRIVER = re.compile(r"_on_(pool_)?host_[a-z]+$")


def is_criterion(program: Path) -> bool:
    return b"libcriterion.so" in program.read_bytes()


def parse_listing(listing: str) -> dict[str, list[str]]:
    """The tests of each suite, from `--list --ascii`."""
    suites: dict[str, list[str]] = {}
    tests: list[str] = []
    for line in listing.splitlines():
        if suite := re.fullmatch(r"(\w+): \d+ tests?", line):
            tests = suites[suite[1]] = []
        elif test := re.fullmatch(r"[|`]-- (\w+)", line):
            tests.append(test[1])
    return suites


def read_report(tests: list[str], step_name: str, output: Output) -> list[Result]:
    """Criterion's exit status alone passes an empty run, and its report alone misses a crash."""
    results = []
    for test in tests:
        line = re.search(rf"^(not )?ok - {test}\b(.*)", output.stdout, re.MULTILINE)
        if not line:
            results.append(Result(test, FAILED, "it is missing from the report"))
        elif line[1]:
            results.append(Result(test, FAILED, line[2].strip()))
        elif "# SKIP" in line[2]:
            results.append(
                Result(test, SKIPPED, line[2].partition("# SKIP")[2].strip())
            )
        else:
            results.append(Result(test, PASSED))
    if output.status != 0 and all(result.outcome != FAILED for result in results):
        results.append(Result(step_name, FAILED, f"exit status {output.status}"))
    return results


def steps_of(name: str, program: Path, runner: Runner) -> list[Step]:
    listing = [str(program), "--list", "--ascii"]
    suites = parse_listing(runner.run(listing, SECONDS_TO_LIST).stdout)
    if not suites:
        return [Step(name, listing, SECONDS_TO_LIST, read=listed_nothing)]
    steps = []
    for suite, listed in suites.items():
        wanted = [test for test in listed if not NEEDS_NO_DRIVER.search(test)]
        for first in range(0, len(wanted), TESTS_IN_A_STEP):
            chosen = wanted[first : first + TESTS_IN_A_STEP]
            command = [
                str(program),
                "--jobs=1",
                f"--timeout={SECONDS_FOR_A_TEST}",
                "--tap=-",
            ]
            command.append(f"--filter={suite}/@({'|'.join(chosen)})")
            tests = [f"{suite}::{test}" for test in chosen]
            read = partial(read_report, tests)
            steps.append(
                Step(
                    f"{name} {tests[0]}...",
                    command,
                    SECONDS_FOR_A_STEP,
                    read,
                    tests=tests,
                )
            )
    return steps


def listed_nothing(name: str, output: Output) -> list[Result]:
    return [Result(name, FAILED, f"it lists no tests (exit status {output.status})")]

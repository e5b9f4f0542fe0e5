"""Divides a Criterion program into steps, and reads their reports."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path

from steps import FAILED, OUT_OF_TIME, PASSED, SKIPPED, Output, Result, Runner, Step

# Each test starts the driver afresh, in about a second, so a step of this many is short. A step
# for each test would spend more time in Criterion than in the tests.
TESTS_IN_A_STEP = 12
# The jobs take turns on the GPU, so a test may be many times slower than it is alone.
SECONDS_FOR_A_TEST = 45
SECONDS_TO_LIST = 10
NEEDS_NO_DRIVER = re.compile(r"_on_(pool_)?host_[a-z]+$")
# The ending of a test that takes all the GPU's memory, and would fail any test beside it.
FILLS_THE_DEVICE = "_a_full_device"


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


def read_test(test: str, output: Output) -> Result:
    """`--verbose` tells of each test as it ends, so a step that is stopped loses only the rest."""
    said = dict(re.findall(rf"\[(PASS|FAIL|SKIP)\] {test}\b:? ?(.*)", output.stderr))
    if "FAIL" in said:
        return Result(test, FAILED, said["FAIL"])
    if "SKIP" in said:
        return Result(test, SKIPPED, said["SKIP"])
    if "PASS" in said:
        return Result(test, PASSED)
    if output.status is None:
        return Result(test, OUT_OF_TIME)
    return Result(test, FAILED, "it is missing from the report")


def read_report(tests: list[str], step_name: str, output: Output) -> list[Result]:
    """Criterion's exit status alone passes an empty run, and its report alone misses a crash."""
    results = [read_test(test, output) for test in tests]
    if output.status and all(result.outcome != FAILED for result in results):
        results.append(Result(step_name, FAILED, f"exit status {output.status}"))
    return results


def step_of(name: str, program: Path, suite: str, chosen: list[str]) -> Step:
    command = [str(program), "--jobs=1", "--verbose", "--color=never"]
    command.append(f"--timeout={SECONDS_FOR_A_TEST}")
    command.append(f"--filter={suite}/@({'|'.join(chosen)})")
    tests = [f"{suite}::{test}" for test in chosen]
    # Criterion itself stops a test that hangs, and goes on with the next.
    seconds = (len(tests) + 1) * SECONDS_FOR_A_TEST
    step = Step(f"{name} {tests[0]}...", command, seconds, partial(read_report, tests))
    step.tests, step.alone = tests, chosen[0].endswith(FILLS_THE_DEVICE)
    return step


def groups_of(listed: list[str]) -> list[list[str]]:
    """Divides a suite's tests among steps."""
    wanted = [test for test in listed if not NEEDS_NO_DRIVER.search(test)]
    shared = [test for test in wanted if not test.endswith(FILLS_THE_DEVICE)]
    starts = range(0, len(shared), TESTS_IN_A_STEP)
    groups = [shared[first : first + TESTS_IN_A_STEP] for first in starts]
    return groups + [[test] for test in wanted if test not in shared]


def steps_of(name: str, program: Path, runner: Runner) -> list[Step]:
    listing = [str(program), "--list", "--ascii"]
    suites = parse_listing(runner.run(listing, SECONDS_TO_LIST).stdout)
    if not suites:
        return [Step(name, listing, SECONDS_TO_LIST, read=listed_nothing)]
    return [
        step_of(name, program, suite, chosen)
        for suite, listed in suites.items()
        for chosen in groups_of(listed)
    ]


def listed_nothing(name: str, output: Output) -> list[Result]:
    return [Result(name, FAILED, f"it lists no tests (exit status {output.status})")]

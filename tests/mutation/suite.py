"""Runs chosen tests, and learns what each test costs and which sites it reaches."""

from __future__ import annotations

import json
import os
import re
import signal
import subprocess
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

PROGRAMS = (
    "tests/core/core_test",
    "tests/flow/async/async_test",
    "tests/model/model_test",
    "tests/strategy/cuda/cuda_test",
    "tests/strategy/pool/pool_test",
    "tests/flow/check/check_test",
    "tests/flow/sync/sync_test",
)
# Variants that run the same sites as the rest. Leaving tests out can only add survivors.
REPETITIONS = (
    r"_on_(\w+_check|host_a?sync|(pinned|zero_copy|unified|slabs|pool_host)_sync)$"
)
CHOOSER = "tests/mutation/chooser.so"
SURVEY_TIME_LIMIT = 1200
SECONDS_TO_START = 0.02


@dataclass
class Test:
    program: str
    name: str
    seconds: float
    reaches: list[int]


def run(
    tree: Path, program: str, names: list[str], mutant: int | None, time_limit: float
) -> tuple[str | None, str]:
    """Gives the first failure, or None; and the log, which with no mutant names the sites."""
    command = [str(tree / program), "--jobs=1", "--verbose", "--fail-fast"]
    choice = {"LD_PRELOAD": str(tree / CHOOSER), "MUTANT_TESTS": f" {' '.join(names)} "}
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "a") as log:
        switch = (
            {"MUTANT_SURVEY": log.name} if mutant is None else {"MUTANT": str(mutant)}
        )
        process = subprocess.Popen(
            command,
            env=os.environ | choice | switch,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=log,
            start_new_session=True,
        )
        try:
            verdict = "fails" if process.wait(time_limit) else None
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            verdict = "hangs"
        text = Path(log.name).read_text(errors="replace")
    if not verdict:
        return None, text
    failures = re.findall(r"\[FAIL\] (\w+)::(\w+)", text)[:1]
    failures = failures or re.findall(r"\[RUN \] (\w+)::(\w+)", text)[-1:]
    if not failures:
        raise SystemExit(f"{program} ran no test:\n{text}")
    return f"{'/'.join(failures[0])} {verdict}", text


def list_tests(program: Path) -> list[str]:
    listing = subprocess.run(
        [program, "--list"], check=True, capture_output=True, text=True
    )
    names = []
    suite = ""
    for line in listing.stdout.splitlines():
        if heading := re.match(r"(\w+): \d+ test", line):
            suite = heading[1]
        elif word := re.search(r"\w+", line):
            names.append(f"{suite}/{word[0]}")
    return names


def survey(tree: Path, program: str) -> list[Test]:
    """The program's tests, which must all pass. Remembered until it or a library is rebuilt."""
    memo = tree / f"{program}.survey"
    binaries = [
        tree / program,
        *tree.glob("core/.libs/*.so"),
        *tree.glob("core/.libs/gpubuf/*"),
    ]
    if memo.exists() and all(
        each.stat().st_mtime < memo.stat().st_mtime for each in binaries
    ):
        return [Test(**fields) for fields in json.loads(memo.read_text())]
    names = list_tests(tree / program)
    names = [name for name in names if not re.search(REPETITIONS, name)]
    failure, log = run(tree, program, names, None, SURVEY_TIME_LIMIT)
    if failure:
        raise SystemExit(f"with nothing removed, {failure} in {program}")
    tests = []
    for part in log.split("[RUN ] ")[1:]:
        if passed := re.search(r"\[PASS\] (\w+)::(\w+)(?:: \(([\d.]+)s\))?", part):
            reaches = sorted(
                {int(site) for site in re.findall(r"\[SITE\] (\d+)", part)}
            )
            seconds = float(passed[3] or 0) + SECONDS_TO_START
            tests.append(Test(program, f"{passed[1]}/{passed[2]}", seconds, reaches))
    memo.write_text(json.dumps([asdict(test) for test in tests]))
    return tests

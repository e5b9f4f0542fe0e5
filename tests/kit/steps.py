"""Runs commands under time limits, so that one that hangs costs only its own time."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

PASSED, FAILED, SKIPPED, OUT_OF_TIME = "passed", "failed", "skipped", "out of time"
SKIPPED_STATUS = 77  # Automake's convention, which our programs follow
CANNOT_START_STATUS = 127  # the shell's
# A process that is stuck inside the driver may never die, so we stop waiting for it.
SECONDS_TO_DIE = 2
# Less than this is not enough to start the driver.
SHORTEST_USEFUL_SECONDS = 1


@dataclass
class Output:
    """How a command ended."""

    status: int | None  # None if it was stopped
    stdout: str
    stderr: str


@dataclass
class Result:
    """The outcome of one test, example or benchmark."""

    name: str
    outcome: str
    reason: str = ""  # why it did not pass
    data: Any = None  # what it measured
    log: str = ""  # all that it printed, if it failed


def last_line(output: Output) -> str:
    lines = (output.stderr.strip() or output.stdout.strip()).splitlines()
    return lines[-1] if lines else ""


def by_status(name: str, output: Output) -> list[Result]:
    """Reads the output of a command that is one test."""
    if output.status == 0:
        return [Result(name, PASSED)]
    if output.status == SKIPPED_STATUS:
        return [Result(name, SKIPPED, last_line(output))]
    return [Result(name, FAILED, f"exit status {output.status}: {last_line(output)}")]


@dataclass
class Step:
    """One command."""

    name: str
    command: list[str]
    seconds: float  # past this it has hung, which is a failure
    read: Callable[[str, Output], list[Result]] = by_status
    alone: bool = False  # it measures, or fills the GPU, so nothing may run beside it
    lacks: str = ""  # what this machine lacks for it, if anything
    # Their names, if it runs several. `read` then also gets what the deadline has cut off.
    tests: list[str] = field(default_factory=list)


class Runner:
    """Runs steps in one environment, each in an empty folder of its own."""

    def __init__(self, environment: Mapping[str, str], jobs: int) -> None:
        self.environment = dict(environment)
        self.jobs = jobs
        self.running: set[subprocess.Popen[bytes]] = set()
        self.interrupted = threading.Event()

    def run(self, command: list[str], seconds: float) -> Output:
        with tempfile.TemporaryDirectory(prefix="gpubuf-kit-") as folder:
            # Files, not pipes: a child that outlives the command would keep a pipe open.
            out, err = Path(folder, ".stdout"), Path(folder, ".stderr")
            try:
                with out.open("wb") as stdout, err.open("wb") as stderr:
                    process = subprocess.Popen(
                        command,
                        cwd=folder,
                        env=self.environment,
                        stdin=subprocess.DEVNULL,
                        stdout=stdout,
                        stderr=stderr,
                        start_new_session=True,
                    )
            except OSError as error:
                return Output(CANNOT_START_STATUS, "", str(error))
            self.running.add(process)
            try:
                status = process.wait(seconds)
            except subprocess.TimeoutExpired:
                status = None
            finally:
                stop(process)
                self.running.discard(process)
            return Output(status, *(f.read_text(errors="replace") for f in (out, err)))

    def run_step(self, step: Step, deadline: float) -> list[Result]:
        names = step.tests or [step.name]
        if step.lacks:
            return [Result(name, SKIPPED, f"needs {step.lacks}") for name in names]
        seconds = min(step.seconds, deadline - time.monotonic())
        if (
            seconds < min(step.seconds, SHORTEST_USEFUL_SECONDS)
            or self.interrupted.is_set()
        ):
            return [Result(name, OUT_OF_TIME) for name in names]
        output = self.run(step.command, seconds)
        if output.status is not None or seconds == step.seconds:
            results = read_output(step, output)
        elif step.tests:
            results = step.read(step.name, output)
        else:
            results = [Result(step.name, OUT_OF_TIME, f"stopped after {seconds:.0f} s")]
        for result in results:
            if result.outcome == FAILED:
                result.log = (
                    f"$ {' '.join(step.command)}\n{output.stdout}{output.stderr}"
                )
        return results

    def run_steps(self, steps: Iterable[Step], deadline: float) -> list[Result]:
        """Starts them in order. Those that the deadline cuts off are out of time."""
        with ThreadPoolExecutor(self.jobs) as threads:
            try:
                started: list[Future[list[Result]]] = []
                for step in steps:
                    if step.alone:
                        for earlier in started:
                            earlier.result()
                    started.append(threads.submit(self.run_step, step, deadline))
                    if step.alone:
                        started[-1].result()
                return [result for each in started for result in each.result()]
            except KeyboardInterrupt:
                self.interrupted.set()
                for process in list(self.running):
                    stop(process)
                raise


def read_output(step: Step, output: Output) -> list[Result]:
    if output.status is None:
        return [Result(step.name, FAILED, f"hung: stopped after {step.seconds:g} s")]
    try:
        return step.read(step.name, output)
    except (ValueError, KeyError) as error:
        return [Result(step.name, FAILED, f"its output cannot be read: {error!r}")]


def stop(process: subprocess.Popen[bytes]) -> None:
    """Ends a command and whatever it started."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(SECONDS_TO_DIE)

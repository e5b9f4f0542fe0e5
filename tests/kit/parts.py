"""What the kit runs. To add to it, add a step to a part, or a part to PARTS."""

from __future__ import annotations

import json
import os
import random
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import criterion
from machine import Machine
from steps import FAILED, PASSED, SKIPPED, Output, Result, Step, by_status, last_line

CONFORMANCE = "tests/standin/"
# It checks the kernels and the stalls that every other test relies on.
SUPPORT_TEST = "tests/support/support_test"
PROBES = "tests/standin/probes/probes"
STRATEGIES = {
    "pool": [],
    "pinned": ["--set=strategy=pinned"],
    "unified": ["--set=strategy=unified"],
    "zero_copy": ["--set=strategy=pinned", "--set=pinned.zero_copy=true"],
}
# The experiments of `gpubuf bench`, the quick ones first.
EXPERIMENTS = (
    "action",
    "dependency",
    "transfer",
    "pipeline",
    "churn",
    "pageable",
    "strided",
    "unified",
)
# Its loops. The first two run at every size before the others run at any.
LOOPS = (
    "inference",
    "training",
    "uneven",
    "temporaries",
    "skipped",
    "phases",
    "contexts",
    "sweep",
    "tiles",
    "pageable",
    "file",
    "random",
)
# 8 MiB of weights.
SMALL_NETWORK = ("--layers=32", "--width=256", "--batch=2")
# For a test that is a whole program, while other jobs take turns with it on the GPU.
SECONDS_FOR_A_PROGRAM = 100


def test_steps(machine: Machine, name: str) -> list[Step]:
    """The steps of one entry of `make check`, with the queues that tests/harness gives it.

    By default streams share 8 hardware queues, where a test's stall would hold up its other
    streams. Probes and benchmarks keep that default, which is what programs get.
    """
    queues = os.environ.get("CUDA_DEVICE_MAX_CONNECTIONS", "32")
    steps = steps_of_program(machine, name)
    for step in steps:
        step.command = ["env", f"CUDA_DEVICE_MAX_CONNECTIONS={queues}", *step.command]
    return steps


def steps_of_program(machine: Machine, name: str) -> list[Step]:
    seconds = SECONDS_FOR_A_PROGRAM
    if name.endswith(".py"):
        return [Step(name, [sys.executable, str(machine.source / name)], seconds)]
    if name.endswith(".sh"):
        return [Step(name, ["bash", str(machine.source / name)], seconds)]
    program = machine.build / name
    if criterion.is_criterion(program):
        return criterion.steps_of(name, program, machine.runner)
    lacks = ", ".join(machine.missing_libraries(name))
    return [Step(name, [str(program)], seconds, lacks=lacks)]


def read_probe(name: str, output: Output) -> list[Result]:
    answers = [json.loads(line) for line in output.stdout.splitlines()]
    if not answers:
        return [
            Result(
                name,
                FAILED,
                f"no answer, exit status {output.status}: {last_line(output)}",
            )
        ]
    summary = "; ".join(answer["answer"] for answer in answers)
    if output.status != 0:
        return [Result(name, FAILED, summary, answers)]
    if all(answer["status"] == "skipped" for answer in answers):
        return [Result(name, SKIPPED, summary, answers)]
    return [Result(name, PASSED, data=answers)]


def conformance(machine: Machine) -> Iterator[Step]:
    for name in machine.manifest["tests"]:
        if name.startswith(CONFORMANCE) and name != PROBES:
            yield from test_steps(machine, name)
    probes = str(machine.build / PROBES)
    listing = [probes, "--list"]
    names = machine.runner.run(listing, criterion.SECONDS_TO_LIST).stdout.split()
    if not names:
        yield Step(PROBES, listing, criterion.SECONDS_TO_LIST, criterion.listed_nothing)
    for name in names:
        yield Step(f"probe {name}", [probes, name], 35, read_probe, alone=True)


def tests(machine: Machine) -> Iterator[Step]:
    if SUPPORT_TEST in machine.manifest["tests"]:
        yield from test_steps(machine, SUPPORT_TEST)
    steps = [
        step
        for name in machine.manifest["tests"]
        if not name.startswith(CONFORMANCE) and name != SUPPORT_TEST
        for step in test_steps(machine, name)
    ]
    # If time runs out, every suite has had its share.
    random.Random(0).shuffle(steps)
    # A step that runs alone waits for all those before it, so such steps go first.
    yield from (step for step in steps if step.alone)
    for plugin in ("pool", "pinned", "unified", "async"):
        command = [machine.gpubuf, "check", plugin]
        yield Step(f"gpubuf check {plugin}", command, SECONDS_FOR_A_PROGRAM)
    # Whole programs are slow, so they go next.
    shared = (step for step in steps if not step.alone)
    yield from sorted(shared, key=lambda step: bool(step.tests))


def read_example(name: str, output: Output) -> list[Result]:
    """An example falls back to the CPU, and passes, when the driver is older than its runtime."""
    if output.status == 0 and "on the CPU" in output.stdout.partition("\n")[0]:
        return [Result(name, SKIPPED, f"it ran on the CPU: {last_line(output)}")]
    return by_status(name, output)


def read_table(name: str, output: Output) -> list[Result]:
    """Keeps what a benchmark printed."""
    (result,) = read_example(name, output)
    result.data = output.stdout
    return [result]


def example(machine: Machine, name: str, *arguments: str, seconds: float = 30) -> Step:
    # The stand-in runs no GPU code, so it gets a build that queues each kernel's CPU twin.
    program = (
        f"examples/{name}/{name}"
        if machine.is_hardware
        else f"tests/examples/{name}-standin"
    )
    lacks = machine.missing_libraries(program)
    if not (machine.build / program).exists():
        lacks = [f"{program}, which was not built"]
    command = [str(machine.build / program), *arguments]
    return Step(
        " ".join([name, *arguments]),
        command,
        seconds,
        read_example,
        lacks=", ".join(lacks),
    )


def launched_by(machine: Machine, step: Step, launcher: str, *arguments: str) -> Step:
    found = machine.find_program(launcher)
    step.name = f"{launcher} {step.name}"
    step.command = [found or launcher, *arguments, *step.command]
    step.lacks = step.lacks or ("" if found else launcher)
    return step


def examples(machine: Machine) -> Iterator[Step]:
    # Matrices of 12 MiB, or 768 MiB on a GPU, with room for a third of them.
    order, limit = (8192, "256MiB") if machine.is_hardware else (1024, "4MiB")
    for settings in STRATEGIES.values():
        yield example(machine, "heat", *settings)
        yield example(machine, "cg", "--size=64", *settings)
        yield example(machine, "bigmul", "--size=512", *settings)
        yield example(machine, "particles", "--steps=50", *settings)
        yield example(machine, "layers", *SMALL_NETWORK, *settings)
    yield example(machine, "heat", "--steps=40", "--set=flow=check")
    yield example(machine, "particles", "--steps=20", "--set=flow=check")
    yield example(machine, "cg", "--size=64", "--graph")
    yield example(machine, "bigmul", f"--size={order}", f"--set=device_limit={limit}")
    yield example(machine, "layers", *SMALL_NETWORK, "--set=device_limit=4MiB")
    yield example(machine, "allreduce")

    halo = launched_by(
        machine, example(machine, "halo", "--steps=40"), "mpiexec", "-n", "2"
    )
    # Rented nodes often run as root, with few cores. Other MPIs ignore these variables.
    allowed = (
        "ALLOW_RUN_AS_ROOT",
        "ALLOW_RUN_AS_ROOT_CONFIRM",
        "MCA_rmaps_base_oversubscribe",
    )
    halo.command = ["env", *(f"OMPI_{name}=1" for name in allowed), *halo.command]
    yield halo

    # Without the pool, every block is an allocation whose bounds the sanitizer knows.
    small = {
        "heat": "--steps=20",
        "cg": "--size=16",
        "bigmul": "--size=256",
        "particles": "--steps=10",
        "layers": "--width=64",
    }
    for name, size in small.items():
        step = example(machine, name, size, *STRATEGIES["pinned"], seconds=45)
        # gpubuf asks the driver questions whose answer may be an error, and handles that.
        options = ("--error-exitcode=1", "--report-api-errors=no")
        step = launched_by(machine, step, "compute-sanitizer", *options)
        step.lacks = step.lacks if machine.is_hardware else "a GPU"
        yield step


def read_bench(name: str, output: Output) -> list[Result]:
    """Keeps the reports of `gpubuf bench --json`, which follow one another."""
    (result,) = by_status(name, output)
    if result.outcome == PASSED:
        result.data, rest = [], output.stdout
        while rest or not result.data:
            report, end = json.JSONDecoder().raw_decode(rest)
            result.data.append(report)
            rest = rest[end:].lstrip()
    return [result]


def traces(machine: Machine) -> list[str]:
    return [str(path) for path in sorted(machine.kit.glob("traces/*"))]


def benchmarks(machine: Machine) -> Iterator[Step]:
    bench = [machine.gpubuf, "bench", "--json", "--only"]
    yield Step(
        "bench traces", [*bench, "traces", *traces(machine)], 70, read_bench, alone=True
    )
    for name in EXPERIMENTS:
        yield Step(f"bench {name}", [*bench, name], 40, read_bench, alone=True)
    size = "--size=16384" if machine.is_hardware else "--size=256"
    step = example(machine, "bigmul", "--benchmark", size, "--repeats=2", seconds=60)
    step.read, step.alone = read_table, True
    yield step


def loops(machine: Machine) -> Iterator[Step]:
    def bench(name: str, percent: int) -> Step:
        words = [f"--loop={name}", f"--fits={percent}"]
        command = [machine.gpubuf, "bench", "--json", *words]
        return Step(" ".join(["bench", *words]), command, 40, read_bench, alone=True)

    percents = (50, 90, 25, 75) if machine.is_hardware else (50,)
    yield from (bench(name, percent) for name in LOOPS[:2] for percent in percents)
    # On a GPU, 2 GiB of weights with room for half.
    sizes = (
        ("--set=device_limit=1GiB",)
        if machine.is_hardware
        else (*SMALL_NETWORK, "--set=device_limit=4MiB")
    )
    for learns in ("true", "false"):
        setting = f"--set=async.learn_loops={learns}"
        step = example(machine, "layers", *sizes, setting, seconds=60)
        step.read, step.alone = read_table, True
        yield step
    yield from (bench(name, percent) for percent in percents for name in LOOPS[2:])


def read_training(name: str, output: Output) -> list[Result]:
    """The script also fails for a missed speed target, which to the kit is a finding."""
    if "the losses match: yes" in output.stdout:
        return [Result(name, PASSED, data=output.stdout)]
    return by_status(name, output)


def frameworks(machine: Machine) -> Iterator[Step]:
    libraries = (
        machine.build / folder for folder in machine.manifest["library_folders"]
    )
    python = [
        "env",
        # Where the installer left no bytecode, each import of PyTorch would compile it again.
        "--unset=PYTHONDONTWRITEBYTECODE",
        f"LD_LIBRARY_PATH={machine.framework_library_path}",
        f"PYTHONPATH={machine.source / 'python'}:{':'.join(filter(None, sys.path[1:]))}",
        f"GPUBUF_LIBRARY_PATH={':'.join(map(str, libraries))}",
        sys.executable,
    ]

    def script(name: str, module: str, seconds: float, *arguments: str) -> Step:
        lacks = "" if machine.has_module(module) else f"the module {module}"
        command = [*python, str(machine.source / "tests/bench" / name), *arguments]
        step = Step(name, command, seconds, read_table, alone=True)
        step.lacks = lacks if machine.is_hardware else "a GPU"
        return step

    # On a new machine, imports come from a cold disk and CuPy compiles each kernel.
    compare = [*python, str(machine.source / "tests/frameworks/compare.py"), "."]
    compared = Step("tests/frameworks", compare, 400, alone=True)
    if not machine.is_hardware:
        compared.lacks = "a GPU"
    elif not any(map(machine.has_module, ("torch", "cupy"))):
        compared.lacks = "the module torch or cupy"
    elif not machine.has_module("pytest"):
        compared.lacks = "the module pytest"
    yield compared
    yield script("cupy_arrays.py", "cupy", 60)
    training = script("transformer.py", "torch", 100, "--repeats=1", "--steps=30")
    training.read = read_training
    yield training
    offload = script("offload.py", "accelerate", 120)
    if not (offload.lacks or machine.has_module("transformers")):
        offload.lacks = "the module transformers"
    yield offload
    peer = script(
        "pytorch.py", "torch", 120, machine.gpubuf, "--json", *traces(machine)
    )
    peer.read = read_bench
    yield peer


@dataclass(frozen=True)
class Part:
    name: str
    summary: str
    share: int  # of the time; what a part leaves goes to those after it
    steps: Callable[[Machine], Iterator[Step]]


# The most valuable first: a wrong belief about the driver explains the failures that follow it.
PARTS = (
    Part("conformance", "whether the driver answers as gpubuf assumes", 3, conformance),
    Part("tests", "the test suite and `gpubuf check`", 5, tests),
    Part("examples", "each example, also under compute-sanitizer and MPI", 2, examples),
    Part("benchmarks", "`gpubuf bench` and `bigmul --benchmark`", 5, benchmarks),
    Part("loops", "loops larger than the GPU, beside LRU and the bound", 4, loops),
    Part("frameworks", "CuPy and PyTorch, beside their own allocators", 8, frameworks),
)

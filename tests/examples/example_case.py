"""Runs an example as a user would, on each strategy that this build and driver have."""

import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

sys.path.append(f"{os.environ['abs_top_srcdir']}/tests/support")

from opencl import DISCRETE, opencl_or_skip

BUILD = Path(os.environ["abs_top_builddir"])
HAS_GPU = os.environ["HAVE_CUDA"] == "yes"
ON_STANDIN = HAS_GPU and os.environ["GPU"] == "standin"
# A rehearsal is on the stand-in too, which runs no GPU code.
RUNS_CPU_TWINS = HAS_GPU and os.environ["GPU"] != "real"

HOST = ("gpubuf.strategy=host",)
POOL = ("gpubuf.strategy=pool",)
MIRRORED = (POOL, ("gpubuf.strategy=pinned",))
SHARED = (
    ("gpubuf.strategy=unified",),
    ("gpubuf.strategy=pinned", "pinned.zero_copy=true"),
)
OPENCL = ("pool.upstream=opencl",)
CPU_STACKS = (HOST, ("pool.upstream=host",))
GPU_STACKS = MIRRORED + SHARED if HAS_GPU else ()
CHECK = ("gpubuf.flow=check",)

needs_gpu = unittest.skipUnless(HAS_GPU, "needs the CUDA strategies")
needs_standin = unittest.skipUnless(ON_STANDIN, "needs the stand-in driver")


def numbers_after(words, output):
    line = output[output.index(words) + len(words) :].splitlines()[0]
    return [int(number) for number in re.findall(r"\d+", line)]


class ExampleCase(unittest.TestCase):
    name = None
    launcher = ()

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def start(self, *arguments, stack=HOST, shipped=False, env=None):
        program = BUILD / "examples" / self.name / self.name
        if RUNS_CPU_TWINS and not shipped:
            program = BUILD / "tests/examples" / f"{self.name}-standin"
            env = {"GPU": "standin", **(env or {})}  # it launches through the controls
        command = [
            *self.launcher,
            program,
            *arguments,
            *(f"--set={item}" for item in stack),
        ]
        return subprocess.run(
            [str(word) for word in command],
            cwd=self.folder,
            env={**os.environ, **(env or {})},
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )

    def passes(self, *arguments, **choices):
        run = self.start(*arguments, **choices)
        self.assertEqual(run.returncode, 0, run.stdout + run.stderr)
        self.assertIn("check passed", run.stdout)
        self.assertNotIn("gpubuf", run.stderr)
        return run.stdout

    def fails(self, cause, *arguments, status=1, **choices):
        run = self.start(*arguments, **choices)
        self.assertEqual(run.returncode, status, run.stdout + run.stderr)
        self.assertIn(cause, run.stderr)

    def passes_everywhere(self, *arguments):
        for stack in CPU_STACKS + GPU_STACKS:
            for flow in ((), CHECK):
                with self.subTest(stack=stack, flow=flow):
                    output = self.passes(*arguments, stack=stack + flow)
                    self.assertIn(
                        "on the CPU" if stack in CPU_STACKS else "on the GPU", output
                    )

    def passes_on_opencl(self, *arguments, settings=(), discrete=False):
        opencl_or_skip(discrete)
        output = self.passes(
            *arguments,
            stack=OPENCL + settings,
            shipped=True,
            env=DISCRETE if discrete else None,
        )
        self.assertIn("on the OpenCL device", output)
        return output

    def notices_spoilt_kernels(self, *arguments):
        self.fails("check FAILED", *arguments, stack=POOL, env={"SPOIL_KERNELS": "1"})

    def write(self, name, content):
        (self.folder / name).write_bytes(content)
        return name

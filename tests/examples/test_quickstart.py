"""What tools/quickstart runs, in a tree that is built already and needs no packages."""

import os
import shutil
import subprocess
import unittest
from pathlib import Path

from example_case import BUILD, ExampleCase, numbers_after, opencl_or_skip

SOURCE = Path(os.environ["abs_top_srcdir"])
NO_GPU = {"GPUBUF_STANDIN_DEVICES": "0", "CUDA_VISIBLE_DEVICES": ""}


class Quickstart(ExampleCase):
    def quickstart(self, **environment):
        for name in ("tools", "build"):
            (self.folder / name).mkdir()
        shutil.copy(SOURCE / "tools/quickstart", self.folder / "tools")
        self.write("tools/install-packages", b'#!/bin/sh\n[ "$1" != opencl ]\n')
        (self.folder / "tools/install-packages").chmod(0o755)
        self.write(
            "build/Makefile",
            b"# HAVE_PNG=1 HAVE_OPENCL=1 HAVE_CUDA=1 HAVE_DLPACK=1\nall:\n",
        )
        (self.folder / "examples").symlink_to(SOURCE / "examples")
        for name in ("tools", "examples"):
            (self.folder / "build" / name).symlink_to(BUILD / name)
        run = subprocess.run(
            [self.folder / "tools/quickstart"],
            env={**os.environ, "MAKEFLAGS": "", **NO_GPU, **environment},
            capture_output=True,
            text=True,
            check=False,
        )
        self.assertEqual(run.returncode, 0, run.stdout + run.stderr)
        self.assertIn("check passed", run.stdout)
        return run

    def test_with_no_gpu_bytes_move_on_opencl(self):
        opencl_or_skip()
        output = self.quickstart().stdout
        self.assertIn("on the OpenCL device", output)
        self.assertNotIn(0, numbers_after("by gpubuf", output))

    def test_if_opencl_cannot_start_the_cpu_does_the_work(self):
        run = self.quickstart(OCL_ICD_VENDORS=str(self.folder))
        self.assertIn("steps, on the CPU", run.stdout)
        self.assertIn("OpenCL cannot start", run.stderr)


if __name__ == "__main__":
    unittest.main()

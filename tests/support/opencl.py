"""Whether OpenCL can run here, for the tests in Python. See also opencl.h."""

import functools
import os
import subprocess
import unittest
from pathlib import Path

BUILD = Path(os.environ["abs_top_builddir"])
LAYER = BUILD / "tests/support/plugins/.libs/discrete-layer.so"
# The environment that makes the driver as strict as a discrete GPU.
DISCRETE = {"OPENCL_LAYERS": str(LAYER)}


@functools.cache
def _obstacle(discrete):
    run = subprocess.run(
        [BUILD / "tools/gpubuf/gpubuf", "info"]
        + ["--set=strategy=opencl", "--set=fallback=none"],
        env={**os.environ, **(DISCRETE if discrete else {})},
        capture_output=True,
        text=True,
        check=False,
    )
    if run.returncode != 0:
        return f"gpubuf info exits with {run.returncode}: {run.stderr}"
    if discrete and "Discrete" not in run.stdout:
        return "libOpenCL.so.1 does not load layers"
    return None


def opencl_or_skip(discrete=False):
    """With REQUIRE_OPENCL=1 in the environment, it fails instead of skipping."""
    if obstacle := _obstacle(discrete):
        required = os.environ.get("REQUIRE_OPENCL", "0") not in ("", "0")
        raise (AssertionError if required else unittest.SkipTest)(obstacle)

"""Runs the gpubuf command of the build tree, for the tests beside this file."""

from __future__ import annotations

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

SOURCE = Path(os.environ["abs_top_srcdir"])
BUILD = Path(os.environ["abs_top_builddir"])
HAS_CUDA = os.environ["HAVE_CUDA"] == "yes"
ON_STANDIN = HAS_CUDA and os.environ["GPU"] == "standin"


class CommandTest(unittest.TestCase):
    """Each test has an empty working directory, `self.folder`."""

    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def gpubuf(
        self, *words: object, status: int = 0, **environment: object
    ) -> subprocess.CompletedProcess[str]:
        """Runs the command, which must exit with `status`."""
        result = subprocess.run(
            [BUILD / "tools/gpubuf/gpubuf", *map(str, words)],
            cwd=self.folder,
            env={
                **os.environ,
                **{name: str(value) for name, value in environment.items()},
            },
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        self.assertEqual(
            result.returncode, status, f"{words}\n{result.stdout}{result.stderr}"
        )
        return result

"""The machine that the kit runs on: its driver, and which optional software it has."""

from __future__ import annotations

import importlib.util
import json
import os
import shutil
import sys
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from steps import Runner, last_line

SECONDS_TO_START_THE_DRIVER = 60
SECONDS_TO_LOAD_A_LIBRARY = 30
# Every job has a driver context, of about half a GiB.
MOST_JOBS = 8
STANDIN_NAME = "gpubuf stand-in"


class NoDriverError(Exception):
    """There is nothing to test."""


def toolkit_folders() -> list[Path]:
    named = (os.environ.get(name) for name in ("CUDA_HOME", "CUDA_PATH"))
    roots = [Path(root) for root in named if root]
    if nvcc := shutil.which("nvcc"):
        roots.append(Path(nvcc).resolve().parents[1])
    return [root for root in (*roots, Path("/usr/local/cuda")) if root.is_dir()]


def library_folders() -> list[Path]:
    """Where NVIDIA's libraries may be, besides the loader's own folders: a toolkit, or pip's."""
    folders = [root / "lib64" for root in toolkit_folders()]
    for packages in filter(None, sys.path):
        folders += sorted(Path(packages).glob("nvidia/*/lib"))
    return [folder for folder in folders if folder.is_dir()]


def joined(*search_paths: str | Path) -> str:
    return os.pathsep.join(str(path) for path in search_paths if path)


class Machine:
    def __init__(self, kit: Path) -> None:
        self.kit, self.source, self.build = kit, kit / "source", kit / "build"
        self.manifest: dict[str, Any] = json.loads((kit / "manifest.json").read_text())
        self.gpubuf = str(self.build / "tools/gpubuf/gpubuf")
        jobs = min(len(os.sched_getaffinity(0)), MOST_JOBS)
        self.runner = Runner(self.test_environment(), jobs)
        # PyTorch and CuPy find their own libraries, which a toolkit's must not replace.
        self.framework_library_path = os.environ.get("LD_LIBRARY_PATH", "")
        self.add_library_folders(library_folders())
        self.add_library_folders(
            folder
            for folder in sorted(kit.glob("spare/*"))
            if not self.can_load(folder.name)
        )
        self.info = self.describe_gpu()
        self.runner.environment["GPU"] = (
            "real" if self.is_hardware else os.environ.get("GPU") or "standin"
        )

    def test_environment(self) -> dict[str, str]:
        """What tests/harness gives a test, without the user's own gpubuf settings."""
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GPUBUF_") or name.startswith("GPUBUF_STANDIN_")
        }
        return inherited | {
            "abs_top_srcdir": str(self.source),
            "abs_top_builddir": str(self.build),
            "GPUBUF_CONFIG": str(self.source / "tests/harness/empty.ini"),
            "HAVE_CUDA": "yes",
            "SANITIZER": "",
            "SANITIZER_FLAGS": "",
            "PYTHON": sys.executable,
            "PYTHONDONTWRITEBYTECODE": "1",
            "PATH": joined(
                os.environ.get("PATH", ""), *(f / "bin" for f in toolkit_folders())
            ),
        }

    def add_library_folders(self, folders: Iterable[Path]) -> None:
        environment = self.runner.environment
        environment["LD_LIBRARY_PATH"] = joined(
            environment.get("LD_LIBRARY_PATH", ""), *folders
        )

    def describe_gpu(self) -> dict[str, Any]:
        command = [self.gpubuf, "info", "--json", "--set", "fallback=none"]
        output = self.runner.run(command, SECONDS_TO_START_THE_DRIVER)
        if output.status is None:
            raise NoDriverError("the driver hangs when it is started")
        info: dict[str, Any] = json.loads(output.stdout or "{}")
        if not info.get("has_device"):
            raise NoDriverError(info.get("error") or last_line(output))
        return info

    @cached_property
    def gpu_names(self) -> list[str]:
        return [device["name"] for device in self.info["devices"]]

    @cached_property
    def is_hardware(self) -> bool:
        return not any(name.startswith(STANDIN_NAME) for name in self.gpu_names)

    def can_load(self, library: str) -> bool:
        command = [sys.executable, "-c", f"import ctypes; ctypes.CDLL({library!r})"]
        return self.runner.run(command, SECONDS_TO_LOAD_A_LIBRARY).status == 0

    def missing_libraries(self, program: str) -> list[str]:
        """Those that the program needs, the kit leaves out, and this machine lacks."""
        needed = self.manifest["libraries_left_out"].get(program, [])
        return [library for library in needed if library not in self.optional_libraries]

    @cached_property
    def optional_libraries(self) -> set[str]:
        needed = set().union(*self.manifest["libraries_left_out"].values())
        return set(filter(self.can_load, needed))

    def find_program(self, name: str) -> str | None:
        return shutil.which(name, path=self.runner.environment["PATH"])

    @staticmethod
    def has_module(name: str) -> bool:
        return importlib.util.find_spec(name) is not None

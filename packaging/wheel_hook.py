"""Builds the C part of the wheel: a whole `make install`, which becomes gpubuf/_prefix.

It builds in a copy of the source, so the checkout stays as it was, and may have been configured in
place or have spaces in its path. CC, CFLAGS and the rest reach configure through the environment.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.builders.sdist import SdistBuilder

# What runs before configure can name anything that is missing, with Debian's package for each.
PROGRAMS = {
    "autoreconf": "autoconf",
    "automake": "automake",
    "libtoolize": "libtool",
    "make": "make",
    "pkg-config": "pkg-config",
    os.environ.get("CC") or "gcc": "gcc",
    os.environ.get("CXX") or "g++": "g++",
}


def check_programs() -> None:
    missing = {
        program: package
        for program, package in PROGRAMS.items()
        if not shutil.which(program.split()[0])
    }
    if missing:
        sys.exit(
            f"gpubuf cannot be built without {', '.join(missing)}. On Debian or Ubuntu:\n"
            f"    apt-get install {' '.join(missing.values())}"
        )


def cuda_options(work: Path) -> list[str]:
    """The headers of the build requirements. Without them, configure looks for a toolkit."""
    for folder in sys.path:
        headers = Path(folder, "nvidia/cu13/include")
        if (headers / "cuda.h").exists():
            (work / "cuda").mkdir()
            (work / "cuda/include").symlink_to(headers.resolve())
            return [f"--with-cuda={work / 'cuda'}"]
    return []


def run(folder: Path, *command: str) -> None:
    # Libtool starts faster under sh than under bash.
    environment = {
        "CONFIG_SHELL": "/bin/sh",
        "CFLAGS": "-O2",
        "CXXFLAGS": "-O2",
        **os.environ,
    }
    environment.pop("DESTDIR", None)
    if subprocess.run(command, cwd=folder, env=environment, check=False).returncode:
        sys.exit(f"gpubuf cannot be built: {command[0]} failed, for the reason above")


def install(root: str, work: Path) -> Path:
    source, prefix = work / "source", work / "prefix"
    for file in SdistBuilder(root).recurse_included_files():
        (source / file.relative_path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file.path, source / file.relative_path)
    run(source, "autoreconf", "--install")
    places = [f"--prefix={prefix}", f"--libdir={prefix}/lib", "--sysconfdir=/etc"]
    options = ["--quiet", "--disable-dependency-tracking", "--with-dlpack"]
    run(source, "./configure", *options, *places, *cuda_options(work))
    make = ["make", "-s", f"-j{len(os.sched_getaffinity(0))}", "LIBTOOLFLAGS=--quiet"]
    # Plain `install` would build the examples too.
    run(source, *make, "install-exec", "install-data")
    return prefix


def replace_links(libraries: Path) -> None:
    """A wheel holds no links, and two copies of a library would be two libraries."""
    for link in libraries.glob("lib*.so"):
        (loaded,) = (
            each for each in libraries.glob(f"{link.name}.*") if each.is_symlink()
        )
        loaded.resolve().replace(loaded)
        link.unlink()
        # The linker reads this as it would the link.
        link.write_text(f"INPUT({loaded.name})\n")


class Hook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        check_programs()
        self.work = tempfile.TemporaryDirectory(prefix="gpubuf-")
        prefix = install(self.root, Path(self.work.name))
        replace_links(prefix / "lib")
        if version == "editable":  # The package stays in the checkout.
            place = Path(self.root, "python/gpubuf/_prefix")
            shutil.rmtree(place, ignore_errors=True)
            shutil.copytree(prefix, place)
        else:
            build_data["force_include"][str(prefix)] = "gpubuf/_prefix"
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")

    def finalize(self, version: str, build_data: dict[str, Any], path: str) -> None:
        self.work.cleanup()

#!/usr/bin/env python3
"""Downloads the peers into a folder, and builds the libraries through which they are timed.

Usage: install.py FOLDER NAME...   only downloads; NAME is torch, rmm or starpu
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
WHEELS = {
    "torch": ["torch==2.11.0", "nvidia-cuda-runtime==13.0.*"],
    "rmm": ["librmm-cu12==25.2.0"],
}


def unpack_starpu(folder: Path) -> None:
    """Debian's packages, and whatever they need that the system lacks. It takes no root."""
    plan = subprocess.check_output(
        [
            "apt-get",
            "install",
            "--simulate",
            "--no-install-recommends",
            "libstarpu-dev",
        ],
        text=True,
    )
    names = {"libstarpu-dev", *re.findall(r"^Inst (\S+)", plan, re.MULTILINE)}
    subprocess.run(["apt-get", "-qq", "download", *names], cwd=folder, check=True)
    for package in folder.glob("*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, folder], check=True)


def download(peers: Path, name: str) -> Path:
    folder = peers / name
    done = folder / "downloaded"
    if not done.exists():
        print(f"downloading {name} into {folder}", file=sys.stderr)
        folder.mkdir(parents=True, exist_ok=True)
        if name == "starpu":
            unpack_starpu(folder)
        else:
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade"]
            pip += ["--no-deps", "--no-compile", "--target", str(folder)]
            subprocess.run(pip + WHEELS[name], stdout=sys.stderr, check=True)
        done.touch()
    return folder


def links(folder: Path, *names: str) -> list[str]:
    # An RPATH, unlike a RUNPATH, also finds what those libraries need.
    path = [f"-L{folder}", f"-Wl,--disable-new-dtags,-rpath,{folder}"]
    return path + [f"-l{name}" for name in names]


def compile_library(peers: Path, source: str, flags: list[str]) -> Path:
    library = (peers / source).with_suffix(".so")
    if (
        not library.exists()
        or library.stat().st_mtime < (HERE / source).stat().st_mtime
    ):
        print(f"compiling {source}", file=sys.stderr)
        is_c = source.endswith(".c")
        command = [os.environ.get("CC", "cc") if is_c else os.environ.get("CXX", "c++")]
        command += ["-O2", "-DNDEBUG", "-shared", "-fPIC", str(HERE / source)]
        command += [f"-I{ROOT}", f"-I{ROOT / 'core/include'}", *flags]
        subprocess.run([*command, "-o", str(library)], check=True)
    return library


def build(peers: Path, cuda_flags: list[str]) -> dict[str, Path]:
    """The libraries, by the names of their sources. The flags find the CUDA Toolkit."""
    torch = download(peers, "torch") / "torch"
    rmm = download(peers, "rmm") / "librmm/include"
    starpu = download(peers, "starpu") / "usr"
    (starpu_headers,) = starpu.glob("include/starpu/*")  # named for its release
    architecture = sysconfig.get_config_var("MULTIARCH")
    flags = {
        "free_runtime.c": [],
        "pytorch.cpp": [
            "-std=c++20",
            f"-isystem{torch / 'include'}",
            *links(torch / "lib", "c10_cuda", "c10"),
        ],
        "rmm.cpp": [
            "-std=c++17",
            *(f"-isystem{rmm / each}" for each in ("", "rapids", "rapids/libcudacxx")),
            "-lcudart",
        ],
        "starpu.c": [
            *(f"-isystem{starpu / 'include' / each}" for each in ("", architecture)),
            f"-isystem{starpu_headers}",
            *links(starpu / "lib" / architecture, f"starpu-{starpu_headers.name}"),
        ],
    }
    return {
        Path(source).stem: compile_library(peers, source, each + cuda_flags)
        for source, each in flags.items()
    }


if __name__ == "__main__":
    for peer in sys.argv[2:]:
        download(Path(sys.argv[1]).resolve(), peer)

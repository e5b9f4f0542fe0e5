#!/usr/bin/env python3
"""Replays traces on gpubuf and on the installed PyTorch's allocator, side by side.

Usage: tests/bench/pytorch.py GPUBUF [--json] [TRACE]...

It runs `GPUBUF bench --only traces` twice: beside the stock allocator, then beside expandable
segments. With no PyTorch, GPU, CUDA Toolkit or C++ compiler it says so, and exits with 77.
"""

from __future__ import annotations

import importlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import ModuleType

SKIPPED = 77
SOURCE = Path(__file__).resolve().parent / "peers/pytorch.cpp"
ROOT = SOURCE.parents[3]
SETTING = "PYTORCH_CUDA_ALLOC_CONF"
COMPILER = os.environ.get("CXX", "c++")


def build_peer(torch: ModuleType, toolkit: Path, library: Path) -> None:
    own = Path(torch.__path__[0])
    command = [COMPILER, "-std=c++20", "-O2", "-shared", "-fPIC"]
    command += [f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"]
    command += [f"-I{folder}" for folder in (ROOT, ROOT / "core/include")]
    command += [f"-isystem{folder / 'include'}" for folder in (own, toolkit)]
    command += [
        str(SOURCE),
        "-o",
        str(library),
        f"-L{own / 'lib'}",
        f"-Wl,-rpath,{own / 'lib'}",
    ]
    # The CUDA runtime comes with libc10_cuda, so that there is only PyTorch's own.
    subprocess.run([*command, "-lc10_cuda", "-lc10"], check=True)


def main(arguments: list[str]) -> int:
    if not arguments or arguments[0].startswith("-"):
        print(__doc__)
        return 0 if arguments in (["--help"], ["-h"]) else 2
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        print("pytorch.py: PyTorch is not installed", file=sys.stderr)
        return SKIPPED
    if not torch.cuda.is_available():
        print("pytorch.py: PyTorch sees no GPU", file=sys.stderr)
        return SKIPPED
    toolkit = importlib.import_module("torch.utils.cpp_extension").CUDA_HOME
    if not toolkit or not shutil.which(COMPILER):
        print(
            f"pytorch.py: needs {COMPILER} and a toolkit in CUDA_HOME", file=sys.stderr
        )
        return SKIPPED
    stock = {
        k: v for k, v in os.environ.items() if k not in (SETTING, "PYTORCH_ALLOC_CONF")
    }
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "pytorch.so")
        build_peer(torch, Path(toolkit), library)
        command = [arguments[0], "bench", "--only", "traces", "--peer", str(library)]
        for environment in (stock, {**stock, SETTING: "expandable_segments:True"}):
            status = subprocess.call(command + arguments[1:], env=environment)
            if status:
                return status
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

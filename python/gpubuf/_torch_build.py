"""Compiling interop/torch against the installed PyTorch, once, and loading it."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import hashlib
import importlib.util
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ._library import library

OLDEST_TORCH = (2, 8)
FIRST_TORCH_IN_CXX20 = (2, 12)


class BuildError(Exception):
    """Why there is no compiled allocator, and what would mend that."""


class _SymbolInfo(ctypes.Structure):
    """Dl_info."""

    _fields_ = (("file", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3))


def _file_of(function: Any) -> Path:
    """The loaded library that defines a function."""
    info = _SymbolInfo()
    ctypes.CDLL("libdl.so.2").dladdr(function, ctypes.byref(info))
    return Path(os.fsdecode(info.file)).resolve()


def _our_folders(hooks: Path) -> list[Path]:
    """The folder that holds interop/torch, then those of the public headers."""
    for prefix in list(hooks.parents)[1:3]:  # of lib, or of lib/x86_64-linux-gnu
        if (prefix / "share/gpubuf/torch").is_dir():
            return [prefix / "share/gpubuf/torch", prefix / "include"]
    for top in (Path(__file__).resolve().parents[2], *list(hooks.parents)[2:4]):
        if (top / "interop/torch/allocator.cpp").is_file():
            return [top, top / "core/include", top / "interop/hooks/include"]
    raise BuildError(f"share/gpubuf/torch is not installed beside {hooks}")


def _package_folders(name: str) -> list[Path]:
    spec = importlib.util.find_spec(name)
    return list(map(Path, spec and spec.submodule_search_locations or []))


def _cuda_folders(cuda_major: str) -> list[Path]:
    """Headers that came with PyTorch, then a toolkit's. The first lack crt/, which Triton has."""
    folders = [
        package / part / "include"
        for package in _package_folders("nvidia")
        for part in (f"cu{cuda_major}", "cuda_runtime", "cuda_nvcc")
    ]
    nvcc = shutil.which("nvcc")
    toolkits = [
        os.environ.get("CUDA_HOME"),
        os.environ.get("CUDA_PATH"),
        nvcc and Path(nvcc).resolve().parents[1],
        Path(sys.prefix, "targets", f"{platform.machine()}-linux"),  # conda's
        "/usr/local/cuda",
    ]
    folders += [Path(each, "include") for each in toolkits if each]
    folders += [each / "backends/nvidia/include" for each in _package_folders("triton")]
    return [each for each in folders if each.is_dir()]


def compiler() -> list[str]:
    chosen = shlex.split(os.environ.get("CXX", ""))
    for command in [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    missing = f"$CXX, {chosen[0]}, is not there" if chosen else "there is none"
    raise BuildError(f"it needs a C++ compiler, and {missing}")


def _cache() -> Path:
    """Where PyTorch keeps its own extensions."""
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    chosen = os.environ.get("TORCH_EXTENSIONS_DIR")
    return Path(chosen or Path(caches, "torch_extensions"), "gpubuf").absolute()


def flags_for(torch: Any) -> list[str]:
    """What any C++ file needs, to be compiled and linked with this PyTorch's c10."""
    version = tuple(map(int, re.findall(r"\d+", torch.__version__)[:2]))
    if version < OLDEST_TORCH:
        raise BuildError("it needs PyTorch {}.{} or later".format(*OLDEST_TORCH))
    root = Path(torch.__file__).parent
    headers = [root / "include", root / "include/torch/csrc/api/include"]
    headers += _cuda_folders(torch.version.cuda.partition(".")[0])
    return [
        "-std=c++20" if version >= FIRST_TORCH_IN_CXX20 else "-std=c++17",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *("-O2", "-DNDEBUG", "-pthread", "-fPIC", "-fno-plt", "-fvisibility=hidden"),
        # Naming /usr/include would break the C++ library's own #include_next.
        *(f"-isystem{each}" for each in headers if each != Path("/usr/include")),
        *("-shared", f"-L{root / 'lib'}", "-lc10_cuda", "-lc10"),
    ]


def _compile(arguments: list[str], target: Path) -> None:
    """The target appears whole or not at all."""
    unfinished = target.with_suffix(f".{os.getpid()}.{platform.node()}.part")
    command = [*compiler(), *arguments, "-o", str(unfinished)]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", check=False
        )
        if done.returncode == 0:
            unfinished.replace(target)
            return
    finally:
        unfinished.unlink(missing_ok=True)
    log = target.with_suffix(".log")
    log.write_text(f"{shlex.join(command)}\n{done.stdout}{done.stderr}")
    errors = [line for line in done.stderr.splitlines() if "error" in line]
    first = errors[0].strip() if errors else f"status {done.returncode}"
    raise BuildError(f"{command[0]} failed with {first} (all of it is in {log})")


@contextlib.contextmanager
def _turn_to_compile(folder: Path) -> Iterator[None]:
    """A job's ranks start together, and one compiles for all. Without locks, each would."""
    with open(folder / "lock", "w") as lock:
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _load_from(target: Path, arguments: list[str]) -> ctypes.CDLL:
    # A file that is there but cannot be loaded is compiled again.
    with contextlib.suppress(OSError):
        return ctypes.CDLL(str(target))
    with _turn_to_compile(target.parent):
        with contextlib.suppress(OSError):
            return ctypes.CDLL(str(target))
        _compile(arguments, target)
    return ctypes.CDLL(str(target))


def _is_usable(target: Path) -> bool:
    with contextlib.suppress(OSError):
        target.parent.mkdir(parents=True, exist_ok=True)
    return os.path.exists(target) or os.access(target.parent, os.W_OK)


def load_allocator(torch: Any) -> ctypes.CDLL:
    """The allocator for this PyTorch, from the cache or else the compiler."""
    libraries = [
        _file_of(library("hooks").gpubuf_hooks_runtime),
        _file_of(library("core").gpubuf_last_error),
        _file_of(ctypes.CDLL("libcuda.so.1").cuInit),
    ]
    folders = _our_folders(libraries[0])
    files = sorted((folders[0] / "interop/torch").glob("*.[ch]pp"))
    arguments = [str(each) for each in files if each.suffix == ".cpp"]
    arguments += [f"-I{each}" for each in folders]
    arguments += [*flags_for(torch), *map(str, libraries)]

    # No path is part of the name, so a cache can be copied to a machine that has no compiler.
    torch_build = torch.__version__, torch.version.git_version, torch.version.cuda
    identity = (*torch_build, torch.compiled_with_cxx11_abi(), platform.machine())
    digest = hashlib.sha256(repr(identity).encode())
    for each in files:
        digest.update(each.read_bytes())
    name = f"allocator-{torch.__version__}-{digest.hexdigest()[:16]}.so"
    try:
        if _is_usable(_cache() / name):
            return _load_from(_cache() / name, arguments)
        with tempfile.TemporaryDirectory(prefix="gpubuf-") as folder:
            return _load_from(Path(folder, name), arguments)
    except OSError as error:
        raise BuildError(str(error)) from error

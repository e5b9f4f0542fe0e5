"""Makes gpu-kit/ from a finished build: `make gpu-kit` runs it in the build folder.

gpu-kit/run            the command
gpu-kit/manifest.json  the tests, and what each program needs that the kit leaves out
gpu-kit/build/         programs and libraries, where they are in the build folder
gpu-kit/source/        scripts and data, where they are in the source
gpu-kit/traces/        what the benchmarks replay
gpu-kit/lib/           the system libraries that the programs need
gpu-kit/spare/NAME/    one that is used only if the other machine has none
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

MOST_MIB = 48
GLIBC = re.compile(r"(lib(c|m|dl|rt|pthread|resolv|util|mvec)|ld-linux.*)\.so")
# Too large to carry, or tied to the other machine's driver or network.
LEFT_OUT = re.compile(
    r"lib(cuda|cublas|cublasLt|cusparse|nccl|mpi\w*|openblas|OpenCL)\.so"
)
# Python's extensions share the process, and may need newer ones than ours.
SPARE = re.compile(r"lib(stdc\+\+|gcc_s)\.so")
# These have the names of the driver's libraries, so no search path may lead to them.
IMITATIONS = ("tests/standin/", "tests/tools/nvml/")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def needed_by(binary: Path) -> list[str]:
    return output_of("patchelf", "--print-needed", binary).split()


def locations(binary: Path) -> dict[str, Path]:
    """Where the loader finds each library that the binary needs, directly or not."""
    found = re.findall(r"(\S+) => (/.*) \(0x", output_of("ldd", binary))
    return {name: Path(path) for name, path in found}


def files_of(target: Path) -> Iterator[tuple[Path, Path]]:
    """The files of one target of the Makefile, each with its place in the kit's build/."""
    hidden = target.parent / ".libs"
    if target.suffix == ".la":
        yield from ((file, file) for file in hidden.glob(f"{target.stem}.so*"))
    elif (hidden / target.name).exists():
        yield hidden / target.name, target  # The target itself is libtool's script.
    else:
        yield target, target


def copy(original: Path, to: Path, *, follow_symlinks: bool = False) -> None:
    to.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(original, to, follow_symlinks=follow_symlinks)


class Packer:
    def __init__(self, kit: Path) -> None:
        self.kit = kit
        self.binaries: list[Path] = []  # those in the kit that must find others there
        self.own_libraries: dict[str, Path] = {}  # by name: the folder, within build/
        self.left_out: dict[str, list[str]] = {}

    def add_binary(self, original: Path, place: Path) -> None:
        copy(original, self.kit / "build" / place)
        if place.name.startswith("lib") and not str(place).startswith(IMITATIONS):
            self.own_libraries[place.name] = place.parent
        if original.is_symlink():
            return
        self.binaries.append(self.kit / "build" / place)
        left_out = [name for name in needed_by(original) if LEFT_OUT.match(name)]
        if left_out:
            self.left_out[str(place)] = left_out
        self.add_libraries_of(original, locations(original))

    def add_libraries_of(self, binary: Path, found: dict[str, Path]) -> None:
        for name in needed_by(binary):
            if (
                GLIBC.match(name)
                or LEFT_OUT.match(name)
                or name.startswith("libgpubuf")
            ):
                continue
            to = self.kit / (f"spare/{name}" if SPARE.match(name) else "lib") / name
            if not to.exists():
                copy(found[name], to, follow_symlinks=True)
                if not all(map(GLIBC.match, needed_by(to))):
                    self.binaries.append(to)
                self.add_libraries_of(to, found)

    def make_movable(self) -> None:
        """Gives each binary a search path relative to itself, in place of the build folder's."""
        own = sorted(
            {self.kit / "build" / folder for folder in self.own_libraries.values()}
        )
        for binary in self.binaries:
            folders = [
                os.path.relpath(each, binary.parent)
                for each in (*own, self.kit / "lib")
            ]
            binary.chmod(0o755)
            output_of("strip", "--strip-debug", binary)
            output_of(
                "patchelf",
                "--set-rpath",
                ":".join(f"$ORIGIN/{f}" for f in folders),
                binary,
            )


def pack(options: argparse.Namespace, kit: Path) -> None:
    packer = Packer(kit)
    replaced = dict(pair.split("=") for pair in options.replace)
    for target in sorted(set(options.built)):
        for original, place in files_of(Path(replaced.get(target, target))):
            packer.add_binary(original, Path(target) if target in replaced else place)
    packer.make_movable()
    for file in options.sources:
        path = Path(
            os.path.relpath(file, options.source)
            if file.startswith(("/", ".."))
            else file
        )
        if (options.source / path).is_file() and path.parts[0] != "..":
            copy(options.source / path, kit / "source" / path, follow_symlinks=True)
    for trace in options.traces:
        copy(trace, kit / "traces" / trace.name, follow_symlinks=True)
    copy(options.source / "tests/kit/run", kit / "run")
    (kit / "run").chmod(0o755)
    manifest = {
        "tests": options.tests,
        "libraries_left_out": packer.left_out,
        "library_folders": sorted(
            {str(folder) for folder in packer.own_libraries.values()}
        ),
        "assertions": options.assertions,
    }
    (kit / "manifest.json").write_text(json.dumps(manifest, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--source", type=Path, required=True, help="the top of the source"
    )
    parser.add_argument("--assertions", action="store_true", help="the build has them")
    parser.add_argument(
        "--built", nargs="+", help="programs, libraries and links to carry"
    )
    parser.add_argument(
        "--replace", nargs="*", default=[], help="TARGET=FILE to carry instead"
    )
    parser.add_argument("--sources", nargs="+", help="source files to carry")
    parser.add_argument(
        "--traces", nargs="+", type=Path, help="allocation logs to replay"
    )
    parser.add_argument("--tests", nargs="+", help="the tests to run")
    options = parser.parse_args()
    if not shutil.which("patchelf"):
        sys.exit("gpu-kit: patchelf is missing (Debian: patchelf)")
    kit = Path("gpu-kit").resolve()
    shutil.rmtree(kit, ignore_errors=True)
    pack(options, kit)
    mib = sum(file.lstat().st_size for file in kit.rglob("*")) / 2**20
    if mib > MOST_MIB:
        sys.exit(f"gpu-kit: it has grown to {mib:.1f} MiB, and may have {MOST_MIB}")
    print(
        f"gpu-kit/ has {mib:.1f} MiB. Copy it to a machine with a GPU, and run: gpu-kit/run OUT_DIR"
    )


if __name__ == "__main__":
    main()

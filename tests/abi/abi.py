"""Checks that libraries keep the ABI of a baseline, or writes that baseline.

Usage: abi.py check|write BASELINE_FOLDER INCLUDE_FOLDER[:INCLUDE_FOLDER...] LIBRARY...

New functions and constants pass, as do new members at the end of a GROWABLE structure.
"""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import sys
import tempfile
import xml.etree.ElementTree as ET
from pathlib import Path

import corpus

# Each says its own size, or is made by the library alone and never in an array.
GROWABLE = {
    "gpubuf_context_options",
    "gpubuf_dlpack_options",
    "gpubuf_flow",
    "gpubuf_flow_stack",
    "gpubuf_lane",
    "gpubuf_note",
    "gpubuf_place_info",
    "gpubuf_plugin_info",
    "gpubuf_runtime_info",
    "gpubuf_services",
    "gpubuf_setting",
    "gpubuf_storage",
    "gpubuf_strategy",
    "gpubuf_strategy_info",
    "gpubuf_strategy_stack",
    "gpubuf_task",
    "gpubuf_value",
    "gpubuf_wrap_options",
}
STRUCTURE = r"struct (gpubuf_\w+) \{"
CONSTANT = r"^(?:\s+|#define )(GPUBUF_(?!API\b|VERSION_)\w+) [^\n]"


def headers(include: list[Path]) -> list[Path]:
    return [path.resolve() for folder in include for path in folder.glob("gpubuf/*.h")]


def names(pattern: str, include: list[Path]) -> set[str]:
    text = "".join(header.read_text() for header in headers(include))
    return set(re.findall(pattern, text, re.MULTILINE))


def constants(include: list[Path], work: Path) -> list[str]:
    """Each macro and flag with its value, since programs hold them and abidiff cannot see them."""
    lines = [f'#include "{header}"' for header in headers(include)]
    lines += ["#include <stdio.h>", "int main(void) {"]
    for name in sorted(names(CONSTANT, include)):
        lines.append(f'printf("{name} %lld\\n", (long long)({name}));')
    source, program = work / "constants.c", work / "constants"
    source.write_text("\n".join([*lines, "}"]))
    compiler = shlex.split(os.environ.get("CC", "cc"))
    search = [f"-I{folder}" for folder in include]
    subprocess.check_call([*compiler, *search, "-o", program, source])
    return subprocess.check_output([program], text=True).splitlines()


def write(baseline: Path, abis: dict[str, ET.Element], values: list[str]) -> None:
    baseline.mkdir(exist_ok=True)
    (baseline / "constants.txt").write_text("".join(f"{line}\n" for line in values))
    for name, abi in abis.items():
        corpus.write(abi, baseline / f"{name}.abi")


def keeps(old: Path, abi: ET.Element, work: Path) -> bool:
    corpus.forget_growth(abi, ET.parse(old).getroot(), GROWABLE)
    corpus.write(abi, work / old.name)
    command = ["abidiff", "--no-added-syms", "--no-default-suppression"]
    return subprocess.call([*command, old, work / old.name]) == 0


def check(
    baseline: Path, abis: dict[str, ET.Element], values: list[str], work: Path
) -> list[str]:
    """What is broken."""
    promised = (baseline / "constants.txt").read_text().splitlines()
    broken = [f"no longer true: {line}" for line in promised if line not in values]
    for name in sorted({*abis, *(file.stem for file in baseline.glob("*.abi"))}):
        old = baseline / f"{name}.abi"
        if name not in abis or not old.exists():
            broken.append(f"{name} must be both in this build and in {baseline}")
        elif not keeps(old, abis[name], work):
            broken.append(f"{name} breaks programs or plugins built for the baseline")
    return broken


def main(arguments: list[str]) -> str | None:
    if len(arguments) < 4 or arguments[0] not in ("check", "write"):
        return __doc__
    baseline, _, *libraries = map(Path, arguments[1:])
    include = list(map(Path, arguments[2].split(":")))
    public = names(STRUCTURE, include)
    abis = {library.stem: corpus.read(library, public) for library in libraries}
    with tempfile.TemporaryDirectory() as work:
        values = constants(include, Path(work))
        if arguments[0] == "write":
            write(baseline, abis, values)
        broken = check(baseline, abis, values, Path(work))
    if broken:
        return "\n".join(f"FAIL: {line}" for line in broken)
    print(f"PASS: the ABI of {', '.join(abis)}, and {len(values)} constants")
    return None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

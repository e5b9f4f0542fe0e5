"""Refuses an include that points upward in the layout, or that is not written in our one style.

Usage: includes.py FILE...    with paths from the top of the tree
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

COMMON = ["common"]
CORE = [
    *COMMON,
    "core/src/base",
    "core/src/config",
    "core/src/loader",
    "core/src/order",
    "core/src/memory",
    "core/src/api",
    "core/src/runtime",
]
# Outside the core, only its public headers may be used.
SHARED = [*COMMON, "plugins/support", "plugins/backend"]
# Each folder in one of these is a part of its own, which includes none of the others.
FAMILIES = ["plugins/strategy", "plugins/flow"]
CLIENTS = ["interop", "tools", "examples"]

INCLUDE = re.compile(r'^\s*#\s*include\s*(["<])([^">]+)', re.MULTILINE)
OUR_FOLDERS = (
    "common/",
    "core/",
    "plugins/",
    "interop/",
    "tools/",
    "examples/",
    "tests/",
)


def allowed_folders(file: PurePosixPath) -> list[str]:
    """The folders whose headers the file may include; none if the layout has no place for it."""
    for layers in (CORE, SHARED):
        for index, folder in enumerate(layers):
            if file.is_relative_to(folder):
                return layers[: index + 1]
    if any(map(file.is_relative_to, FAMILIES)):
        return [*SHARED, "/".join(file.parts[:3])]
    if any(map(file.is_relative_to, CLIENTS)):
        return [*SHARED, file.parts[0]]
    return ["."] if file.is_relative_to("tests") else []


def problems(file: PurePosixPath, text: str) -> Iterator[str]:
    allowed = allowed_folders(file)
    for found in INCLUDE.finditer(text):
        bracket, name = found.groups()
        where = f"{file}:{text.count(chr(10), 0, found.end()) + 1}"
        is_ours = name.startswith(OUR_FOLDERS) and ".." not in name
        if bracket == "<":
            if is_ours:
                yield f'{where}: write "{name}"; angle brackets are for public and system headers'
        elif not is_ours:
            # A program that is built outside the tree has no top to start from.
            if not file.is_relative_to("tests/install"):
                yield f'{where}: write "{name}" with its path from the top of the tree'
        elif not any(map(PurePosixPath(name).is_relative_to, allowed)):
            yield f'{where}: "{name}" points upward; this file may use {", ".join(allowed) or "only public headers"}'


def main(files: list[str]) -> int:
    found = [
        problem
        for file in files
        for problem in problems(PurePosixPath(file), Path(file).read_text())
    ]
    for problem in found:
        print(problem, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

"""Finds each wait, fence and invalidation in the source, and makes it removable at run time."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import rules

OK = "GPUBUF_OK"
NOTHING = "(void)0"
# What is left in place of a call, by the type that it returns.
SUCCESS = {
    "gpubuf_status": OK,
    "CUresult": "CUDA_SUCCESS",
    "void": NOTHING,
    "bool": "true",
    "gpubuf_fence": "(gpubuf_fence){0}",
}

CALL = r"(?:[\w>.-]+(?:->|\.))?\b(\w+)\("
STORE = (
    rf"^ +([\w*>.\[\]-]*\b({'|'.join(rules.STORES)})(?:\[[^]]*\])?) &?=(?!=)\s([^;]*);"
)
TICKET_ADVANCE = r"\batomic_fetch_add\w*\(&([\w>-]*ticket)\b"
# A function or a table's operation, with the type that it returns.
DECLARATION = rf"\b({'|'.join(SUCCESS)}) (?:\(\*)?(\w+)\)?\("


@dataclass(frozen=True)
class Site:
    """An expression to remove. Its name, FILE:FUNCTION:WHAT[#N], outlasts edits around it."""

    name: str
    path: str
    line: int
    start: int
    end: int
    remainder: str
    rules: tuple[str, ...]  # the names in rules.py that found it


def blank_comments_and_strings(text: str) -> str:
    def blank(found: re.Match[str]) -> str:
        return re.sub(r"[^\n]", " ", found[0])

    return re.sub(r'/\*.*?\*/|"(?:\\.|[^"\\\n])*"', blank, text, flags=re.DOTALL)


def arguments(code: str, start: int) -> list[tuple[int, int]]:
    """The span of each argument of the first call at or after `start`."""
    spans = []
    depth = 0
    begin = code.index("(", start) + 1
    for at in range(begin, len(code)):
        depth += (code[at] in "({[") - (code[at] in ")}]")
        if depth < 0 or (depth == 0 and code[at] == ","):
            spans.append((begin, at))
            begin = at + 1
        if depth < 0:
            break
    return spans


@dataclass(frozen=True, order=True)
class Removal:
    start: int
    end: int
    what: str
    remainder: str
    rules: tuple[str, ...]


def removable_calls(body: str, returns: dict[str, str]) -> Iterator[Removal]:
    for call in re.finditer(CALL, body):
        spans = arguments(body, call.start())
        texts = [body[slice(*span)].strip() for span in spans]
        whole = (call.start(), spans[-1][1] + 1)
        by_macro = call[1] in rules.MACROS
        name = texts[1] if by_macro else call[1]
        changed_set = re.fullmatch(r"&[\w>.-]*\b(\w+)(?:\[.*\])?", texts[0])
        if by_macro and name == "free" and texts[-1] != "0":
            yield Removal(*spans[-1], "fences_to_free", "0", (call[1],))
        elif name in rules.CALLS:
            # The driver's functions are declared by the toolkit, and wrapped to give a status.
            kind = (
                "gpubuf_status"
                if call[1] == "CUDA_CALL"
                else returns.get(name, "CUresult")
            )
            yield Removal(*whole, name, SUCCESS[kind], (name, call[1]))
        elif name in rules.SET_UPDATES and changed_set and changed_set[1] in rules.SETS:
            what = f"{name}({changed_set[1]})"
            yield Removal(*whole, what, SUCCESS[returns[name]], (name, changed_set[1]))


def removable(body: str, returns: dict[str, str]) -> Iterator[Removal]:
    """Each site in a function's body."""
    yield from removable_calls(body, returns)
    for advance in re.finditer(TICKET_ADVANCE, body):
        end = arguments(body, advance.start())[-1][1] + 1
        yield Removal(advance.start(), end, "ticket", f"{advance[1]} - 1", ())
    for store in re.finditer(STORE, body, flags=re.MULTILINE):
        if not store[1].startswith(".") and store[3] != "many":
            what = f"{store[2]}="
            yield Removal(store.start(1), store.end(3), what, NOTHING, (what,))


def return_types(text: str) -> dict[str, str]:
    return {name: kind for kind, name in re.findall(DECLARATION, text)}


def sites_in(root: Path, path: str, returns: dict[str, str]) -> Iterator[Site]:
    code = blank_comments_and_strings((root / path).read_text())
    returns = returns | return_types(code)
    # The format puts a function's braces, and no others, alone in the first column.
    functions = r"^\w[^;{}()]*?(\w+)\([^;{}]*\)\n(\{\n.*?^\})"
    for function in re.finditer(functions, code, flags=re.MULTILINE | re.DOTALL):
        seen: Counter[str] = Counter()
        offset = function.start(2)
        for found in sorted(removable(function[2], returns)):
            seen[found.what] += 1
            number = f"#{seen[found.what]}" if seen[found.what] > 1 else ""
            yield Site(
                name=f"{path}:{function[1]}:{found.what}{number}",
                path=path,
                line=code.count("\n", 0, offset + found.start) + 1,
                start=offset + found.start,
                end=offset + found.end,
                remainder=found.remainder,
                rules=found.rules,
            )


def files_in(root: Path, glob: str) -> list[str]:
    return sorted(str(path.relative_to(root)) for path in root.glob(f"{glob}.[ch]"))


def find_sites(root: Path) -> list[Site]:
    returns: dict[str, str] = {}
    for folder in ("plugins", "core"):
        for header in sorted((root / folder).rglob("*.h")):
            returns |= return_types(header.read_text())
    globs = [glob for part in rules.PARTS.values() for glob in part.globs]
    paths = [path for glob in globs for path in files_in(root, glob)]
    return [site for path in paths for site in sites_in(root, path, returns)]


def read_equivalents(root: Path) -> dict[str, str]:
    """The sites that no test needs, each with its reason."""
    lines = (root / "tests/mutation/equivalent.txt").read_text().splitlines()
    rows = (
        line.split(maxsplit=1) for line in lines if line and not line.startswith("#")
    )
    return {name: reason for name, reason in rows}


def instrument(text: str, sites: dict[int, Site]) -> str:
    """One file's text, in which each of its sites is skipped when its number is the mutant's."""
    insertions = []
    for number, site in sites.items():
        cast = "(void)" if site.remainder == NOTHING else ""
        insertions.append(
            (site.start, f"(mutant_removes({number}) ? {site.remainder} : {cast}(")
        )
        insertions.append((site.end, "))"))
    for at, inserted in sorted(insertions, reverse=True):
        text = text[:at] + inserted + text[at:]
    return f'#include "tests/mutation/switch.h"\n#line 1\n{text}'

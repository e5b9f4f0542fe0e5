"""Finds each wait, fence and invalidation in the source, and makes it removable at run time."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

SCOPE = (
    "core/src/order/*.[ch]",
    "core/src/handles/*.[ch]",
    "core/src/loader/meter.c",
    "plugins/flow/async/*.[ch]",
    "plugins/flow/sync/*.[ch]",
    "plugins/strategy/pool/*.[ch]",
    "plugins/backend/cuda/*.[ch]",
)

OK = "GPUBUF_OK"
NOTHING = "(void)0"

# Calls, by function or by the operation that a macro is given, and what is left in their place.
CALLS = {
    "timeline_wait|fence_wait|waits_apply|await_writers|wait_for|finish_stream": OK,
    "follow_former_thread|timeline_enter_thread|follow_earlier_users": OK,
    "stream_wait|(stream|event)_synchronize|StreamWaitEvent|(Stream|Event)Synchronize": OK,
    "event_record|EventRecord|fence_record|timeline_cover|(timeline_)?set_capturing": OK,
    "fixes_assume_used|fixes_write_through|publish_backlog": OK,
    "fence_poll|block_poll_fences|publish_(anew|replica|again)": "true",
    "timeline_advance|timeline_mark(_named)?": "(gpubuf_fence){0}",
    "fences_add|add_fence|block_(add|inherit|export)_fences|take_over_fences": NOTHING,
    "hazards_(gather|record|append|supersede)|record_transfer|(fixes_)?mark_streams?": NOTHING,
    "fence_cover|publish_later|refresh_irregular|timeline_set_gate|context_refresh": NOTHING,
}
# Calls on the sets of stale, written and migrated bytes.
SET_UPDATE = r"\b(ranges_(?:add|remove))\(&[\w>-]*(stale|written|migrated)\b"
PUBLISH = r"\bpublish(?=\([\w>-]*copy\b)"
TICKET_ADVANCE = r"\batomic_fetch_add\w*\(&([\w>-]*ticket)\b"
# Assignments that store a fence, or that withdraw or replace a cached conclusion.
STORES = r"sole|calm_modes|calm_timeline|only_holder|gate|written|fence|ticket|one|fences|many"
STORE = rf"^ +([\w*>.\[\]-]*\b({STORES})(?:\[[^]]*\])?) &?=(?!=)\s([^;]*);"

CALL = r"(?:[\w>.-]+(?:->|\.))?\b(\w+)\("
MACROS = ("GPUBUF_STRATEGY_CALL", "STRATEGY", "CUDA_CALL", "CUDA_TRY_TWICE")


@dataclass(frozen=True)
class Site:
    """An expression to remove. Its name, FILE:FUNCTION:WHAT[#N], outlasts edits around it."""

    name: str
    path: str
    line: int
    start: int
    end: int
    remainder: str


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


def removable(body: str) -> Iterator[tuple[int, int, str, str]]:
    """The start, end, name and remainder of each site in a function's body."""
    for call in re.finditer(CALL, body):
        spans = arguments(body, call.start())
        what = body[slice(*spans[1])].strip() if call[1] in MACROS else call[1]
        if (
            call[1] == "GPUBUF_STRATEGY_CALL"
            and what == "free"
            and body[slice(*spans[-1])].strip() != "0"
        ):
            yield *spans[-1], "fences_to_free", "0"
        if (
            call[1] == "RETURN_CALL_ON"
        ):  # a statement, which takes the call as its arguments
            what = body[slice(*spans[2])].strip()
            if re.search("Wait|Synchronize|Record", what):
                yield call.start(), call.start(), what, OK
            continue
        for names, remainder in CALLS.items():
            if re.fullmatch(names, what):
                succeeded = "true" if call[1] == "CUDA_TRY_TWICE" else remainder
                yield call.start(), spans[-1][1] + 1, what, succeeded
    for update in re.finditer(SET_UPDATE, body):
        end = arguments(body, update.start())[-1][1] + 1
        yield update.start(), end, f"{update[1]}({update[2]})", "true"
    for publish in re.finditer(PUBLISH, body):
        yield (
            publish.start(),
            arguments(body, publish.start())[-1][1] + 1,
            "publish",
            "true",
        )
    for clear in re.finditer(r"\branges_clear\(&[\w>-]*stale\)", body):
        yield *clear.span(), "ranges_clear(stale)", NOTHING
    for advance in re.finditer(TICKET_ADVANCE, body):
        end = arguments(body, advance.start())[-1][1] + 1
        yield advance.start(), end, "ticket", f"{advance[1]} - 1"
    for store in re.finditer(STORE, body, flags=re.MULTILINE):
        if not store[1].startswith(".") and store[3] != "many":
            yield store.start(1), store.end(3), f"{store[2]}=", NOTHING


def sites_in(root: Path, path: str) -> Iterator[Site]:
    code = blank_comments_and_strings((root / path).read_text())
    # The format puts a function's braces, and no others, alone in the first column.
    functions = r"^\w[^;{}()]*?(\w+)\([^;{}]*\)\n(\{\n.*?^\})"
    for function in re.finditer(functions, code, flags=re.MULTILINE | re.DOTALL):
        seen: Counter[str] = Counter()
        offset = function.start(2)
        for start, end, what, remainder in sorted(removable(function[2])):
            seen[what] += 1
            name = f"{path}:{function[1]}:{what}" + (
                f"#{seen[what]}" if seen[what] > 1 else ""
            )
            line = code.count("\n", 0, offset + start) + 1
            yield Site(name, path, line, offset + start, offset + end, remainder)


def find_sites(root: Path) -> list[Site]:
    paths = sorted(
        str(path.relative_to(root)) for glob in SCOPE for path in root.glob(glob)
    )
    return [site for path in paths for site in sites_in(root, path)]


def instrument(text: str, sites: dict[int, Site]) -> str:
    """One file's text, in which each of its sites is skipped when its number is the mutant's."""
    insertions = []
    for number, site in sites.items():
        if site.start == site.end:
            insertions.append(
                (site.start, f"if (mutant_removes({number})) return {OK}; ")
            )
            continue
        cast = "(void)" if site.remainder == NOTHING else ""
        insertions.append(
            (site.start, f"(mutant_removes({number}) ? {site.remainder} : {cast}(")
        )
        insertions.append((site.end, "))"))
    for at, inserted in sorted(insertions, reverse=True):
        text = text[:at] + inserted + text[at:]
    return f'#include "tests/mutation/switch.h"\n#line 1\n{text}'

"""Profiles, as torch.profiler writes them in Chrome's format with profile_memory=True.

Each allocation and free is an event named "[memory]", whose "Bytes" are negative for a free. They
name no stream, and come grouped by thread rather than in order of time.
"""

from __future__ import annotations

import collections
import itertools
import json
from typing import Any

from .trace import BadInput, Row, Trace, freed_unseen, number, unsigned

_MEMORY, _OUT_OF_MEMORY = "[memory]", "[OutOfMemory]"
_CPU, _CUDA = 0, 1  # c10::DeviceType


def _drop_other_events(record: dict[str, Any]) -> dict[str, Any] | None:
    """They are most of a profile, which may have gigabytes."""
    is_other = "ph" in record and record.get("name") not in (_MEMORY, _OUT_OF_MEMORY)
    return None if is_other else record


def parse(data: bytes) -> Any:
    # The profiler writes the program's own names as they are, control characters included.
    text = data.decode(json.detect_encoding(data), errors="replace")
    try:
        return json.loads(text, object_hook=_drop_other_events, strict=False)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"its JSON is cut short or damaged ({error})") from None


def _time(event: dict[str, Any]) -> float:
    time = event.get("ts")
    if not isinstance(time, (int, float)):
        raise BadInput("a memory event has no time")
    return time


def _row(event: dict[str, Any]) -> Row:
    size = number(event["args"], "Bytes")
    if event["name"] == _OUT_OF_MEMORY:
        return Row("allocate failure", 0, abs(size))
    address = number(event["args"], "Addr") % 2**64
    return Row("free" if size < 0 else "allocate", address, abs(size))


def _live_at_start(events: list[dict[str, Any]], rows: list[Row]) -> list[Row]:
    freed = freed_unseen(rows)
    first = events[0]["args"]
    change = 0 if events[0]["name"] == _OUT_OF_MEMORY else number(first, "Bytes")
    # Of the blocks that outlast the profile, such as weights, it gives only the sum.
    rest = number(first, "Total Allocated", 0) - change - sum(r.size for r in freed)
    taken = {row.address for row in rows}
    address = next(unused for unused in itertools.count(1) if unused not in taken)
    return ([Row("allocate", address, rest)] if rest > 0 else []) + freed


def read(events: Any) -> Trace:
    if not isinstance(events, list):
        raise BadInput("its 'traceEvents' are not a list")
    by_type = collections.defaultdict(list)
    for event in events:
        if isinstance(event, dict) and event.get("name") in (_MEMORY, _OUT_OF_MEMORY):
            by_type[number(event.get("args"), "Device Type")].append(event)
    trace = Trace()
    by_device = collections.defaultdict(list)
    for event in by_type[_CUDA]:
        by_device[unsigned(event["args"], "Device Id")].append(event)
    if not by_device and by_type[_CPU]:
        trace.notes.append(
            "the profile has no GPU allocation, so the CPU's are converted"
        )
        by_device[0] = by_type[_CPU]
    if not by_device:
        raise BadInput(
            "the profile has no allocations; record it with "
            "torch.profiler.profile(profile_memory=True)"
        )
    for device, own in by_device.items():
        own.sort(key=_time)
        rows = [_row(event) for event in own]
        trace.add_device(device, _live_at_start(own, rows), rows)
    return trace

"""The trace that a conversion builds."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

_MOST_DEVICES = 256  # What a trace's Device column can hold.


class BadInput(Exception):
    """Why a file cannot be converted."""


class Row(NamedTuple):
    action: Literal["allocate", "free", "allocate failure"]
    address: int
    size: int
    stream: int = 0


def number(record: Any, key: str, default: int | None = None) -> int:
    """A field that must be a whole number. Nothing else of the input ever reaches the trace."""
    if not isinstance(record, dict):
        raise BadInput(f"it has a {type(record).__name__} where a record should be")
    value = record.get(key, default)
    if type(value) is not int or abs(value) >= 2**64:
        raise BadInput(f"a record's '{key}' is missing, or is not a whole number")
    return value


def unsigned(record: Any, key: str, default: int | None = None) -> int:
    value = number(record, key, default)
    if value < 0:
        raise BadInput(f"a record's '{key}' is negative")
    return value


def freed_unseen(rows: list[Row]) -> list[Row]:
    """An allocation for each block that the rows free without having allocated it."""
    first: dict[int, Row] = {}
    for row in rows:
        if row.action != "allocate failure":
            first.setdefault(row.address, row)
    return [r._replace(action="allocate") for r in first.values() if r.action == "free"]


@dataclass
class Trace:
    devices: dict[int, list[Row]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """What the user should know of how it differs from the program."""

    def add_device(
        self, device: int, live_at_start: list[Row], rows: list[Row]
    ) -> None:
        if device >= _MOST_DEVICES:
            raise BadInput(f"it names device {device}, and a trace has {_MOST_DEVICES}")
        self.devices[device] = live_at_start + rows
        if live_at_start:
            self.notes.append(
                f"{sum(row.size for row in live_at_start):,} bytes of device {device} were in use "
                "before the first recorded event, and are allocated first"
            )

    def lines(self) -> Iterator[str]:
        yield "Action,Pointer,Size,Stream,Device\n"
        for device, rows in sorted(self.devices.items()):
            for action, address, size, stream in rows:
                yield f"{action},{address:#x},{size},{stream:#x},{device}\n"

"""Memory snapshots, as torch.cuda.memory._dump_snapshot writes them.

"device_traces" has a list of events for each device. It may lack its beginning: recording can start
late, and keeps only the last `max_entries`. "segments" has every block as it was at the end.
"""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from typing import IO, Any, NoReturn

from .trace import BadInput, Row, Trace, freed_unseen, unsigned

NO_HISTORY = (
    "the snapshot has no history of allocations; call "
    "torch.cuda.memory._record_memory_history() before the work, and dump it before turning that off"
)


class _DataOnly(pickle.Unpickler):
    """A pickle can call only what it has imported, and this lets it import nothing."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise BadInput(
            f"the pickle asks for {f'{module}.{name}'!r}, and a memory snapshot is plain data; "
            "nothing in it was run"
        )


def unpickle(file: IO[bytes]) -> Any:
    try:
        return _DataOnly(file).load()
    except (BadInput, OSError):
        raise
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise BadInput(f"the pickle is cut short or damaged ({error!r})") from error


def _records(parent: dict[str, Any], key: str) -> list[dict[str, Any]]:
    return _as_records(parent.get(key, []), key)


def _as_records(value: Any, key: str) -> list[dict[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(x, dict) for x in value):
        raise BadInput(f"its '{key}' are not those of a memory snapshot")
    return value


def _rows(events: list[dict[str, Any]], free: str) -> Iterator[Row]:
    for event in events:
        action = event.get("action")
        if action == "oom":
            yield Row("allocate failure", 0, unsigned(event, "size"), _stream(event))
        elif action in ("alloc", free):
            yield Row(
                "free" if action == free else "allocate",
                unsigned(event, "addr"),
                unsigned(event, "size"),
                _stream(event),
            )


def _stream(record: dict[str, Any]) -> int:
    return unsigned(record, "stream", 0)


def _live_at_end(snapshot: dict[str, Any], device: int) -> Iterator[Row]:
    for segment in _records(snapshot, "segments"):
        if unsigned(segment, "device", 0) != device:
            continue
        address = unsigned(segment, "address")
        for block in _records(segment, "blocks"):
            size = unsigned(block, "size")
            address = unsigned(block, "address", address)
            if block.get("state") != "inactive":
                requested = unsigned(block, "requested_size", size)
                yield Row("allocate", address, requested, _stream(segment))
            address += size


def read(snapshot: dict[str, Any]) -> Trace:
    histories = snapshot.get("device_traces", [])
    if not isinstance(histories, list):
        raise BadInput("its 'device_traces' are not those of a memory snapshot")
    trace, has_history = Trace(), False
    for device, history in enumerate(histories):
        events = _as_records(history, "device_traces")
        # A block that other streams use stays taken until its free completes. `skip_actions` may
        # have left those events out.
        has_completions = any(e.get("action") == "free_completed" for e in events)
        rows = list(
            _rows(events, "free_completed" if has_completions else "free_requested")
        )
        seen = {row.address for row in rows}
        untouched = [r for r in _live_at_end(snapshot, device) if r.address not in seen]
        has_history = has_history or any(
            row.action != "allocate failure" for row in rows
        )
        if rows or untouched:
            trace.add_device(device, untouched + freed_unseen(rows), rows)
    if not has_history:
        raise BadInput(NO_HISTORY)
    return trace

"""`python -m gpubuf convert`: its arguments, telling the kinds of file apart, and the output."""

from __future__ import annotations

import argparse
import gzip
import io
import os
import sys
import zlib
from pathlib import Path
from typing import Any

from . import profile, snapshot
from .trace import BadInput, Trace

_GZIP, _ZIP, _PICKLE = b"\x1f\x8b", b"PK\x03\x04", b"\x80"
_NEITHER = "it is neither a PyTorch memory snapshot nor a profile"


def _load(data: bytes) -> Any:
    if data.startswith(_GZIP):
        try:
            data = gzip.decompress(data)
        except (EOFError, OSError, zlib.error) as error:
            raise BadInput(f"its gzip data is cut short or damaged ({error})") from None
    if data.startswith(_PICKLE):
        return snapshot.unpickle(io.BytesIO(data))
    if data.startswith(_ZIP):
        raise BadInput(f"{_NEITHER}, but a zip archive, such as torch.save writes")
    # Past any byte order mark, in UTF-8 or UTF-16.
    start = data[:4096].replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff \t\r\n")
    if start.startswith((b"{", b"[")):
        return profile.parse(data)
    if b"action" in start.lower() and b"pointer" in start.lower():
        raise BadInput("it is a trace already; give it to 'gpubuf replay' as it is")
    raise BadInput(_NEITHER if start else "it is empty")


def read(data: bytes) -> Trace:
    contents = _load(data)
    if isinstance(contents, dict) and "traceEvents" in contents:
        return profile.read(contents["traceEvents"])
    if isinstance(contents, dict) and contents.keys() & {"device_traces", "segments"}:
        return snapshot.read(contents)
    if isinstance(contents, list):
        records = [each for each in contents if isinstance(each, dict)]
        if any("blocks" in each for each in records):  # torch.cuda.memory_snapshot()
            raise BadInput(snapshot.NO_HISTORY)
        if None in contents or any("ph" in each for each in records):
            return profile.read(contents)
    raise BadInput(_NEITHER)


def _save(trace: Trace, path: Path) -> None:
    """Replaces a file only once the new one is whole."""
    data = "".join(trace.lines()).encode()
    data = gzip.compress(data) if path.suffix == ".gz" else data
    if path.exists() and not path.is_file():  # Such as a pipe.
        path.write_bytes(data)
        return
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m gpubuf convert",
        description="Turn a PyTorch memory snapshot or profile into a trace for 'gpubuf replay' "
        "and 'gpubuf tune'. Nothing in a pickle is run, and PyTorch is not needed.",
    )
    parser.add_argument("input", help="plain or gzip; - reads standard input")
    parser.add_argument(
        "trace",
        nargs="?",
        help="the file to write, as gzip if it ends in .gz; by default, standard output",
    )
    parser.add_argument(
        "-o", "--output", metavar="TRACE", help="the same, as an option"
    )
    options = parser.parse_args(arguments)
    if options.trace and options.output:
        parser.error("name one file to write")
    options.output = options.output or options.trace or "-"
    files = (options.input, options.output)
    if (
        "-" not in files
        and all(map(os.path.isfile, files))
        and os.path.samefile(*files)
    ):
        parser.error("the trace would replace its own input")
    return options


def _say(message: str) -> None:
    print(f"gpubuf convert: {message}", file=sys.stderr)


def main(arguments: list[str]) -> int:
    options = _parse(arguments)
    try:
        from_pipe = options.input == "-"
        trace = read(
            sys.stdin.buffer.read() if from_pipe else Path(options.input).read_bytes()
        )
    except (BadInput, OSError) as error:
        _say(f"{options.input}: {getattr(error, 'strerror', None) or error}")
        return 1
    for note in trace.notes:
        _say(note)
    try:
        if options.output == "-":
            with open(sys.stdout.fileno(), "w", closefd=False) as output:
                output.writelines(trace.lines())
        else:
            _save(trace, Path(options.output))
    except OSError as error:
        _say(f"cannot write {options.output}: {error.strerror}")
        return 1
    return 0

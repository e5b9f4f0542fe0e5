"""Counts instructions and reserved memory through c10, under PyTorch's allocator and under gpubuf.

Usage, from the folder of a build with no assertions, after `make frameworks`:

    ../tests/standin/runtime/run.sh . python ../tests/bench/torch_allocator.py [TRACE...]

It needs PyTorch and valgrind, and prints the table of docs/pytorch.md. Each trace is replayed as it
was recorded, and again with every stream a side stream. Nothing is timed. It exits with 1 if
gpubuf takes over a third of the instructions, or reserves more than expandable segments.
"""

import csv
import gzip
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from gpubuf import _hooks, _torch_build

HERE = Path(__file__).resolve().parent
EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
COLUMNS = [
    "Trace",
    "Streams",
    "Stock, instructions",
    "gpubuf, instructions",
    "Ratio",
    "Stock, reserved",
    "Expandable, reserved",
    "gpubuf, reserved",
]


def convert(trace, events):
    """Writes the player's input, and returns its allocations and its peak of live bytes."""
    live, streams, spare_slots, lines = {}, {}, [], []
    allocations = live_bytes = peak = 0
    with (gzip.open if trace.suffix == ".gz" else open)(trace, "rt") as file:
        for row in csv.DictReader(file):
            if row["Action"] == "allocate" and (size := int(row["Size"])):
                slot = spare_slots.pop() if spare_slots else len(live)
                live[row["Pointer"]] = slot, size
                stream = streams.setdefault(row["Stream"], len(streams))
                lines.append(f"{slot} {size} {stream}\n")
                allocations, live_bytes = allocations + 1, live_bytes + size
                peak = max(peak, live_bytes)
            elif row["Action"] == "free" and row["Pointer"] in live:
                slot, size = live.pop(row["Pointer"])
                spare_slots.append(slot)
                lines.append(f"{slot} 0 0\n")
                live_bytes -= size
    lines += [f"{slot} 0 0\n" for slot, _ in live.values()]
    events.write_text("".join(lines))
    return allocations, peak


def build_player(program):
    flags = [each for each in _torch_build.flags_for(torch) if each != "-shared"]
    libraries = Path(torch.__file__).with_name("lib")
    subprocess.run(
        [*_torch_build.compiler(), HERE / "torch_allocator.cpp", *flags]
        + [f"-Wl,-rpath,{libraries}", "-Wl,--unresolved-symbols=ignore-all"]
        + ["-o", program],
        check=True,
    )


def reserved_bytes(command, settings=None):
    environment = os.environ | {"GPUBUF_STANDIN_MEMORY": "140GiB"} | (settings or {})
    return int(subprocess.check_output(command, env=environment))


def count(command, profile):
    """The instructions of the warm pass, and the reserved bytes."""
    callgrind = ["valgrind", "--quiet", "--tool=callgrind"]
    callgrind += ["--toggle-collect=counted_pass", f"--callgrind-out-file={profile}"]
    reserved = reserved_bytes([*callgrind, *command])
    return int(
        re.search(r"^totals: (\d+)", profile.read_text(), re.MULTILINE)[1]
    ), reserved


def rows(trace, folder, library):
    """Each row's cells, and whether it meets both targets."""
    allocations, peak = convert(trace, folder / "events")
    for first_stream, name in enumerate(["as recorded", "side"]):
        command = [folder / "player", folder / "events", str(first_stream)]
        stock, stock_reserved = count(command, folder / "stock.out")
        ours, our_reserved = count([*command, library], folder / "gpubuf.out")
        expandable_reserved = reserved_bytes(command, EXPANDABLE)
        reserved = stock_reserved, expandable_reserved, our_reserved
        cells = [
            trace.name.partition(".")[0],
            name,
            *(f"{each / allocations:,.0f}" for each in (stock, ours)),
            f"{ours / stock:.3f}",
            *(f"{each / peak:.4f}" for each in reserved),
        ]
        yield cells, 3 * ours <= stock and our_reserved <= expandable_reserved


def main(traces):
    _hooks.hooks_runtime()
    library = _torch_build.load_allocator(torch)._name
    folders = os.environ["GPUBUF_LIBRARY_PATH"], os.environ["LD_LIBRARY_PATH"]
    os.environ["LD_LIBRARY_PATH"] = ":".join(folders)
    misses = 0
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        build_player(folder / "player")
        print("|", " | ".join(COLUMNS), "|\n" + "|---" * len(COLUMNS) + "|")
        for trace in traces or sorted(HERE.glob("../../examples/traces/*.csv.gz")):
            for cells, is_met in rows(Path(trace), folder, library):
                print("|", " | ".join(cells), "|" if is_met else "| MISSED", flush=True)
                misses += not is_met
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

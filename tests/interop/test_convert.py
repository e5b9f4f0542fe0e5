"""`python -m gpubuf convert` on small files written here. tests/frameworks has PyTorch's own."""

import gzip
import json
import os
import pickle
import random
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from gpubuf._convert import command
from gpubuf._convert.trace import BadInput

HEADER = "Action,Pointer,Size,Stream,Device\n"


def event(action, addr, size, stream=0):
    return {
        "action": action,
        "addr": addr,
        "size": size,
        "stream": stream,
        "frames": [],
    }


def block(size, state="active_allocated"):
    return {"size": 512, "requested_size": size, "state": state}


# The history has lost its beginning. 0x1000 is older, and 0x1200 is freed late, and used again.
SNAPSHOT = {
    "segments": [
        {
            "device": 1,
            "address": 0x1000,
            "blocks": [block(10), block(40), block(0, "inactive")],
        }
    ],
    "device_traces": [
        [],
        [
            event("free_requested", 0x1200, 20),
            event("segment_alloc", 0x9000, 4096),
            event("alloc", 0x9000, 30, 0xABC),
            event("free_completed", 0x1200, 20),
            {"action": "oom", "size": 99, "device_free": 5, "stream": 0},
            event("alloc", 0x1200, 40),
        ],
    ],
}
SNAPSHOT_ROWS = """\
allocate,0x1000,10,0x0,1
allocate,0x1200,20,0x0,1
allocate,0x9000,30,0xabc,1
free,0x1200,20,0x0,1
allocate failure,0x0,99,0x0,1
allocate,0x1200,40,0x0,1
"""


def memory(time, addr, size, total, kind=1):
    args = {"Addr": addr, "Bytes": size, "Total Allocated": total}
    args |= {"Device Type": kind, "Device Id": 0 if kind else -1}
    return {"ph": "i", "name": "[memory]", "ts": time, "args": args}


EVENTS = [
    {"ph": "X", "name": "aten::empty", "ts": 0},
    memory(3.5, 16, -512, 1024),
    memory(1.5, 16, 512, 2048),
    memory(2, 64, 8, 8, kind=0),
    memory(2.5, 32, -512, 1536),
]
PROFILE = json.dumps({"traceEvents": EVENTS})
PROFILE_ROWS = """\
allocate,0x1,1024,0x0,0
allocate,0x20,512,0x0,0
allocate,0x10,512,0x0,0
free,0x20,512,0x0,0
free,0x10,512,0x0,0
"""


def rows(data):
    return "".join(command.read(data).lines()).removeprefix(HEADER)


class Reading(unittest.TestCase):
    def test_a_snapshot_however_it_was_saved(self):
        ways = [pickle.dumps(SNAPSHOT, protocol) for protocol in (2, 4, 5)]
        for data in (*ways, gzip.compress(ways[1]), json.dumps(SNAPSHOT).encode()):
            self.assertEqual(rows(data), SNAPSHOT_ROWS)

    def test_a_profile_however_it_was_saved(self):
        ways = [PROFILE.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16")]
        odd_name = ways[0].replace(b"aten::empty", b"caf\xe9\t")
        for data in (
            *ways,
            odd_name,
            gzip.compress(ways[0]),
            json.dumps(EVENTS).encode(),
        ):
            self.assertEqual(rows(data), PROFILE_ROWS)

    def test_a_history_without_completed_frees(self):
        history = [event("alloc", 16, 8), event("free_requested", 16, 8)]
        found = rows(pickle.dumps({"device_traces": [history]}))
        self.assertEqual(found, "allocate,0x10,8,0x0,0\nfree,0x10,8,0x0,0\n")

    def test_bad_files_are_named(self):
        def having(record):
            return pickle.dumps({"device_traces": [[record]]})

        for data, message in (
            (b"", "empty"),
            (b"hello", "neither"),
            (b"PK\x03\x04", "torch.save"),
            (HEADER.encode(), "a trace already"),
            (pickle.dumps({"weights": []}), "neither"),
            (pickle.dumps(SNAPSHOT)[:-9], "cut short"),
            (gzip.compress(PROFILE.encode())[:-9], "cut short"),
            (PROFILE.encode()[:-9], "cut short"),
            (pickle.dumps(SNAPSHOT["segments"]), "_record_memory_history"),
            (
                pickle.dumps({**SNAPSHOT, "device_traces": [[]]}),
                "_record_memory_history",
            ),
            (json.dumps(EVENTS[:1]).encode(), "profile_memory=True"),
            (having(event("alloc", "=1+1", 8)), "'addr'"),
            (having(event("alloc", 16, -8)), "'size' is negative"),
            (having(3), "device_traces"),
        ):
            with self.subTest(message), self.assertRaisesRegex(BadInput, message):
                command.read(data)

    def test_damage_anywhere_is_bad_input_or_a_trace(self):
        rng = random.Random(1)
        refused = 0
        for whole in (pickle.dumps(SNAPSHOT), PROFILE.encode()):
            for _ in range(500):
                data = bytearray(whole)
                data[rng.randrange(len(data))] = rng.randrange(128)
                try:
                    rows(bytes(data))
                except BadInput:
                    refused += 1
        self.assertGreater(refused, 300)


class Command(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        (self.folder / "snapshot.pickle").write_bytes(pickle.dumps(SNAPSHOT))

    def gpubuf(self, *arguments, status=0, **options):
        run = subprocess.run(
            [sys.executable, "-B", "-m", "gpubuf", *arguments],
            cwd=self.folder,
            capture_output=True,
            text=True,
            check=False,
            **options,
        )
        self.assertEqual(run.returncode, status, run.stderr)
        return run

    def test_replay_names_the_command_and_takes_what_it_writes(self):
        refusal = self.gpubuf("replay", "snapshot.pickle", status=1).stderr
        self.assertIn("python -m gpubuf convert", refusal)
        run = self.gpubuf("convert", "snapshot.pickle", "trace.csv.gz")
        self.assertIn("30 bytes of device 1 were in use before", run.stderr)
        report = json.loads(self.gpubuf("replay", "--json", "trace.csv.gz").stdout)
        counts = (
            "peak_live_bytes",
            "failed_allocations",
            "unknown_frees",
            "missing_frees",
        )
        self.assertEqual([report[name] for name in counts], [80, 1, 0, 0])

    def test_pips_command_does_not_take_itself_for_the_c_program(self):
        script = self.folder / "gpubuf"
        script.write_text(
            f"#!{sys.executable} -B\nfrom gpubuf.__main__ import main\nexit(main())\n"
        )
        script.chmod(0o755)
        path = os.pathsep.join([str(self.folder), *os.get_exec_path()])
        run = self.gpubuf("--version", env={**os.environ, "PATH": path}, timeout=60)
        self.assertRegex(run.stdout, "^gpubuf [0-9]")

    def test_it_works_in_a_pipe(self):
        run = self.gpubuf("convert", "-", input=PROFILE)
        self.assertEqual(run.stdout, HEADER + PROFILE_ROWS)

    def test_nothing_in_a_pickle_runs_and_no_file_is_lost(self):
        class MakesAFolder:
            def __reduce__(self):
                return os.mkdir, ("made",)

        (self.folder / "code.pickle").write_bytes(
            pickle.dumps({"segments": MakesAFolder()})
        )
        before = {path: path.read_bytes() for path in self.folder.iterdir()}
        run = self.gpubuf("convert", "code.pickle", "-o", "snapshot.pickle", status=1)
        self.assertIn("asks for 'posix.mkdir'", run.stderr)
        self.gpubuf("convert", "snapshot.pickle", "./snapshot.pickle", status=2)
        run = self.gpubuf("convert", "snapshot.pickle", "absent/trace.csv", status=1)
        self.assertIn("cannot write absent/trace.csv", run.stderr)
        self.assertEqual({p: p.read_bytes() for p in self.folder.iterdir()}, before)

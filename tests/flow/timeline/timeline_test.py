"""The `timeline` flow, read back with a real JSON parser."""

import fcntl
import json
import os
import signal
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

sys.path.append(f"{os.environ['abs_top_srcdir']}/tests/support")

from opencl import opencl_or_skip

HERE = Path(os.environ["abs_top_builddir"]) / "tests/flow/timeline"
LISTENER = HERE / ".libs/nvtx_listener.so"
LABEL = 'gré"d\\\n\ufffd'
EACH = 2 << 20


class Timeline(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def record(self, ending="close", preexec_fn=None, **settings):
        return subprocess.run(
            [HERE / "timeline_program", ending],
            cwd=self.folder,
            env={**os.environ, "GPUBUF_STRATEGY": "host", **settings},
            preexec_fn=preexec_fn,
            capture_output=True,
            text=True,
            check=False,
        )

    def events(self, phase):
        (path,) = self.folder.glob("gpubuf-timeline-[0-9]*.json")
        return [
            e for e in json.loads(path.read_bytes())["traceEvents"] if e["ph"] == phase
        ]

    def test_actions_are_paired_and_labels_stay_text(self):
        self.assertEqual(self.record().returncode, 0)
        begun = {e["id2"]["local"]: e for e in self.events("b")}
        ended = {e["id2"]["local"]: e for e in self.events("e")}
        self.assertEqual(len(begun), 8)
        self.assertEqual(begun.keys(), ended.keys())
        for key, event in begun.items():
            self.assertEqual(event["name"], ended[key]["name"])
            self.assertLessEqual(event["ts"], ended[key]["ts"])
        steps = [e["args"] for e in begun.values() if e["name"] == "step %s\t"]
        self.assertEqual(
            steps, 3 * [{"bytes": EACH, "buffer": LABEL, "place": "device 0"}]
        )

    def test_the_file_is_whole_however_the_program_ends(self):
        for ending, status in ("exit", 0), ("kill", -signal.SIGKILL):
            self.assertEqual(self.record(ending).returncode, status)
            self.assertEqual(len(self.events("e")), 8)
            next(self.folder.iterdir()).unlink()

    @unittest.skipUnless(os.environ["HAVE_CUDA"] == "yes", "needs the CUDA plugins")
    def test_copies_waits_spills_and_memory_on_cuda(self):
        self.check_copies_waits_spills_and_memory("pinned")

    def test_copies_waits_spills_and_memory_on_opencl(self):
        opencl_or_skip()
        self.check_copies_waits_spills_and_memory("opencl")

    def check_copies_waits_spills_and_memory(self, strategy):
        result = self.record(GPUBUF_STRATEGY=strategy, GPUBUF_DEVICE_LIMIT="5MiB")
        self.assertEqual(result.returncode, 0, result.stderr)
        instants = [(e["name"], e["args"]) for e in self.events("i")]
        moved = {"bytes": EACH, "buffer": LABEL}
        self.assertEqual(instants.count(("copy host to device 0", moved)), 3)
        self.assertEqual(instants.count(("copy device 0 to host", moved)), 2)
        self.assertEqual(instants.count(("spill from device 0", moved)), 1)
        # A real driver may have finished already, and then there is no wait to record.
        if strategy == "pinned" and os.environ["GPU"] == "standin":
            self.assertIn(("stream of device 0 waits for device 0", {}), instants)
            self.assertIn("host waits", [e["name"] for e in self.events("B")])
        self.assertEqual(len(self.events("B")), len(self.events("E")))
        for name in "device 0 reserved", "device 0 resident":
            levels = [e["args"]["bytes"] for e in self.events("C") if e["name"] == name]
            self.assertEqual((max(levels), levels[-1]), (2 * EACH, 0), name)

    def test_a_name_with_the_process_id_is_never_overwritten(self):
        def take_the_name():
            (self.folder / f"{os.getpid()}.json").write_text("earlier")

        self.record(preexec_fn=take_the_name, GPUBUF_TIMELINE_FILE="%p.json")
        (second,) = self.folder.glob("*-2.json")
        self.assertIn("traceEvents", json.loads(second.read_bytes()))
        self.assertEqual(
            (self.folder / second.name.replace("-2", "")).read_text(), "earlier"
        )

    def test_a_file_that_cannot_be_written_is_left_alone(self):
        taken = self.folder / "taken"
        taken.write_text("precious")
        (self.folder / "link").symlink_to(taken)
        with taken.open() as holder:
            fcntl.flock(holder, fcntl.LOCK_EX)
            causes = {
                "taken": "another runtime",
                "link": "regular file",
                "no/such": "No such",
            }
            for name, cause in causes.items():
                self.assertIn(cause, self.record(GPUBUF_TIMELINE_FILE=name).stderr)
        self.assertEqual(taken.read_text(), "precious")

    @unittest.skipUnless(LISTENER.exists(), "needs the toolkit's NVTX")
    def test_a_profiler_gets_a_range_for_each_action(self):
        result = self.record(
            GPUBUF_TIMELINE_FILE="none", NVTX_INJECTION64_PATH=str(LISTENER)
        )
        lines = result.stdout.splitlines()
        self.assertEqual(lines[2:4], ["start 2 step %s\t", "end 2"])
        self.assertEqual(lines[-3:], ["start 8 action", "end 7", "end 8"])
        self.assertEqual(list(self.folder.iterdir()), [])


if __name__ == "__main__":
    unittest.main()

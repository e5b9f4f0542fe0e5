"""Recording harms neither the program nor the file, for `trace` and for `timeline`."""

import csv
import json
import os
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path

PROGRAM = Path(os.environ["abs_top_builddir"]) / "tests/strategy/trace/recorded_program"


class Recorder:
    """The tests that both plugins pass. `rounds` requires a whole file, and counts its rounds."""

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def start(self, steps, file="run.out", **streams):
        return subprocess.Popen(
            [PROGRAM, *steps.split()],
            cwd=self.folder,
            env={**os.environ, **self.settings(file)},
            text=True,
            **{"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, **streams},
        )

    def run_steps(self, steps, file="run.out"):
        program = self.start(steps, file)
        errors = program.communicate(timeout=60)[1]
        self.assertEqual(program.returncode, 0, errors)
        return errors

    def all_rounds(self):
        return sorted(self.rounds(path) for path in self.folder.iterdir())

    def test_a_disk_that_fills_at_any_byte_of_a_record(self):
        for room in range(1000, 1170, 3):
            errors = self.run_steps(f"open limit {room} work 20 close")
            self.assertEqual(errors.count("here: cannot write it"), 1, errors)
            self.assertIn(self.rounds(self.folder / "run.out"), range(1, 20))

    def test_a_limit_below_what_is_already_written(self):
        self.run_steps("open work 5 limit 10 work 5 close")
        self.assertEqual(self.all_rounds(), [5])

    def test_a_disk_that_is_full_from_the_start(self):
        self.assertIn("cannot write it", self.run_steps("limit 10 open work 1 close"))
        self.assertFalse(any(path.read_bytes() for path in self.folder.iterdir()))

    def test_a_child_that_inherits_the_runtime_has_its_own_file(self):
        self.run_steps("open fork work 20 close exit work 1 close")
        self.assertEqual(self.all_rounds(), [1, 20])
        self.assertEqual(self.rounds(self.folder / "run.out"), 1)

    def test_a_child_that_records_nothing_leaves_no_file(self):
        self.run_steps("open fork close exit work 1 close")
        self.assertEqual(self.all_rounds(), [1])

    def test_a_child_that_opens_a_runtime_has_its_own_file(self):
        child = "fork open work {} exit"
        self.run_steps(f"open work 1 {child.format(2)} close {child.format(3)}")
        self.assertEqual(self.all_rounds(), [1, 2, 3])
        self.assertEqual(self.rounds(self.folder / "run.out"), 1)

    def test_a_second_runtime_has_its_own_file(self):
        errors = self.run_steps("open work 1 open work 2 exit")
        self.assertIn("another runtime is writing", errors)
        self.assertEqual(self.all_rounds(), [1, 2])

    def test_a_cancelled_thread_holds_up_no_other(self):
        self.run_steps("open cancelled work 1 close")
        self.assertEqual(self.all_rounds(), [2])

    @unittest.skipIf(
        os.environ["SANITIZER"], "a sanitizer's own locks do not survive it"
    )
    def test_a_child_that_was_forked_while_a_thread_held_libcs_clock_lock(self):
        self.run_steps("clock" + 20 * " fork open work 1 exit")
        self.assertEqual(self.all_rounds(), 20 * [1])

    def test_a_closed_standard_stream_does_not_become_the_file(self):
        self.run_steps("mute open work 1 print work 1 close")
        self.assertEqual(self.all_rounds(), [2])


class Timeline(Recorder, unittest.TestCase):
    def settings(self, file):
        return {"GPUBUF_FLOW": "timeline", "GPUBUF_TIMELINE_FILE": file}

    def rounds(self, path):
        events = json.loads(path.read_bytes())["traceEvents"]
        self.assertEqual(len({event["pid"] for event in events}), 1)
        return sum(event["ph"] == "e" for event in events)

    def test_a_child_is_named_by_its_own_process_id(self):
        self.run_steps("open fork work 20 exit work 1 close", "%p.json")
        self.assertEqual(self.all_rounds(), [1, 20])
        for path in self.folder.iterdir():
            self.assertIn(f'"pid":{path.stem},', path.read_text())


class Trace(Recorder, unittest.TestCase):
    def settings(self, file):
        return {"GPUBUF_STRATEGY": "trace", "GPUBUF_TRACE_FILE": file}

    def rounds(self, path):
        text = path.read_text()
        self.assertTrue(text.endswith("\n"), text)
        rows = list(csv.DictReader(text.splitlines()))
        self.assertEqual(
            {(row["Size"], row["Device"]) for row in rows}, {("1000", "0")}
        )
        return sum(row["Action"] == "free" for row in rows)

    def close_the_pipe_at_the_pause(self, steps, **streams):
        with self.start(
            steps, "/dev/stdout", stdout=subprocess.PIPE, **streams
        ) as program:
            while "Action" not in program.stdout.readline():
                self.assertIsNone(program.poll())
            program.stdout.close()
            program.stdin.close()
            errors = program.stderr.read() if program.stderr else ""
            return program.wait(timeout=60), errors

    def test_a_closed_pipe(self):
        status, errors = self.close_the_pipe_at_the_pause("open pause work 3 close")
        self.assertEqual((status, errors.count("Broken pipe")), (0, 1))

    def test_a_closed_pipe_that_carries_the_log_too(self):
        status, _ = self.close_the_pipe_at_the_pause(
            "open pause work 3 close", stderr=subprocess.STDOUT
        )
        self.assertEqual(status, 0)

    def test_the_programs_own_signals_are_as_before(self):
        for steps, status in {
            "open pause work 1 raise": -signal.SIGPIPE,
            "open pause block raise work 1 unblock": -signal.SIGPIPE,
            "open pause block work 1 unblock close": 0,
        }.items():
            self.assertEqual(self.close_the_pipe_at_the_pause(steps)[0], status, steps)

    def test_the_programs_output_is_not_erased(self):
        log = self.folder / "log"
        with log.open("a") as stdout:
            program = self.start(
                "print open work 1 close", "/dev/stdout", stdout=stdout
            )
            program.communicate(timeout=60)
        self.assertRegex(
            log.read_text(), "^the program's own line\nThread,.*\n.*allocate"
        )

    def test_a_device_that_is_always_full(self):
        self.assertIn("No space left", self.run_steps("open work 1 close", "/dev/full"))

    def test_a_child_keeps_out_of_its_parents_pipe(self):
        program = self.start(
            "open fork work 20 exit work 1 close", "/dev/stdout", stdout=subprocess.PIPE
        )
        rows, errors = program.communicate(timeout=60)
        self.assertEqual((program.returncode, rows.count(",free,")), (0, 1))
        self.assertIn("does not record", errors)


if __name__ == "__main__":
    unittest.main()

"""Rehearses the probes on the stand-in, whose answers are known."""

import json
import os
import subprocess
import sys
import unittest
from pathlib import Path

PROBES = Path(os.environ["abs_top_builddir"], "tests/standin/probes/probes")
SKIPPED = 77


def run(argument, **standin):
    settings = {f"GPUBUF_STANDIN_{key}": str(value) for key, value in standin.items()}
    return subprocess.run(
        [PROBES, argument],
        env=os.environ | settings,
        capture_output=True,
        text=True,
        check=False,
    )


class Probes(unittest.TestCase):
    def answers(self, name, status=0, **standin):
        done = run(name, **standin)
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        return [json.loads(line) for line in done.stdout.splitlines()]

    def test_the_standin_gives_the_answers_that_gpubuf_assumes(self):
        names = run("--list").stdout.split()
        self.assertIn("frees_wait", names)
        for name in names:
            with self.subTest(name):
                lines = self.answers(name, DEVICES=3)
                self.assertTrue(lines)
                for line in lines:
                    self.assertEqual(
                        list(line), ["probe", "question", "answer", "status"]
                    )
                    self.assertNotEqual(line["status"], "differs", line)
                if name == "pageable_upload":
                    self.assertIn("from 2048 KiB", lines[0]["answer"])

    def test_they_see_shared_queues(self):
        self.assertIn("delays 0 of", self.answers("shared_queues")[0]["answer"])
        self.assertIn(
            "delays 1 of", self.answers("shared_queues", QUEUES=8)[0]["answer"]
        )

    def test_they_see_what_the_driver_takes(self):
        lines = self.answers("first_use", STREAM_MEMORY="2MiB", KERNEL_MEMORY="30MiB")
        self.assertEqual(
            [line["answer"] for line in lines[:2]], ["2.0 MiB", "30.0 MiB"]
        )
        lines = self.answers("full_device", STREAM_MEMORY="2MiB")
        self.assertEqual(lines[0]["status"], "differs")

    def test_what_is_missing_is_skipped(self):
        for name, standin in [
            ("copies_across_mappings", {"VMM": 0}),
            ("copies_between_gpus", {"DEVICES": 1}),
            ("many_batches", {"VERSION": 12000}),
            ("frees_wait", {"DEVICES": 0}),
        ]:
            self.assertEqual(self.answers(name, **standin)[-1]["status"], "skipped")

    def test_a_call_that_must_work_and_does_not_is_a_failure(self):
        lines = self.answers("copies_across_mappings", status=1, MEMORY="1MiB")
        self.assertIn("OUT_OF_MEMORY", lines[-1]["answer"])

    def test_an_unknown_name_is_refused(self):
        self.assertEqual(run("nonsense").returncode, 2)


if __name__ == "__main__":
    if os.environ.get("GPU", "standin") != "standin":
        print("the GPU kit runs the probes themselves on a real driver")
        sys.exit(SKIPPED)
    unittest.main()

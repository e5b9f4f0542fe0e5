"""The GPU kit's time limits, verdict and publishing. .ci/gpu-kit rehearses the kit itself."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path
from types import SimpleNamespace

import criterion
import parts
from steps import FAILED, OUT_OF_TIME, PASSED, SKIPPED, Output, Result, Runner, Step
from verdict import NOT_HARDWARE, Verdict

SOURCE = Path(__file__).resolve().parents[2]
MACHINE = {
    "version": "9.9.9",
    "date": "2001-02-03",
    "hardware": True,
    "assertions": False,
    "gpus": ["Test Card"],
    "driver_version": 12080,
}
ROW = {
    "id": "transfer",
    "subject": "a test upload",
    "ran_on": "gpu",
    "targets": [
        {"measure": "times the driver's rate", "value": 0.5, "outcome": "missed"}
    ],
}
REPORT = "[PASS] s::ab: (0.1s)\n[RUN ] s::a\n[FAIL] s::b: CRASH!\n[SKIP] s::c: why\n"
PROBE = {"probe": "p", "question": "Does it?", "answer": "a | b", "status": "differs"}


def shell(script, seconds=60, **more):
    return Step(script, ["sh", "-c", script], seconds, **more)


def outcomes(steps, seconds=600):
    results = Runner(os.environ, 2).run_steps(steps, time.monotonic() + seconds)
    return [result.outcome for result in results]


class WithFolder(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)


class Steps(WithFolder):
    def test_each_way_to_end(self):
        steps = [
            shell("true"),
            shell("exit 77"),
            shell("exit 3"),
            shell("kill -SEGV $$"),
        ]
        steps += [
            shell("false", lacks="a thing"),
            Step("absent", ["/no/such/program"], 60),
        ]
        self.assertEqual(
            outcomes(steps), [PASSED, SKIPPED, FAILED, FAILED, SKIPPED, FAILED]
        )

    def test_a_hang_fails_and_costs_only_itself(self):
        lock = self.folder / "lock"
        hang = shell(f"flock {lock} sleep 1000 & sleep 1000", seconds=0.3, alone=True)
        self.assertEqual(
            outcomes([hang, shell(f"flock {lock} true")]), [FAILED, PASSED]
        )

    def test_the_deadline_cuts_off_a_step_and_those_after_it(self):
        steps = [shell("sleep 1000", alone=True), shell("true", tests=["a", "b"])]
        self.assertEqual(outcomes(steps, seconds=1.2), [OUT_OF_TIME] * 3)

    def test_a_measurement_has_the_machine_to_itself(self):
        hold = f"flock -n {self.folder / 'lock'} sleep 0.1"
        steps = [shell(hold), shell(hold, alone=True), shell(hold)]
        self.assertEqual(outcomes(steps), [PASSED] * 3)

    def test_a_report_that_cannot_be_read_fails(self):
        steps = [
            shell(script, read=parts.read_bench)
            for script in ("true", "echo {", "echo {} {}")
        ]
        self.assertEqual(outcomes(steps), [FAILED, FAILED, PASSED])

    def test_an_example_that_fell_back_to_the_cpu_has_not_passed(self):
        step = shell("echo 8 cells, on the CPU", read=parts.read_example)
        self.assertEqual(outcomes([step]), [SKIPPED])

    def test_a_criterion_test_passes_only_if_the_report_says_so(self):
        tests = ["s::ab", "s::a", "s::b", "s::c"]
        results = criterion.read_report(tests, "step", Output(1, "", REPORT))
        self.assertEqual(
            [r.outcome for r in results], [PASSED, FAILED, FAILED, SKIPPED]
        )
        self.assertEqual(results[-1].reason, "why")
        results = criterion.read_report(tests[:1], "step", Output(1, "", REPORT))
        self.assertEqual([r.outcome for r in results], [PASSED, FAILED])

    def test_the_deadline_does_not_hide_a_test_that_had_failed(self):
        step = criterion.step_of("p", Path("p"), "s", ["ab", "b", "d"])
        step.command = ["sh", "-c", f"echo '{REPORT}' >&2; sleep 1000"]
        self.assertEqual(outcomes([step], seconds=3), [PASSED, FAILED, OUT_OF_TIME])

    def test_a_test_that_fills_the_device_runs_alone(self):
        groups = criterion.groups_of(["a", "b_up_to_a_full_device", "c"])
        self.assertEqual(groups, [["a", "c"], ["b_up_to_a_full_device"]])
        steps = [criterion.step_of("p", Path("p"), "s", group) for group in groups]
        self.assertEqual([step.alone for step in steps], [False, True])

    def test_tests_get_more_hardware_queues_than_the_default(self):
        (self.folder / "t.sh").write_text('test "$CUDA_DEVICE_MAX_CONNECTIONS"')
        steps = parts.test_steps(SimpleNamespace(source=self.folder), "t.sh")
        self.assertEqual(outcomes(steps), [PASSED])


class Publishing(WithFolder):
    def setUp(self):
        super().setUp()
        self.docs = self.folder / "docs"
        self.docs.mkdir()
        for name in (
            "README.md",
            "docs/gpu-kit.md",
            "docs/loops.md",
            "docs/performance.md",
            "docs/performance.json",
        ):
            shutil.copyfile(SOURCE / name, self.folder / name)

    def verdict(self, part, results, **changes):
        verdict = Verdict(self.folder, MACHINE | changes)
        verdict.add(part, results)
        return verdict

    def publish(self):
        command = [sys.executable, SOURCE / "tests/bench/figures.py", "--update"]
        command += [
            "--docs",
            self.docs,
            "--gpu-results",
            self.folder,
            "no-build",
            "no-trace",
        ]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    def test_only_a_failure_or_a_part_with_nothing_to_show_fails_the_run(self):
        for found, passes in (
            ([PASSED, SKIPPED, OUT_OF_TIME], True),
            ([PASSED, FAILED], False),
            ([SKIPPED, OUT_OF_TIME], False),
        ):
            verdict = self.verdict("tests", [Result("t", outcome) for outcome in found])
            self.assertEqual(verdict.passes(), passes, found)

    def test_the_verdict_tells_of_what_showed_nothing(self):
        skipped = self.verdict("examples", [Result("t", SKIPPED)])
        self.assertIn("skipped in: examples.\nPASSED, but incomplete", skipped.text())
        results = [Result("a", PASSED), Result("b", OUT_OF_TIME, "stopped after 9 s")]
        self.assertIn("b: stopped after 9 s", self.verdict("tests", results).text())

    def test_a_rehearsal_is_marked_and_never_published(self):
        self.verdict("tests", [Result("t", PASSED)], hardware=False)
        self.assertIn(NOT_HARDWARE, (self.folder / "verdict.txt").read_text())
        refusal = self.publish()
        self.assertEqual(refusal.returncode, 1)
        self.assertIn("not from hardware", refusal.stderr)
        self.assertEqual(
            (self.folder / "README.md").read_text(), (SOURCE / "README.md").read_text()
        )

    def test_a_gpus_loops_get_a_table_apart_from_the_simulated_one(self):
        times = {"gpubuf": 12, "LRU": 20, "by hand": 11, "the bound": 10}
        target = {"measure": "times the bound", "value": 1.2, "at_most": 1.1}
        row = ROW | {
            "id": "loops",
            "subject": "a sweep, both ways, 50% fits",
            "figures": [{"name": name, "median": ms} for name, ms in times.items()],
            "targets": [target | {"outcome": "missed"}],
        }
        self.verdict("loops", [Result("bench", PASSED, data=[{"rows": [row]}])])
        self.assertEqual(self.publish().returncode, 0)
        script = SOURCE / "tests/bench/loop_figures.py"
        words = ["--update", "--gpu-only", "--docs", self.docs, "no-build"]
        subprocess.run(
            [sys.executable, script, *words], capture_output=True, check=True
        )
        simulated, real = (self.docs / "loops.md").read_text().split("begin on a GPU")
        self.assertIn(simulated, (SOURCE / "docs/loops.md").read_text())
        self.assertIn("| 1.10 | not run | **1.20, missed** (2.00; 1.10) |", real)

    def test_runs_of_separate_parts_on_one_machine_add_up(self):
        self.verdict("conformance", [Result("probe", FAILED, data=[PROBE])])
        self.assertEqual(self.publish().returncode, 0)
        results = [
            Result("bench", PASSED, data=[{"rows": [ROW]}]),
            Result("b", PASSED, data="7 GB/s"),
        ]
        self.assertIn("a test upload: 0.5", self.verdict("benchmarks", results).text())
        self.assertEqual(self.publish().returncode, 0)
        for name, expected in (
            (
                "README.md",
                "1 x Test Card, with a driver for CUDA 12.8), 2 checks passed and 1 failed",
            ),
            ("docs/gpu-kit.md", "| Does it? | a \\| b | differs |"),
            (
                "docs/performance.md",
                "a test upload: 0.5 times the driver's rate (missed)",
            ),
            ("docs/performance.md", "7 GB/s"),
        ):
            self.assertIn(expected, (self.folder / name).read_text())

        self.verdict("tests", [Result("t", PASSED)], gpus=["Other Card"])
        self.assertEqual(self.publish().returncode, 0)
        figures = json.loads((self.docs / "performance.json").read_text())
        self.assertEqual(list(figures["gpu"]["parts"]), ["tests"])


if __name__ == "__main__":
    unittest.main()

"""gpubuf bench: every row runs and verifies, and says what it ran on."""

import json
import unittest
from xml.etree import ElementTree

from harness import BUILD, ON_STANDIN, CommandTest

CPU_ROWS = {
    "warm",
    "cold",
    "reserved",
    "reserved-mean",
    "limit",
    "tight",
    "churn",
    "action",
}
GPU_ROWS = {
    "dependency",
    "transfer",
    "pageable",
    "strided",
    "pipeline",
    "unified",
    "loops",
}
ON_CPU = ("--set", "pool.upstream=host")
MOCK_PEER = BUILD / "tests/bench/.libs/mock-peer.so"


class Bench(CommandTest):
    def report(self, *words, **environment):
        return json.loads(
            self.gpubuf("bench", "--quick", "--json", *words, **environment).stdout
        )

    def write_trace(self, name, size):
        rows = f"allocate,0x1,{size},0\nallocate,0x2,{size},1\nfree,0x1,{size},0\n"
        (self.folder / name).write_text("Action,Pointer,Size,Stream\n" + rows)
        return name

    def test_without_a_gpu_the_other_rows_say_so(self):
        rows = self.report(*ON_CPU)["rows"]
        self.assertEqual(
            {row["id"] for row in rows if row["ran_on"] == "cpu"}, CPU_ROWS
        )
        self.assertEqual(
            {row["id"] for row in rows if row["not_run"] == "needs a GPU"}, GPU_ROWS
        )
        for figure in (figure for row in rows for figure in row["figures"]):
            self.assertTrue(
                0 < figure["low"] <= figure["median"] <= figure["high"], figure
            )

    @unittest.skipUnless(ON_STANDIN, "needs the stand-in driver")
    def test_on_the_standin_every_row_runs_and_none_is_judged(self):
        for version in (13000, 12000):
            report = self.report(GPUBUF_STANDIN_VERSION=version)
            self.assertIn("NOT A GPU", report["notice"])
            self.assertEqual({row["id"] for row in report["rows"]}, CPU_ROWS | GPU_ROWS)
            for row in report["rows"]:
                self.assertEqual(row["ran_on"], "stand-in", row)
                self.assertLessEqual(
                    {each["outcome"] for each in row["targets"]}, {"not judged"}
                )
                if row["id"] in GPU_ROWS:
                    self.assertGreater(len(row["figures"]), 1, row)
        text = self.gpubuf("bench", "--only", "action").stdout
        self.assertIn("NOT A GPU", text)
        self.assertIn("[stand-in]", text)

    def simulate(self, *words):
        result = self.gpubuf("bench", "--json", *words, GPUBUF_STANDIN_CLOCK=1)
        return json.loads(result.stdout)

    @unittest.skipUnless(ON_STANDIN, "needs the stand-in driver")
    def test_simulated_times_are_labelled_and_repeat(self):
        report = self.simulate("--quick", "--only", "pipeline")
        self.assertIn("SIMULATED, NOT A GPU", report["notice"])
        self.assertEqual([row["ran_on"] for row in report["rows"]], ["simulated"])
        self.assertEqual(report, self.simulate("--quick", "--only", "pipeline"))
        (row,) = self.simulate("--only", "action")["rows"]
        self.assertIn("simulated clock", row["not_run"])

    @unittest.skipUnless(ON_STANDIN, "needs the stand-in driver")
    def test_a_simulated_loop_has_the_bound_that_arithmetic_gives_and_is_drawn(self):
        words = ("--loop", "inference", "--fits", "50", "--plot", "pass.svg")
        (row,) = self.simulate(*words)["rows"]
        times = {figure["name"]: figure["median"] for figure in row["figures"]}
        self.assertEqual(list(times), ["gpubuf", "LRU", "by hand", "the bound"])
        layer = 1e3 * 32 * 2**20 / 53.7e9
        self.assertAlmostEqual(times["the bound"] / (1.2 * 32 * layer), 1, delta=0.02)
        self.assertAlmostEqual(times["LRU"] / (60 * layer), 1, delta=0.05)
        self.assertEqual(min(times.values()), times["the bound"])
        picture = ElementTree.parse(self.folder / "pass.svg").getroot()
        self.assertIn("simulated, not a GPU", "".join(picture.itertext()))
        self.assertGreater(len(picture.findall(".//{*}rect")), 3 * (60 + 30))

    def test_each_trace_has_its_rows_and_the_mean_is_theirs(self):
        names = self.write_trace("a.csv", 2**28), self.write_trace('b".csv', 2**20)
        rows = self.report(*ON_CPU, "--only", "traces", *names)["rows"]
        found = {
            (row["id"], row["subject"]): row["figures"][0]["median"]
            for row in rows
            if row["figures"]
        }
        self.assertTrue(1 <= found["limit", "smallest limit, a"] < 1.02, found)
        mean = (
            found["reserved", "no limit, a"] + found["reserved", 'no limit, b"']
        ) / 2
        self.assertAlmostEqual(
            found["reserved-mean", "no limit, mean over the traces"], mean, 3
        )

    def test_a_full_run_judges_its_targets(self):
        trace = self.write_trace("a.csv", 2**28)
        text = self.gpubuf("bench", *ON_CPU, "--only", "traces", trace).stdout
        self.assertIn("target at most 1.02: met", text)
        text = self.gpubuf(
            "bench", *ON_CPU, "--only", "traces", self.write_trace("b.csv", 1)
        ).stdout
        self.assertIn("target at most 1.02: missed", text)

    @unittest.skipUnless(ON_STANDIN, "needs the stand-in driver")
    def test_a_peer_is_measured_and_verified(self):
        words = (
            "--only",
            "traces",
            "--peer",
            MOCK_PEER,
            self.write_trace("a.csv", 2**24),
        )
        warm = self.report(*words)["rows"][0]
        names = [figure["name"] for figure in warm["figures"]]
        self.assertEqual(names, ["gpubuf", "a mock", "cudaMallocAsync"])
        self.assertEqual([target["at_least"] for target in warm["targets"]], [10, 25])
        result = self.gpubuf("bench", *words, status=1, MOCK_PEER_OVERLAP=1)
        self.assertIn("two live blocks overlap", result.stderr)
        self.assertEqual(result.stdout, "")

    def test_bad_input_is_named(self):
        self.assertIn(
            "'chrun'", self.gpubuf("bench", "--only", "chrun", status=2).stderr
        )
        for words, cause in (
            (("--fits", "100"), "'100'"),
            (("--seed", "-1"), "'-1'"),
            (("--only", "churn", "--seed", "1"), "'loops'"),
            (("--loop", "tiles", "--plot", "a.svg"), "--fits"),
        ):
            self.assertIn(cause, self.gpubuf("bench", *words, status=2).stderr)
        self.assertIn("absent.csv", self.gpubuf("bench", "absent.csv", status=1).stderr)
        empty = self.write_trace("empty.csv", 0)
        self.assertIn("allocates nothing", self.gpubuf("bench", empty, status=1).stderr)
        self.assertIn(
            "--peer", self.gpubuf("bench", "--peer", "./absent.so", status=1).stderr
        )


if __name__ == "__main__":
    unittest.main()

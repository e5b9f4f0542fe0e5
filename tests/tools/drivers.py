"""Each command on OpenCL, and on a machine with several GPUs."""

import json
import os
import sys
import unittest

sys.path.append(f"{os.environ['abs_top_srcdir']}/tests/support")

from harness import BUILD, ON_STANDIN, CommandTest
from opencl import opencl_or_skip

ON_OPENCL = ("--set", "pool.upstream=opencl", "--set", "fallback=none")
PROBE = BUILD / "tests/tools/.libs/context_probe.so"
MOCK_NVML = BUILD / "tests/tools/nvml/.libs"


class DriversTest(CommandTest):
    def setUp(self):
        super().setUp()
        (self.folder / "t.csv").write_text("Action,Pointer,Size\nallocate,1,3000000\n")

    def report(self, *words, **environment):
        return json.loads(self.gpubuf(*words, "--json", **environment).stdout)

    def test_opencl_is_taken_neither_for_cuda_nor_for_the_cpu(self):
        opencl_or_skip()
        self.assertRegex(self.gpubuf("info", *ON_OPENCL).stdout, r"Driver +OpenCL \d")
        for words in ["info"], ["replay", "t.csv"], ["tune", "t.csv"]:
            report = self.report(*words, *ON_OPENCL)
            self.assertEqual((report["driver"], report["has_device"]), ("opencl", True))
        bench = self.report("bench", "t.csv", "--quick", *ON_OPENCL)
        self.assertEqual(
            {(row["ran_on"], row["not_run"]) for row in bench["rows"]},
            {("opencl", None), (None, "needs CUDA, and this is OpenCL")},
        )

    def test_the_cpu_has_no_driver(self):
        self.assertEqual(self.report("info", "--set=strategy=host")["driver"], "none")

    @unittest.skipUnless(ON_STANDIN, "needs the stand-in driver")
    def test_free_memory_is_given_only_where_it_is_known(self):
        report = self.report(
            "info",
            "--set=device=1",
            GPUBUF_STANDIN_DEVICES=3,
            GPUBUF_STANDIN_CONTEXT_MEMORY=1 << 20,
            LD_LIBRARY_PATH=f"{MOCK_NVML}:{os.environ['LD_LIBRARY_PATH']}",
        )
        self.assertEqual(report["driver"], "cuda")
        other, chosen, unknown = report["devices"]
        self.assertEqual((other["free_bytes"], unknown["free_bytes"]), (2**20, None))
        self.assertEqual(chosen["free_bytes"], chosen["total_bytes"] - 2**20)

    @unittest.skipUnless(ON_STANDIN, "needs the stand-in driver")
    @unittest.skipIf(os.environ["SANITIZER_FLAGS"], "a sanitizer must be loaded first")
    def test_only_the_chosen_device_gets_a_context(self):
        for words in "info", "replay t.csv", "tune t.csv", "bench t.csv":
            result = self.gpubuf(
                *words.split(),
                "--set=device=2",
                GPUBUF_STANDIN_DEVICES=4,
                LD_PRELOAD=PROBE,
            )
            self.assertIn("contexts: 0x4\n", result.stderr, words)


if __name__ == "__main__":
    unittest.main()

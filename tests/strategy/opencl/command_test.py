"""The opencl strategy through the gpubuf command: its keys, its absence, and its contract."""

import json
import os
import sys
import unittest

sys.path += [
    f"{os.environ['abs_top_srcdir']}/tests/{name}" for name in ("support", "tools")
]

from harness import BUILD, CommandTest
from opencl import DISCRETE, opencl_or_skip

ALONE = "--set=strategy=opencl"
POOLED = "--set=pool.upstream=opencl"


class OpenCL(CommandTest):
    def info(self, *words, **environment):
        return json.loads(self.gpubuf("info", "--json", *words, **environment).stdout)

    def assert_falls_back(self, cause, **environment):
        info = self.info(POOLED, **environment)
        self.assertFalse(info["has_device"])
        self.assertRegex(info["fallback_reason"], f"{cause}|built without OpenCL")
        self.assertEqual([layer["name"] for layer in info["stack"]][1], "host")

    def test_it_keeps_the_contract_alone_and_under_the_pool(self):
        for discrete, environment in ((False, {}), (True, DISCRETE)):
            opencl_or_skip(discrete)
            for words in (("opencl",), ("pool", POOLED)):
                report = self.gpubuf("check", *words, **environment).stdout
                self.assertIn(" 0 broken, 1 skipped", report)

    def test_every_flow_keeps_its_contract_on_it(self):
        opencl_or_skip()
        for flow in ("sync", "check", "timeline"):
            report = self.gpubuf("check", flow, POOLED).stdout
            self.assertIn(" 0 broken", report)
            self.assertNotIn("on the CPU", report)

    def test_keys_choose_by_number_name_and_type(self):
        opencl_or_skip(discrete=True)
        for key in ("device=gpu", "device=DISCR", "device=0", "platform=0"):
            info = self.info(ALONE, f"--set=opencl.{key}", **DISCRETE)
            self.assertEqual([each["name"] for each in info["devices"]], ["Discrete"])

    def test_a_key_that_matches_nothing_lists_the_devices(self):
        opencl_or_skip(discrete=True)
        for key in ("device=cpu", "device=99", "platform=99", "platform=nobody's"):
            run = self.gpubuf(
                "info", ALONE, f"--set=opencl.{key}", status=1, **DISCRETE
            )
            self.assertIn(key.replace("=", " = ") + " (override", run.stderr)
            self.assertIn("device 0 'Discrete'", run.stderr)

    def test_without_a_platform_the_cpu_takes_over(self):
        self.assert_falls_back(
            "OpenCL has no device|not installed", OCL_ICD_VENDORS=self.folder
        )

    def test_without_shared_virtual_memory_the_cpu_takes_over(self):
        opencl_or_skip(discrete=True)
        self.assert_falls_back(
            "no shared virtual memory", DISCRETE_FAILS="clGetDeviceInfo", **DISCRETE
        )

    def test_without_a_usable_library_the_cpu_takes_over(self):
        library = self.folder / "libOpenCL.so.1"
        path = f"{self.folder}:{os.environ.get('LD_LIBRARY_PATH', '')}"
        library.touch()
        self.assert_falls_back("OpenCL is not installed", LD_LIBRARY_PATH=path)
        library.unlink()
        library.symlink_to(BUILD / "core/.libs/gpubuf/strategy-host.so")
        self.assert_falls_back("2.0 or later is needed", LD_LIBRARY_PATH=path)

    def test_it_is_the_fallback_only_when_asked(self):
        opencl_or_skip()
        no_gpu = {"GPUBUF_STANDIN_DEVICES": 0, "CUDA_VISIBLE_DEVICES": ""}
        for words, bottom in (((), "host"), (("--set=fallback=opencl",), "opencl")):
            self.assertEqual(self.info(*words, **no_gpu)["stack"][1]["name"], bottom)


if __name__ == "__main__":
    unittest.main()

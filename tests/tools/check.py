"""gpubuf check: every shipped and example plugin passes, and each broken one fails by its rule."""

from __future__ import annotations

import json
import os
import unittest

from harness import BUILD, HAS_CUDA, ON_STANDIN, CommandTest

STRATEGY = BUILD / "tests/support/plugins/.libs/strategy-faulty.so"
FLOW = BUILD / "tests/support/plugins/.libs/flow-faulty-flow.so"
EXAMPLES = BUILD / "examples/plugin/.libs"


class CheckTest(CommandTest):
    def assert_breaks(
        self, plugin: object, faults: dict[str, str], *words: str
    ) -> None:
        for fault, rule in faults.items():
            with self.subTest(fault):
                result = self.gpubuf(
                    "check", plugin, *words, status=1, TEST_FAULT=fault
                )
                self.assertRegex(result.stdout, rf"(?m)^FAIL +{rule}")

    def test_every_shipped_plugin_passes(self) -> None:
        for plugin in json.loads(self.gpubuf("info", "--json").stdout)["plugins"]:
            name = plugin["name"]
            if name == "opencl":
                continue  # tests/strategy/opencl checks it, where there is a driver
            with self.subTest(name):
                if name in ("pinned", "unified") and not HAS_CUDA:
                    self.assertIn(
                        "cannot be checked", self.gpubuf("check", name, status=1).stdout
                    )
                else:
                    self.assertIn(" 0 broken", self.gpubuf("check", name).stdout)

    @unittest.skipUnless(HAS_CUDA, "needs the CUDA plugins")
    def test_other_settings_of_the_shipped_plugins_pass(self) -> None:
        self.gpubuf("check", "pinned", "--set", "pinned.zero_copy=true")
        self.gpubuf("check", "pool", "--set", "pool.vmm=false")
        self.gpubuf("check", "pool", "--set", "pool.upstream=unified")

    def test_the_examples_pass_alone_and_under_the_pool(self) -> None:
        self.gpubuf("check", EXAMPLES / "strategy-hugepage.so")
        self.gpubuf(
            "check",
            "pool",
            "--set",
            "pool.upstream=hugepage",
            GPUBUF_PLUGIN_PATH=EXAMPLES,
        )
        self.gpubuf("check", EXAMPLES / "flow-stalls.so")

    def test_the_faulty_plugins_pass_without_their_faults(self) -> None:
        self.gpubuf("check", STRATEGY)
        self.gpubuf("check", STRATEGY, "--set", "faulty.upstream=pool")
        self.gpubuf("check", FLOW)

    def test_broken_allocators_fail(self) -> None:
        faults = {
            "abi": r"load .*\n.*ABI major",
            "init": "load",
            "misaligned": "alignment",
            "fields": "fields",
            "zero": "zero",
            "crash": r"zero .*\n.*crashed",
            "exit": r"zero .*\n.*exited",
            "overflow": "huge",
            "wrong_status": "huge",
            "no_cause": "huge",
            "outputs": "huge",
            "overlap": "overlap",
            "threads": "threads",
            "never_frees": "leaks",
            "leak_heap": "leaks",
            "leak_file": "leaks",
        }
        if not os.environ["SANITIZER_FLAGS"]:
            faults["leak_mapping"] = "leaks"
        self.assert_breaks(STRATEGY, faults)
        self.assert_breaks(STRATEGY, {"hang": r"zero .*\n.*hung"}, "--timeout", "2")

    @unittest.skipUnless(ON_STANDIN, "needs the stand-in driver")
    def test_broken_transfers_fail(self) -> None:
        faults = {
            "strided": "strided",
            "fill": "fill",
            "events": "events",
            "fences": "fences",
        }
        self.assert_breaks(STRATEGY, faults, "--set", "faulty.upstream=pool")

    def test_broken_flows_fail(self) -> None:
        faults = {"no_upstream": "load", "offset": "order"}
        if HAS_CUDA:
            faults["forgets_writes"] = "order"
        self.assert_breaks(FLOW, faults)

    @unittest.skipUnless(ON_STANDIN, "needs the stand-in driver")
    def test_the_fallback_does_not_pass_for_the_plugin(self) -> None:
        result = self.gpubuf("check", "pinned", status=1, GPUBUF_STANDIN_DEVICES=0)
        self.assertIn("cannot be checked", result.stdout)

    def test_the_users_files_are_left_alone(self) -> None:
        trace = self.folder / "gpubuf-trace.csv"
        trace.write_text("precious")
        self.gpubuf("check", "trace", GPUBUF_FLOW="timeline", TMPDIR=self.folder)
        self.gpubuf(
            "info", GPUBUF_STRATEGY="trace", GPUBUF_FLOW="timeline", TMPDIR=self.folder
        )
        self.assertEqual(list(self.folder.iterdir()), [trace])
        self.assertEqual(trace.read_text(), "precious")

    def test_misuse(self) -> None:
        self.assertIn(
            "did you mean 'async'", self.gpubuf("check", "asnyc", status=1).stdout
        )
        self.gpubuf("check", status=2)
        self.gpubuf("check", "host", "--timeout", "soon", status=2)


if __name__ == "__main__":
    unittest.main()

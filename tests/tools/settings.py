"""gpubuf info and gpubuf config; and that conf/ and the docs tell the truth about every key."""

from __future__ import annotations

import configparser
import json
import os
import re
import unittest

from harness import BUILD, HAS_CUDA, ON_STANDIN, SOURCE, CommandTest

FAULTY = BUILD / "tests/support/plugins/.libs/strategy-faulty.so"


def keys_of(ini: str) -> dict[str, str]:
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_string(ini)
    return {
        f"{name}.{key}": value for name in parser for key, value in parser[name].items()
    }


class SettingsTest(CommandTest):
    maxDiff = None

    def info(self, *words: object, status: int = 0, **environment: object) -> dict:
        return json.loads(
            self.gpubuf("info", "--json", *words, status=status, **environment).stdout
        )

    def stack(self, *words: object) -> str:
        return " ".join(layer["name"] for layer in self.info(*words)["stack"])

    def shipped_defaults(self) -> dict[str, str]:
        defaults = {}
        for plugin in self.info()["plugins"]:
            keys = keys_of(
                self.gpubuf("config", "--set", "{kind}={name}".format(**plugin)).stdout
            )
            defaults.update(keys)
        defaults.update(keys_of(self.gpubuf("config").stdout))
        return defaults

    def test_the_default_file_has_every_key_at_its_default(self) -> None:
        text = (SOURCE / "conf/gpubuf.ini").read_text()
        uncommented = re.sub(r"(?m)^; (\w+ = \S+)$", r"\1", text)
        self.assertEqual(keys_of(uncommented), self.shipped_defaults())

    def test_the_docs_have_every_key_with_its_default(self) -> None:
        text = (SOURCE / "docs/configuration.md").read_text()
        rows = re.findall(r"(?m)^\| `(\w+\.\w+)` \| `([^`]+)` \|", text)
        self.assertEqual(dict(rows), self.shipped_defaults())

    def test_each_profile_opens_and_gives_right_bytes(self) -> None:
        bottom = "pinned" if HAS_CUDA else "host"
        stacks = {
            "gpubuf.ini": f"pool {bottom} async",
            "low-memory.ini": f"pool {bottom} async",
            "debug.ini": f"{bottom} check sync async",
            "mpi.ini": "pool pinned async",
            "no-gpu.ini": "pool host async",
        }
        self.assertCountEqual(stacks, [path.name for path in SOURCE.glob("conf/*.ini")])
        for name, stack in stacks.items():
            with self.subTest(name):
                path = SOURCE / "conf" / name
                if name == "mpi.ini" and not HAS_CUDA:
                    self.assertIn(
                        "CUDA", self.info("--config", path, status=1)["error"]
                    )
                    continue
                self.assertEqual(self.stack("--config", path), stack)
                flow = keys_of(self.gpubuf("config", "--config", path).stdout)[
                    "gpubuf.flow"
                ]
                self.gpubuf("check", flow, "--config", path)

    @unittest.skipUnless(ON_STANDIN, "needs the stand-in driver")
    def test_profiles_do_what_they_say(self) -> None:
        low = self.info("--config", SOURCE / "conf/low-memory.ini")["devices"][0]
        self.assertEqual(low["limit_bytes"], low["total_bytes"] // 2)
        mpi = ("--config", SOURCE / "conf/mpi.ini")
        ranked = self.info(*mpi, GPUBUF_STANDIN_DEVICES=4, LOCAL_RANK=6)
        self.assertEqual((ranked["default_device"], len(ranked["devices"])), (2, 4))
        self.info(*mpi, status=1, GPUBUF_STANDIN_DEVICES=0)
        alone = self.info("--config", SOURCE / "conf/no-gpu.ini")
        self.assertEqual((alone["has_device"], alone["fallback_reason"]), (False, None))

    @unittest.skipUnless(ON_STANDIN, "needs the stand-in driver")
    def test_info_gives_the_driver_or_the_reason_for_the_fallback(self) -> None:
        self.assertIn(
            "CUDA 12.4", self.gpubuf("info", GPUBUF_STANDIN_VERSION=12040).stdout
        )
        reason = self.info(GPUBUF_STANDIN_DEVICES=0)["fallback_reason"]
        self.assertIn("'pinned'", reason)
        text = self.gpubuf("info", GPUBUF_STANDIN_DEVICES=0)
        self.assertEqual((text.stdout + text.stderr).count(reason), 1)

    def test_the_toolkits_stub_means_no_driver(self) -> None:
        makefile = (BUILD / "Makefile").read_text()
        stubs = [
            stub
            for include in re.findall(r"(?m)^CUDA_CPPFLAGS = .*?(/\S+)", makefile)
            for stub in (BUILD / include).parent.glob("lib*/stubs/libcuda.so")
        ]
        if not stubs:
            self.skipTest("needs the CUDA Toolkit's stub library")
        (self.folder / "libcuda.so.1").symlink_to(stubs[0])
        self.assertFalse(self.info(LD_LIBRARY_PATH=self.folder)["has_device"])
        refused = self.info(
            "--set", "fallback=none", status=1, LD_LIBRARY_PATH=self.folder
        )
        self.assertIn("stub", refused["error"])

    def test_info_gives_the_origin_of_each_value(self) -> None:
        (self.folder / "a.ini").write_text("[gpubuf]\ndevice = 0\n")
        text = self.gpubuf(
            *("info", "--config", "a.ini", "--set", "pool.vmm=no"),
            GPUBUF_DEVICE_LIMIT="1G",
            GPUBUF_STANDIN_DEVICES=0,
            CUDA_VISIBLE_DEVICES="",
        ).stdout
        for line in (
            "limit 1.00 GiB (from: $GPUBUF_DEVICE_LIMIT)\n",
            "device 0 (from: a.ini:2)\n",
            "pool.vmm = false (from: override 'pool.vmm=no')\n",
            "strategy-pool.so (from: default)\n",
            "strategy-host.so (from: fallback, default)\n",
        ):
            self.assertIn(line, text)
        settings = self.info("--set", "strategy=trace")["settings"]
        self.assertEqual(
            settings["trace.file"], {"value": "gpubuf-trace.csv", "origin": "default"}
        )

    def test_info_lists_the_plugins_even_when_the_file_is_bad(self) -> None:
        (self.folder / "strategy-junk.so").write_text("no library")
        report = self.info(
            "--set", 'flow="\\', status=1, GPUBUF_PLUGIN_PATH=self.folder
        )
        self.assertIn('"\\', report["error"])
        problems = {plugin["name"]: plugin["problem"] for plugin in report["plugins"]}
        self.assertIsNone(problems["host"])
        self.assertIn("cannot load", problems["junk"])

    def test_config_prints_a_file_that_reads_back_the_same(self) -> None:
        (self.folder / "my plugin.so").symlink_to(FAULTY)
        (self.folder / "sub").mkdir()
        for note in ("a ; b", "#1", 'it\'s "x"', "'q'", "é", "a\tb"):
            settings = [
                "strategy=./my plugin.so",
                "faulty.size=0.5G",
                f"faulty.note={note}",
            ]
            words = [word for setting in settings for word in ("--set", setting)]
            plain = self.gpubuf("config", *words).stdout
            self.assertIn("size = 512MiB\n", plain)
            self.assertIn(note, plain)
            for text in (plain, self.gpubuf("config", "--explain", *words).stdout):
                (self.folder / "sub/saved.ini").write_text(text)
                self.assertEqual(
                    self.gpubuf("config", "--config", "sub/saved.ini").stdout, plain
                )

    def test_explain_gives_help_and_origin(self) -> None:
        (self.folder / "a.ini").write_text("[gpubuf]\n\ndevice = 1\n")
        text = self.gpubuf(
            "config", "--explain", "--config", "a.ini", GPUBUF_POOL_VMM="no"
        ).stdout
        self.assertRegex(
            text, r"; The default device.*\n(;.*\n)*; from: a.ini:3\ndevice = 1\n"
        )
        self.assertIn("; from: $GPUBUF_POOL_VMM\nvmm = false\n", text)

    def test_plugins_are_found_when_the_library_is_reached_through_a_link(self) -> None:
        (self.folder / "core.so").symlink_to(BUILD / "core/.libs/libgpubuf-core.so")
        if os.environ["SANITIZER_FLAGS"]:
            self.skipTest("a sanitizer's library must be loaded first")
        self.assertIn("[pool]", self.gpubuf("config", LD_PRELOAD="./core.so").stdout)

    def test_exit_codes(self) -> None:
        (self.folder / "a.ini").write_text("[gpubuf]\nflwo = sync\n")
        result = self.gpubuf("config", "--config", "a.ini", status=1)
        self.assertEqual(result.stdout, "")
        self.assertIn(
            "a.ini:2: unknown key 'flwo' in [gpubuf]; did you mean 'flow'?",
            result.stderr,
        )
        for command in ("info", "config", "check"):
            self.gpubuf(command, "--no-such-flag", status=2)
            manual = (SOURCE / f"tools/gpubuf/man/gpubuf-{command}.1").read_text()
            for flag in re.findall(r"--\w+", self.gpubuf(command, "--help").stdout):
                self.assertIn(flag.replace("-", r"\-"), manual)


if __name__ == "__main__":
    unittest.main()

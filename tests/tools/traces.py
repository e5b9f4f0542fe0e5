"""gpubuf replay and gpubuf tune, and what all commands share."""

from __future__ import annotations

import csv
import json
import resource
import shutil
import subprocess
import unittest
from xml.etree import ElementTree

from harness import BUILD, ON_STANDIN, SOURCE, CommandTest

SAMPLES = SOURCE / "examples/traces"
SCIENCE = SAMPLES / "cupy-science.csv.gz"
SCIENCE_LIVE = 2728718499
ON_HOST = ("--set", "pool.upstream=host")
SMALL = "Action,Pointer,Size\nallocate,0x1,3000000\nallocate,0x2,5000000\nfree,0x1,3000000\n"
TWO_DEVICES = f"""Action,Pointer,Size,Stream,Device
allocate,1,{100 << 20},0,0
allocate,2,{60 << 20},0,1
allocate,3,{60 << 20},0,1
"""


class TracesTest(CommandTest):
    def replay(self, *words: object, **environment: object) -> dict:
        return json.loads(self.gpubuf("replay", "--json", *words, **environment).stdout)

    def small(self, name: str = "small.csv") -> str:
        (self.folder / name).write_text(SMALL)
        return name

    def test_replay_reports_the_figures(self) -> None:
        report = self.replay(SCIENCE, *ON_HOST)
        self.assertEqual(
            (report["events"], report["peak_live_bytes"]), (5367, SCIENCE_LIVE)
        )
        self.assertEqual(report["peak_in_use_bytes"], SCIENCE_LIVE)
        self.assertGreaterEqual(report["peak_reserved_bytes"], SCIENCE_LIVE)
        self.assertGreater(report["ns_per_op"], 0)
        self.assertRegex(
            self.gpubuf("replay", SCIENCE, *ON_HOST).stdout, r"events +5367"
        )

    def test_replay_falls_back_without_a_gpu(self) -> None:
        report = self.replay(
            self.small(), GPUBUF_STANDIN_DEVICES=0, CUDA_VISIBLE_DEVICES=""
        )
        self.assertEqual(
            (report["has_device"], report["peak_reserved_bytes"]), (False, 8 << 20)
        )

    def test_many_passes_reserve_no_more(self) -> None:
        few, many = (self.replay(SCIENCE, *ON_HOST, "--passes", n) for n in (2, 20))
        self.assertEqual(few["peak_reserved_bytes"], many["peak_reserved_bytes"])

    def test_the_limit_holds_over_host(self) -> None:
        limit = SCIENCE_LIVE * 102 // 100
        report = self.replay(SCIENCE, *ON_HOST, f"--set=gpubuf.device_limit={limit}")
        self.assertLessEqual(report["peak_reserved_bytes"], limit)

    def test_running_out_names_the_row(self) -> None:
        result = self.gpubuf(
            "replay", self.small(), *ON_HOST, "--set", "device_limit=6M", status=1
        )
        self.assertRegex(result.stderr, "small.csv: row 3: out of memory.*device_limit")
        self.assertEqual(result.stdout, "")

    def picture_text(self) -> str:
        return " ".join(ElementTree.parse(self.folder / "m.svg").getroot().itertext())

    def test_the_plot_of_a_failure_shows_the_limit_and_the_request(self) -> None:
        for limit, request in {
            6: "row 3, pass 1: a request for 4.77 MiB with 2.86 MiB live",
            2: "row 2, pass 1: a request for 2.86 MiB with 0 B live",
        }.items():
            words = "--plot", "m.svg", f"--set=device_limit={limit}MiB"
            self.gpubuf("replay", self.small(), *ON_HOST, *words, status=1)
            self.assertIn(f"device_limit: {limit}.00 MiB", self.picture_text())
            self.assertIn(request, self.picture_text())

    def test_each_device_has_the_whole_limit_however_many_there_are(self) -> None:
        (self.folder / "two.csv").write_text(TWO_DEVICES)
        for gpus in (0, 1, 2) if ON_STANDIN else (0,):
            machine = {"GPUBUF_STANDIN_DEVICES": gpus, "CUDA_VISIBLE_DEVICES": ""}
            report = self.replay("two.csv", "--set=device_limit=128MiB", **machine)
            self.assertEqual(
                [
                    (each["number"], each["peak_live_bytes"])
                    for each in report["devices"]
                ],
                [(0, 100 << 20), (1, 120 << 20)],
            )
            for each in report["devices"]:
                self.assertIn(
                    each["peak_reserved_bytes"],
                    range(each["peak_live_bytes"], (128 << 20) + 1),
                )
            words = "--set=device_limit=110MiB", "--plot", "m.svg"
            result = self.gpubuf("replay", "two.csv", *words, status=1, **machine)
            self.assertRegex(result.stderr, "row 4: out of memory.* for device 1")
            self.assertRegex(self.picture_text(), "(?s)device 0.*device 1.*row 4")

    def test_tune_and_bench_take_several_devices(self) -> None:
        (self.folder / "two.csv").write_text(TWO_DEVICES)
        result = self.gpubuf("tune", "two.csv", *ON_HOST, "--set=device_limit=128MiB")
        self.assertRegex(result.stdout, r"; \* pool.* 1\.00\d x live")
        result = self.gpubuf("bench", "two.csv", "--quick", "--only=traces", *ON_HOST)
        self.assertIn("device 1 of two", result.stdout)

    @unittest.skipUnless(ON_STANDIN, "needs the stand-in driver")
    def test_rows_are_played_and_recorded_on_their_devices(self) -> None:
        def devices_used(rows: str, *words: str) -> set[str]:
            (self.folder / "t.csv").write_text(rows)
            self.replay(
                "t.csv", *words, GPUBUF_STRATEGY="trace", GPUBUF_STANDIN_DEVICES=3
            )
            with (self.folder / "gpubuf-trace.csv").open() as recorded:
                return {row["Device"] for row in csv.DictReader(recorded)}

        one = "Action,Pointer,Size,Device\nallocate,1,5,{}\n"
        self.assertEqual(devices_used(TWO_DEVICES), {"0", "1"})
        self.assertEqual(devices_used(one.format(2)), {"2"})
        self.assertEqual(devices_used(one.format(2), "--set=device=1"), {"1"})
        self.assertEqual(devices_used(one.format(7)), {"0"})

    def test_what_is_left_out_is_warned_of(self) -> None:
        (self.folder / "t.csv").write_text(
            "Action,Pointer,Size,Device\nallocate,1,500,cuda:0\nallocate,2,12"
        )
        result = self.gpubuf("replay", "t.csv", "--json", *ON_HOST)
        self.assertIn("warning: t.csv: row 3, the last, is cut short", result.stderr)
        self.assertIn("row 2: the Device is not a number", result.stderr)
        self.assertEqual(json.loads(result.stdout)["peak_live_bytes"], 500)

    def test_standard_input_may_be_gzip(self) -> None:
        command = [BUILD / "tools/gpubuf/gpubuf", "replay", "-", "--json", *ON_HOST]
        result = subprocess.run(
            command, input=SCIENCE.read_bytes(), capture_output=True, check=True
        )
        self.assertEqual(json.loads(result.stdout)["events"], 5367)

    def test_a_cut_gzip_file_is_refused(self) -> None:
        (self.folder / "cut.gz").write_bytes(SCIENCE.read_bytes()[:9000])
        self.assertIn("cut short", self.gpubuf("replay", "cut.gz", status=1).stderr)

    def test_a_name_stays_text_in_json_and_svg(self) -> None:
        name = self.small('<a> & "b"\\\té.csv')
        self.assertEqual(self.replay(name, *ON_HOST, "--plot", "m.svg")["trace"], name)
        picture = ElementTree.parse(self.folder / "m.svg").getroot()
        self.assertIn('<a> & "b"', "".join(picture.itertext()))
        self.assertIn("peak 7.63 MiB", "".join(picture.itertext()))
        self.assertIsNotNone(picture.find("{*}polyline"))

    def test_the_trace_is_never_overwritten(self) -> None:
        name = self.small()
        self.gpubuf("replay", name, "--plot", name, status=2)
        self.gpubuf(
            "replay", name, status=1, GPUBUF_STRATEGY="trace", GPUBUF_TRACE_FILE=name
        )
        self.assertEqual((self.folder / name).read_text(), SMALL)

    def test_a_plot_that_cannot_be_written_fails(self) -> None:
        result = self.gpubuf(
            "replay", self.small(), *ON_HOST, "--plot", "no/m.svg", status=1
        )
        self.assertIn("no/m.svg", result.stderr)

    def test_a_recording_replays(self) -> None:
        self.replay(self.small(), *ON_HOST, "--passes=2", GPUBUF_STRATEGY="trace")
        report = self.replay("gpubuf-trace.csv", *ON_HOST)
        self.assertEqual((report["events"], report["peak_live_bytes"]), (8, 8000000))

    def test_tune_prints_a_usable_file(self) -> None:
        shutil.copy(SCIENCE, self.folder / "t.gz")
        result = self.gpubuf("tune", "t.gz", *ON_HOST, "--set", "device_limit=3G")
        self.assertIn("[1/7]", result.stderr)
        self.assertRegex(result.stdout, r"; \* pool.* 1\.0([01]\d|20) x live")
        (self.folder / "tuned.ini").write_text(result.stdout)
        report = self.replay("t.gz", "--config", "tuned.ini")
        self.assertFalse(report["has_device"])
        self.assertLessEqual(report["peak_reserved_bytes"], 3 << 30)

    def test_tune_picks_what_reserves_least(self) -> None:
        rows = [
            f"{action},1,{60 << 20},{stream}"
            for stream in (0, 1)
            for action in ("allocate", "free")
        ]
        (self.folder / "two.csv").write_text(
            "\n".join(["Action,Pointer,Size,Stream", *rows])
        )
        report = json.loads(self.gpubuf("tune", "two.csv", "--json", *ON_HOST).stdout)
        self.assertIn("context_cache = 0", report["best"])
        self.assertIn("context_cache = 0", report["ini"])

    def test_tune_output_keeps_the_users_settings(self) -> None:
        saved = self.folder / "real.ini"
        saved.write_text(
            "[gpubuf]\ndevice_limit = 1GiB\n[pool]\nupstream = host\n"
            "[timeline]\nupstream = sync\n"
        )
        saved.chmod(0o640)
        (self.folder / "link.ini").symlink_to(saved)
        words = "tune", self.small(), "--config=link.ini", "--output=link.ini"
        printed = self.gpubuf(*words, GPUBUF_TRACE_FILE="not-kept.csv").stdout
        self.assertEqual(saved.read_text(), printed)
        self.assertEqual(saved.stat().st_mode & 0o777, 0o640)
        for kept in (
            "device_limit = 1GiB",
            "upstream = host",
            "[timeline]\nupstream = sync",
        ):
            self.assertIn(kept, printed)
        self.assertNotIn("not-kept", printed)
        self.assertEqual(len(list(self.folder.iterdir())), 3)
        self.gpubuf(*words)

    def test_tune_output_is_left_alone_on_failure(self) -> None:
        settings = "[gpubuf]\ndevice_limit = 1MiB\n"
        (self.folder / "a.ini").write_text(settings)
        name = self.small()
        self.gpubuf(
            "tune", name, "--config=a.ini", "--output=a.ini", *ON_HOST, status=1
        )
        self.gpubuf("tune", "no.csv", "--output=a.ini", status=1)
        self.gpubuf("tune", name, "--output", name, status=2)
        self.gpubuf("tune", name, "--output=no/a.ini", *ON_HOST, status=1)
        full = subprocess.run(
            [BUILD / "tools/gpubuf/gpubuf", "tune", name, "--output=a.ini", *ON_HOST],
            cwd=self.folder,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
            capture_output=True,
            check=False,
        )
        self.assertIn(b"cannot write a.ini", full.stderr)
        self.assertEqual(
            {path.name: path.read_text() for path in self.folder.iterdir()},
            {"a.ini": settings, name: SMALL},
        )

    def test_tune_fails_if_nothing_completes(self) -> None:
        result = self.gpubuf(
            "tune", self.small(), *ON_HOST, "--set", "device_limit=1M", status=1
        )
        self.assertIn("no candidate completes; row 2", result.stderr)

    def test_every_command_has_help_and_a_man_page(self) -> None:
        lines = self.gpubuf("--help").stdout.splitlines()
        commands = [line.split()[0] for line in lines if line.startswith("  ")]
        self.assertIn("replay", commands)
        for command in commands:
            page = (
                (SOURCE / f"tools/gpubuf/man/gpubuf-{command}.1")
                .read_text()
                .replace("\\", "")
            )
            for line in self.gpubuf(command, "--help").stdout.splitlines():
                if line.startswith("  --"):
                    self.assertIn(line.split()[0], page)

    def test_a_wrong_command_line_exits_with_2(self) -> None:
        for words in (
            "",
            "nonsense",
            "replay",
            "replay a b",
            "replay a --jsn",
            "replay a --js",
            "replay a --plot",
            "replay a --json=1",
            "replay a --passes 1",
        ):
            self.assertIn("--help", self.gpubuf(*words.split(), status=2).stderr)
        self.assertIn(
            "No such file", self.gpubuf("replay", "--", "-x", status=1).stderr
        )


if __name__ == "__main__":
    unittest.main()

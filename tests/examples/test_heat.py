"""examples/heat, and the options that all the examples share."""

import struct
import unittest
import zlib

from example_case import (
    MIRRORED,
    POOL,
    ExampleCase,
    needs_gpu,
    needs_standin,
    numbers_after,
)

SMALL = ("--size=48", "--steps=40")


class Heat(ExampleCase):
    name = "heat"

    def picture(self):
        png = (self.folder / "heat.png").read_bytes()
        self.assertEqual(png[:8], b"\x89PNG\r\n\x1a\n")
        at, chunks = 8, {}
        while at < len(png):
            end = at + 8 + int.from_bytes(png[at : at + 4], "big")
            self.assertEqual(
                zlib.crc32(png[at + 4 : end]).to_bytes(4, "big"), png[end : end + 4]
            )
            chunks[png[at + 4 : at + 8]] = png[at + 8 : end]
            at = end + 4
        return struct.unpack(">II", chunks[b"IHDR"][:8]), zlib.decompress(
            chunks[b"IDAT"]
        )

    def test_every_strategy_and_flow(self):
        self.passes_everywhere(*SMALL)

    @needs_gpu
    def test_only_edits_and_snapshots_move(self):
        grid = 48 * 48 * 4
        for stack in MIRRORED:
            output = self.passes(*SMALL, stack=stack)
            self.assertEqual(
                numbers_after("by gpubuf", output), [grid + 39 * 3 * 4, 4 * grid]
            )
            self.assertEqual(
                numbers_after("by whole copies", output), [40 * grid, 40 * grid]
            )

    def test_real_kernels_on_opencl(self):
        grid = 48 * 48 * 4
        for choices in (
            {},
            {"settings": ("strategy=opencl",)},
            {"settings": ("flow=sync",)},
            {"discrete": True},
        ):
            output = self.passes_on_opencl(*SMALL, **choices)
            self.assertEqual(
                numbers_after("by gpubuf", output), [grid + 39 * 3 * 4, 4 * grid]
            )
        self.passes_on_opencl("--size=19", "--steps=9", settings=("flow=check",))
        self.passes_on_opencl(self.write("in.pgm", b"P2 1 5 9 1 2 3 4 5"), "--steps=3")

    @needs_standin
    def test_the_check_can_fail(self):
        self.notices_spoilt_kernels(*SMALL)

    @needs_standin
    def test_a_driver_that_cannot_launch_leaves_the_work_to_the_cpu(self):
        self.assertIn("on the CPU", self.passes(*SMALL, stack=POOL, shipped=True))

    def test_a_step_spreads_an_eighth_to_each_neighbour(self):
        pixels = bytearray(9 * 9)
        pixels[4 * 9 + 4] = 255
        self.passes(self.write("dot.pgm", b"P5 9 9 255\n" + pixels), "--steps=1")
        (width, height), lines = self.picture()
        self.assertEqual((width, height), (4 * 9 + 3 * 4, 9))
        centre = 4 * (1 + 3 * width) + 1 + 3 * (width - 5)
        self.assertEqual(tuple(lines[centre - 3 : centre + 3]), (95, 0, 0, 255, 127, 0))

    def test_every_kind_of_pgm_gives_the_same_picture(self):
        pictures = set()
        for image in (
            b"P5\n3 2\n255\n\x00\x33\xff\x66\x00\x33",
            b"P2\r\n# a comment\r\n3 2 # another\r\n5\r\n0 1 5\r\n2 0 1",
            b"P5 3 2 1280\n\0\0\1\0\5\0\2\0\0\0\1\0",
        ):
            self.passes(self.write("in.pgm", image), "--steps=1")
            pictures.add(self.picture())
        self.assertEqual(len(pictures), 1)

    @needs_gpu
    def test_one_row_and_one_column(self):
        for size in (b"5 1", b"1 5"):
            self.passes(
                self.write("in.pgm", b"P2 %s 9 1 2 3 4 5" % size),
                "--steps=3",
                stack=POOL,
            )

    def test_bad_images(self):
        for image, cause in (
            (b"", "not a PGM"),
            (b"P6 1 1 255 abc", "not a PGM"),
            (b"P5 0 1 255 ", "width"),
            (b"P5 1 99999999999999999999 255 ", "height"),
            (b"P5 1 1 65536 ab", "largest grey"),
            (b"P5 2 2 255 abc", "ends after 3 of its 4"),
            (b"P2 2 1 9 1 10", "pixel 2"),
            (b"P2 2 1 9 1 x", "pixel 2"),
        ):
            with self.subTest(image=image):
                self.fails(cause, self.write("bad.pgm", image))
        self.fails("No such file", "missing.pgm")
        self.fails("Is a directory", ".")

    def test_bad_output_and_settings(self):
        self.fails("cannot write", *SMALL, "--output", "missing/heat.png")
        for size in ("--size=4", "--size=300"):  # it fails at the close, or earlier
            self.fails("/dev/full: No space", size, "--steps=1", "--output=/dev/full")
        self.fails("missing.ini", "--config", "missing.ini")
        self.fails("strategy", "--set", "gpubuf.stratgy=host")

    def test_options(self):
        self.assertIn("--steps N", self.start("--help").stdout)
        for cause, *arguments in (
            ("unknown option", "--step=1"),
            ("whole number", "--steps=-1"),
            ("whole number", "--size", "1x"),
            ("whole number", "--size=32769"),
            ("unexpected argument", "a.pgm", "b.pgm"),
        ):
            self.fails(cause, *arguments, status=2)
        self.fails("unknown option '-x'", "-x", status=2)
        self.assertIn("--steps N", self.start("-h").stdout)
        image = self.write("-dash.pgm", b"P2 1 1 9 1")
        self.passes("--steps", "1", "--set=strategy=host", "--", image, stack=())
        self.fails("needs a value", "--steps", status=2, stack=())


if __name__ == "__main__":
    unittest.main()

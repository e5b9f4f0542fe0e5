"""examples/layers."""

import array
import re
import unittest

from example_case import (
    CHECK,
    GPU_STACKS,
    HOST,
    MIRRORED,
    POOL,
    ExampleCase,
    needs_gpu,
    needs_standin,
)

SMALL = ("--layers=3", "--width=37", "--batch=2", "--passes=2")
LAYER = 4 * 256 * 256
# 24 layers, of which 12 fit.
TOO_LARGE = ("--layers=24", "--width=256", "--batch=1", "--passes=8")
HALF = f"gpubuf.device_limit={12 * LAYER}"


def layers_uploaded_when_warm(output):
    """The mean over the passes from the fifth on."""
    uploads = [int(each) for each in re.findall(r"uploaded (\d+)", output)][4:]
    return sum(uploads) / len(uploads) / LAYER


class Layers(ExampleCase):
    name = "layers"

    def test_every_strategy_and_flow(self):
        self.passes_everywhere(*SMALL)

    @needs_gpu
    def test_weights_that_fit_move_once(self):
        output = self.passes(*TOO_LARGE, stack=POOL)
        self.assertLess(layers_uploaded_when_warm(output), 0.01)

    @needs_standin
    def test_the_loop_is_learned_where_lru_uploads_everything(self):
        # The clock gives the worker thread its turns, however busy this machine is.
        clock = {"GPUBUF_STANDIN_CLOCK": "1"}
        learned = self.passes(*TOO_LARGE, stack=(*POOL, HALF), env=clock)
        self.assertLess(layers_uploaded_when_warm(learned), 18)
        lru = self.passes(*TOO_LARGE, stack=(*POOL, HALF, "async.learn_loops=false"))
        self.assertEqual(round(layers_uploaded_when_warm(lru)), 24)

    @needs_gpu
    def test_half_of_the_weights_is_room_enough(self):
        for stack in (*MIRRORED, POOL + CHECK):
            with self.subTest(stack=stack):
                self.passes(*TOO_LARGE, stack=(*stack, HALF))

    def test_real_kernels_on_opencl(self):
        self.passes_on_opencl(*SMALL)
        output = self.passes_on_opencl(*TOO_LARGE, settings=(HALF,), discrete=True)
        self.assertGreater(layers_uploaded_when_warm(output), 10)

    def test_a_read_only_file_of_weights_gives_the_layers(self):
        weights = array.array("f", [1, -2, 3, 4] * 5).tobytes()
        (self.folder / self.write("weights.bin", weights)).chmod(0o444)
        for stack in (HOST, *GPU_STACKS):
            output = self.passes("weights.bin", "--width=2", "--batch=3", stack=stack)
            self.assertIn("5 layers of width 2", output)
        self.assertEqual((self.folder / "weights.bin").read_bytes(), weights)

    def test_bad_weights_are_named(self):
        nan = array.array("f", [1, 1, 1, 1, 1, float("nan"), 1, 1]).tobytes()
        self.fails("layer 1", self.write("nan.bin", nan), "--width=2")
        self.fails("has 17 bytes", self.write("cut.bin", bytes(17)), "--width=2")
        self.fails("has 0 bytes", self.write("empty.bin", b""), "--width=2")
        self.fails("not a regular file", ".", "--width=2")
        self.fails("absent.bin", "absent.bin", "--width=2")
        self.fails("--width", "cut.bin", status=2)
        self.fails("/absent", *SMALL, env={"TMPDIR": "/absent"})

    @needs_standin
    def test_the_check_can_fail(self):
        self.notices_spoilt_kernels(*SMALL)


if __name__ == "__main__":
    unittest.main()

"""examples/particles."""

import unittest

from example_case import (
    MIRRORED,
    OPENCL,
    POOL,
    ExampleCase,
    needs_gpu,
    needs_standin,
    numbers_after,
)
from opencl import opencl_or_skip

STEPS, RATE = 30, 700
SMALL = (f"--steps={STEPS}", f"--rate={RATE}")


class Particles(ExampleCase):
    name = "particles"

    def test_every_strategy_with_and_without_the_check_flow(self):
        self.passes_everywhere(*SMALL)

    def test_the_shipped_program_on_the_cpu(self):
        self.assertIn("on the CPU", self.passes(*SMALL, shipped=True))

    def test_the_cpu_takes_over_from_opencl(self):
        opencl_or_skip(False)
        output = self.passes(*SMALL, stack=OPENCL, shipped=True)
        self.assertIn("on the CPU", output)

    @needs_gpu
    def test_each_particle_goes_to_the_gpu_once_and_only_the_last_come_back(self):
        for stack in MIRRORED:
            output = self.passes(*SMALL, stack=stack)
            left, size = numbers_after("particles left", output)
            self.assertGreater(left, 10 * RATE)
            self.assertEqual(
                numbers_after("bytes to the GPU", output),
                [STEPS * RATE * size, left * size],
            )

    @needs_gpu
    def test_an_array_that_becomes_empty(self):
        output = self.passes("--steps=1", "--rate=3", stack=POOL)
        self.assertEqual(numbers_after("particles left", output)[0], 0)

    @needs_gpu
    def test_a_shortage_is_named(self):
        limited = (*POOL, "gpubuf.device_limit=2MiB")
        self.fails("device_limit", "--rate=200000", stack=limited)

    @needs_standin
    def test_the_check_can_fail(self):
        self.notices_spoilt_kernels(*SMALL)


if __name__ == "__main__":
    unittest.main()

"""examples/bigmul."""

import array
import os
import pty
import subprocess
import unittest

from example_case import (
    BUILD,
    CHECK,
    GPU_STACKS,
    HOST,
    MIRRORED,
    POOL,
    ExampleCase,
    needs_gpu,
    needs_standin,
    numbers_after,
)

RAGGED = (
    "--size=65",
    "--tile=16",
)  # The last tile of each row and column is one element wide.


class BigProduct(ExampleCase):
    name = "bigmul"

    def test_every_strategy_and_flow(self):
        self.passes_everywhere(*RAGGED)

    @needs_gpu
    def test_each_byte_moves_once_when_all_fits(self):
        matrix = 4 * 256 * 256
        output = self.passes("--size=256", stack=POOL)
        self.assertEqual(numbers_after("moved", output)[:2], [2 * matrix, matrix])

    @needs_gpu
    def test_a_quarter_of_the_data_is_room_enough(self):
        matrix = 4 * 1024 * 1024
        limit = 3 * matrix // 4
        for stack in (*MIRRORED, POOL + CHECK):
            with self.subTest(stack=stack):
                output = self.passes(
                    "--size=1024", stack=(*stack, f"gpubuf.device_limit={limit}")
                )
                _, down, peak = numbers_after("moved", output)
                self.assertEqual(down, matrix)
                self.assertLessEqual(peak, limit)

    def test_real_kernels_on_opencl(self):
        for settings in ((), ("strategy=opencl",), CHECK):
            self.passes_on_opencl(*RAGGED, settings=settings)
        self.passes_on_opencl("--size=70", "--tile=37", "--file=mapped.bin")

    def test_a_quarter_of_the_data_is_room_enough_on_opencl(self):
        matrix = 4 * 256 * 256
        limit = 3 * matrix // 4
        for discrete in (False, True):
            output = self.passes_on_opencl(
                "--size=256", settings=(f"device_limit={limit}",), discrete=discrete
            )
            up, down, peak = numbers_after("moved", output)
            self.assertGreater(up, 2 * matrix)
            self.assertEqual(down, matrix)
            self.assertLessEqual(peak, limit)

    def test_the_benchmark_on_opencl_has_no_cublas_row(self):
        output = self.passes_on_opencl("--benchmark", "--size=256", "--repeats=1")
        self.assertIn("streaming", output)
        self.assertNotIn("cuBLAS", output)

    @needs_gpu
    def test_tiles_that_cannot_fit_name_the_setting(self):
        tight = (*POOL, "gpubuf.device_limit=2MiB")
        self.fails("device_limit", "--size=1024", "--tile=1024", stack=tight)

    def test_a_mapped_file_ends_up_holding_the_product(self):
        n = 20
        for number, stack in enumerate((HOST, *GPU_STACKS)):
            self.passes(f"--size={n}", "--tile=8", f"--file={number}.bin", stack=stack)
            values = array.array("f", (self.folder / f"{number}.bin").read_bytes())
            a, b, c = (values[i * n * n : (i + 1) * n * n] for i in range(3))
            product = [
                sum(a[i * n + k] * b[k * n + j] for k in range(n))
                for i in range(n)
                for j in range(n)
            ]
            self.assertTrue(any(product))
            self.assertEqual(list(c), product)

    def test_an_existing_file_is_left_alone(self):
        self.fails("File exists", "--size=8", "--file", self.write("precious", b"data"))
        self.assertEqual((self.folder / "precious").read_bytes(), b"data")

    @needs_standin
    def test_the_check_can_fail(self):
        self.notices_spoilt_kernels(*RAGGED)

    @needs_gpu
    def test_the_benchmark_has_every_row(self):
        output = self.passes("--benchmark", "--size=1024", "--repeats=1", stack=POOL)
        for row in (
            "in memory",
            "product, a quarter",
            "cuBLASXt",
            "page-locked",
            "streaming",
        ):
            self.assertIn(row, output)

    def test_the_benchmark_says_what_needs_a_gpu(self):
        self.assertIn(
            "need a GPU", self.passes("--benchmark", "--size=64", shipped=True)
        )

    def test_a_terminal_gets_a_progress_bar(self):
        screen, terminal = pty.openpty()
        command = [
            BUILD / "examples/bigmul/bigmul",
            "--size=8",
            "--tile=4",
            f"--set={HOST[0]}",
        ]
        subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
        os.close(terminal)
        with os.fdopen(screen, "rb", buffering=0) as shown:
            self.assertIn(b"\r[" + b"#" * 20 + b" " * 20 + b"]  50%", shown.read(4096))


if __name__ == "__main__":
    unittest.main()

"""examples/cg."""

import unittest

from example_case import (
    MIRRORED,
    OPENCL,
    POOL,
    ExampleCase,
    needs_gpu,
    needs_standin,
    numbers_after,
    opencl_or_skip,
)

SYMMETRIC = b"%%MatrixMarket matrix coordinate real symmetric\n"
GENERAL = b"%%MatrixMarket matrix coordinate real general\n"


class ConjugateGradient(ExampleCase):
    name = "cg"

    def test_every_strategy_and_flow(self):
        self.passes_everywhere("--size=16")

    def test_the_graph_on_every_strategy_and_flow(self):
        self.passes_everywhere("--size=16", "--graph")

    @needs_gpu
    def test_the_problem_goes_up_once_and_only_the_solution_comes_down(self):
        unknowns, entries, scalars = 256, 5 * 256 - 4 * 16, 80
        problem = 4 * (unknowns + 1) + 12 * entries + 3 * 8 * unknowns + scalars
        for stack in MIRRORED:
            output = self.passes("--size=16", "--graph", stack=stack)
            self.assertEqual(numbers_after("moved", output), [problem, 8 * unknowns])
            self.assertGreater(numbers_after("replayed", output)[1], 2)

    @needs_standin
    def test_the_check_can_fail(self):
        self.notices_spoilt_kernels("--size=16")

    @needs_standin
    def test_a_driver_that_cannot_launch_leaves_the_work_to_the_cpu(self):
        self.assertIn(
            "no graphs", self.passes("--size=8", "--graph", stack=POOL, shipped=True)
        )

    def test_on_opencl_the_cpu_does_the_work(self):
        opencl_or_skip()
        output = self.passes("--size=8", "--graph", stack=OPENCL, shipped=True)
        self.assertIn("on the CPU", output)

    def test_one_matrix_written_three_ways(self):
        outputs = {
            self.passes(self.write("a.mtx", text))
            for text in (
                SYMMETRIC + b"% note\n\n3 3 4\n1 1 4\n2 1 -1\n2 2 3\n3 3 2\n",
                GENERAL + b"3 3 6\n3 3 2\n1 2 -1\n2 1 -1\n2 2 1\n1 1 4e0\n2 2 2",
                b"%%MatrixMarket MATRIX Coordinate Integer Symmetric\r\n"
                + b" 3 3 4\r\n1 1 4\r\n1\t2\t-1\r\n2 2 3\r\n3 3 2\r\n\r\n",
            )
        }
        self.assertEqual(len(outputs), 1)
        self.assertIn("3 unknowns, 5 entries, on the CPU\n3 iterations", outputs.pop())

    def test_bad_matrices(self):
        for text, cause in (
            (b"", "a.mtx:1: not a Matrix Market"),
            (b"%%MatrixMarket matrix array real general\n", "only 'matrix coordinate'"),
            (SYMMETRIC, "size is missing"),
            (SYMMETRIC + b"2 3 3\n", "a.mtx:2: the matrix is not square"),
            (SYMMETRIC + b"900000000 900000000 1\n1 1 1\n", "fewer entries than rows"),
            (SYMMETRIC + b"2 2 2\n1 1 1\n", "ends after 1 of its 2"),
            (SYMMETRIC + b"1 1 1\n1 1 1\n1 1 1\n", "a.mtx:4: there are more entries"),
            (SYMMETRIC + b"1 1 1\n0 1 1\n", "a.mtx:3: the row"),
            (SYMMETRIC + b"1 1 1\n1 2 1\n", "a.mtx:3: the column"),
            (SYMMETRIC + b"1 1 1\n1 1 nan\n", "finite numbers"),
            (SYMMETRIC + b"1 1 1\n1 1 1,5\n", "finite numbers"),
            (SYMMETRIC + b"1 1 1\n1 1 1 2\n", "only a row"),
            (SYMMETRIC + b"1 1 1\n" + b" " * 5000 + b"1 1 1\n", "too long"),
            (SYMMETRIC + b"1 1 1\n1 1 0\n", "singular"),
            (SYMMETRIC + b"2 2 2\n1 1 1\n2 2 -1\n", "not positive definite"),
            (
                GENERAL + b"2 2 3\n1 1 2\n2 2 2\n2 1 1\n",
                "not symmetric at row 2, column 1",
            ),
        ):
            with self.subTest(cause=cause):
                self.fails(cause, self.write("a.mtx", text))
        self.fails("No such file", "missing.mtx")
        self.fails("Is a directory", ".")

    def test_too_few_iterations(self):
        self.fails("no convergence in 3 iterations", "--size=16", "--iterations=3")


if __name__ == "__main__":
    unittest.main()

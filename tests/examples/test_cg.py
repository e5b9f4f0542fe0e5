"""examples/cg."""

import gzip
import io
import tarfile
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


def chain(order):
    """A tridiagonal matrix, with the exponents that Matrix Market's own files have."""
    lines = [b"%d %d %d\n" % (order, order, 2 * order - 1)]
    lines += [b"%d %d  4.0000000000000e+00\n" % (i, i) for i in range(1, order + 1)]
    lines += [b"%d %d -1.0000000000000e+00\n" % (i + 1, i) for i in range(1, order)]
    return SYMMETRIC + b"".join(lines)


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

    def test_a_gzipped_matrix_reads_as_the_plain_one(self):
        text = chain(5000)
        plain = self.passes(self.write("a.mtx", text))
        self.assertIn("5000 unknowns, 14998 entries", plain)
        for name, content in (
            ("a.mtx.gz", gzip.compress(text)),
            ("misnamed.mtx", gzip.compress(text.rstrip())),
            ("unpacked-by-a-browser.mtx.gz", text),
            ("two-parts.gz", gzip.compress(text[:999]) + gzip.compress(text[999:])),
        ):
            self.assertEqual(self.passes(self.write(name, content)), plain)

    def test_a_damaged_download_is_refused(self):
        whole = gzip.compress(chain(5000))
        wrong_sum = whole[:-8] + bytes([whole[-8] ^ 1]) + whole[-7:]
        for content, cause in (
            (whole[: len(whole) // 2], "a.mtx.gz: unexpected end of file"),
            (whole[:-4], "a.mtx.gz: unexpected end of file"),
            (wrong_sum, "a.mtx.gz: incorrect data check"),
        ):
            self.fails(cause, self.write("a.mtx.gz", content))

    def archive(self, members):
        with tarfile.open(self.folder / "a.tar.gz", "w:gz") as archive:
            for name, content in members.items():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
        return "a.tar.gz"

    def test_suitesparses_archive_reads_as_the_matrix_in_it(self):
        text = chain(300)
        plain = self.passes(self.write("a.mtx", text))
        for members in (
            {"m/m.mtx": text},
            {"m/m_b.mtx": b"x" * 700, "m/m.mtx": text.rstrip(), "m/m_x.mtx": b"1 1 1"},
        ):
            self.assertEqual(self.passes(self.archive(members)), plain)
        self.fails("holds no NAME/NAME.mtx", self.archive({"m/m.rb": text}))
        cut = (self.folder / self.archive({"m/m.mtx": text})).read_bytes()[:-4]
        self.fails("unexpected end of file", self.write("a.tar.gz", cut))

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

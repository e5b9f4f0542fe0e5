"""examples/halo, on ranks of this machine that talk through shared memory."""

import os
import unittest

from example_case import (
    CHECK,
    GPU_STACKS,
    HOST,
    MIRRORED,
    POOL,
    SHARED,
    ExampleCase,
    needs_gpu,
    needs_standin,
    numbers_after,
)

SIZE, STEPS = 23, 8
SMALL = (f"--size={SIZE}", f"--steps={STEPS}")

os.environ.update(
    OMPI_ALLOW_RUN_AS_ROOT="1",
    OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1",
    OMPI_MCA_rmaps_base_oversubscribe="1",
    PRTE_MCA_rmaps_default_mapping_policy=":oversubscribe",
    OMPI_MCA_pml="ob1",
    OMPI_MCA_btl="self,vader",
    OMPI_MCA_oob_tcp_if_include="lo",
    OMPI_MCA_mpi_yield_when_idle="1",
    OMPI_MCA_odls_base_sigkill_timeout="0",
    GPUBUF_STANDIN_DEVICES="2",
    # Open MPI's own leaks are in modules that it unloads, so they cannot be suppressed by name.
    ASAN_OPTIONS=os.environ.get("ASAN_OPTIONS", "") + ":detect_leaks=0",
)


class Halo(ExampleCase):
    name = "halo"

    def use_ranks(self, count):
        self.launcher = (os.environ["MPIEXEC"], "-n", count)

    def test_one_three_and_eight_ranks_on_the_cpu(self):
        for ranks in (1, 3, 8):
            self.use_ranks(ranks)
            self.assertIn(f"{ranks} ranks", self.passes(*SMALL, shipped=True))

    def test_real_kernels_on_opencl(self):
        for ranks in (
            1,
            4,
        ):  # the first fills the kernel cache, or all four would compile
            self.use_ranks(ranks)
            self.passes_on_opencl(*SMALL)

    @needs_gpu
    def test_only_halo_bytes_leave_the_gpu(self):
        for ranks, cuts in ((2, 1), (8, 3)):
            self.use_ranks(ranks)
            for stack in MIRRORED if ranks == 2 else (POOL,):
                output = self.passes(*SMALL, stack=stack)
                faces = 2 * cuts * SIZE * SIZE
                self.assertEqual(
                    numbers_after("halo bytes sent", output), [4 * faces * STEPS]
                )
                # A cell on two faces need leave only once; at the first step none does.
                cells = SIZE**3 - (SIZE - 2) ** cuts * SIZE ** (3 - cuts)
                self.assertIn(
                    numbers_after("left the GPUs", output)[0],
                    range(4 * cells * (STEPS - 1), 4 * faces * (STEPS - 1) + 1),
                )

    @needs_gpu
    def test_grids_that_fit_only_as_windows(self):
        self.use_ranks(2)
        limit = ("gpubuf.strategy=pinned", "gpubuf.device_limit=62000")
        self.passes(*SMALL, stack=limit)

    def test_the_other_strategies_and_the_check_flow(self):
        self.use_ranks(4)
        for stack in (
            HOST + CHECK,
            *(s if s in SHARED else s + CHECK for s in GPU_STACKS),
        ):
            with self.subTest(stack=stack):
                self.passes(*SMALL, stack=stack)

    @needs_standin
    def test_the_cuda_aware_path_on_memory_that_plain_mpi_can_reach(self):
        self.use_ranks(4)
        self.passes(*SMALL, "--cuda-aware", stack=SHARED[1])

    @needs_standin
    def test_the_check_can_fail(self):
        self.use_ranks(2)
        self.notices_spoilt_kernels(*SMALL)

    def test_blocks_of_one_cell_and_of_none(self):
        self.use_ranks(4)
        self.passes("--size=2", "--steps=3", stack=POOL if GPU_STACKS else HOST)
        self.fails("cannot be split", "--size=1")


if __name__ == "__main__":
    unittest.main()

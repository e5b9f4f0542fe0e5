"""The Python module against NumPy, on the host strategy, on CUDA and on OpenCL."""

import copy
import gc
import os
import subprocess
import sys
import threading
import unittest
import weakref

import gpubuf
import numpy as np

VERSIONED = np.lib.NumpyVersion(np.__version__) >= "2.1.0"
if os.environ.get("REQUIRE_VERSIONED_DLPACK") and not VERSIONED:
    raise RuntimeError("this run is meant to test versioned DLPack, and cannot")

assert_equal = np.testing.assert_array_equal


class Case(unittest.TestCase):
    strategy = "host"
    flow = "async"

    def setUp(self):
        overrides = {
            "gpubuf.strategy": self.strategy,
            "gpubuf.flow": self.flow,
            "gpubuf.fallback": "none",
        }
        try:
            self.runtime = gpubuf.Runtime(overrides=overrides)
        except gpubuf.Error as error:
            if error.status == "GPUBUF_ERROR_NO_DEVICE":
                self.skipTest(str(error))
            raise
        self.addCleanup(self.runtime.close)

    def counting(self, shape, dtype="float32"):
        buffer = self.runtime.buffer(shape, dtype, label="counting")
        expected = np.arange(buffer.size).astype(dtype).reshape(shape)
        with self.runtime.host.action(buffer.writes()) as (view,):
            np.asarray(view)[...] = expected
        return buffer, expected


class Actions(Case):
    def test_ranges_and_tiles_match_numpy(self):
        buffer, expected = self.counting((4, 6))
        tile = buffer.updates(7, 3).tile(rows=2, row_stride=6)
        with self.runtime.device.action(tile, buffer.reads(18, 3), label="add") as (
            to,
            by,
        ):
            np.asarray(to)[...] += np.asarray(by)
        expected[1:3, 1:4] += expected[3, :3]
        assert_equal(np.from_dlpack(buffer), expected)

    def test_a_read_view_refuses_writes_and_ends_with_its_action(self):
        buffer, _ = self.counting(3)
        with self.runtime.host.action(buffer.reads()) as (view,):
            self.assertFalse(np.asarray(view).flags.writeable)
        with self.assertRaisesRegex(ValueError, "ended"):
            np.asarray(view)

    def test_an_exception_ends_the_action_and_keeps_what_was_written(self):
        buffer, _ = self.counting(3)
        with (
            self.assertRaises(KeyError),
            self.runtime.host.action(buffer.updates()) as (view,),
        ):
            np.asarray(view)[0] = 9
            raise KeyError
        with self.runtime.device.action(buffer.reads()) as (view,):
            assert_equal(np.asarray(view), [9, 1, 2])

    def test_a_conflict_in_one_thread_is_busy(self):
        buffer, _ = self.counting(3)
        with (
            self.runtime.host.action(buffer.updates()),
            self.assertRaises(gpubuf.Error) as caught,
        ):
            self.runtime.device.action(buffer.reads()).__enter__()
        self.assertEqual(caught.exception.status, "GPUBUF_ERROR_BUSY")

    def test_the_cpu_is_no_driver(self):
        self.assertEqual(self.runtime.driver, "none")

    def test_threads_take_turns(self):
        buffer, _ = self.counting(1, "int64")

        def add():
            for _ in range(200):
                with self.runtime.host.action(buffer.updates()) as (view,):
                    np.asarray(view)[0] += 1

        threads = [threading.Thread(target=add) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert_equal(np.from_dlpack(buffer), [800])


class DLPack(Case):
    def test_every_type_and_shape_goes_both_ways_without_a_copy(self):
        types = ["int8", "uint16", "int64", "float16", "float64", "complex64"]
        for dtype in types + (["bool"] if VERSIONED else []):
            for shape in ((), (5,), (2, 3, 4), (3, 0)):
                with self.subTest(dtype=dtype, shape=shape):
                    buffer, expected = self.counting(shape, dtype)
                    assert_equal(np.from_dlpack(buffer), expected, strict=True)
                    again = np.from_dlpack(self.runtime.from_dlpack(expected))
                    assert_equal(again, expected, strict=True)
                    self.assertTrue(not again.size or np.shares_memory(again, expected))

    def test_an_array_outlives_its_buffer_and_runtime(self):
        buffer, expected = self.counting(1 << 18)
        array = np.from_dlpack(buffer)
        buffer.close()
        self.runtime.close()
        assert_equal(array, expected)

    def test_an_import_lives_until_its_last_user_goes(self):
        array = np.ones(4)
        alive = weakref.ref(array)
        buffer = self.runtime.from_dlpack(array)
        unconsumed = buffer.__dlpack__(max_version=(1, 0))
        del array, buffer
        gc.collect()
        self.assertIsNotNone(alive())
        del unconsumed
        self.assertIsNone(alive())

    def test_a_refused_array_is_let_go(self):
        array = np.ones((4, 4))
        alive = weakref.ref(array)
        with self.assertRaisesRegex(BufferError, "contiguous"):
            self.runtime.from_dlpack(array.T)
        del array
        gc.collect()
        self.assertIsNone(alive())

    def test_requests_that_cannot_be_met(self):
        buffer, _ = self.counting(3)
        for request in ({"dl_device": (2, 0)}, {"stream": 1}):
            with self.assertRaises(BufferError):
                buffer.__dlpack__(**request)
        with self.assertRaisesRegex(BufferError, "read-only"):
            buffer.on(self.runtime.host, read_only=True).__dlpack__()

    @unittest.skipUnless(VERSIONED, "needs NumPy 2.1")
    def test_the_read_only_flag_goes_both_ways(self):
        array = np.arange(3.0)
        array.flags.writeable = False
        buffer = self.runtime.from_dlpack(array)
        self.assertTrue(buffer.read_only)
        self.assertFalse(np.from_dlpack(buffer).flags.writeable)
        with self.assertRaisesRegex(ValueError, "read-only"):
            buffer.updates()

    @unittest.skipUnless(VERSIONED, "needs NumPy 2.1")
    def test_writes_through_an_export_reach_the_buffer(self):
        buffer, _ = self.counting(3)
        np.from_dlpack(buffer)[1] = 7
        with self.runtime.device.action(buffer.reads()) as (view,):
            assert_equal(np.asarray(view), [0, 7, 2])


class Lifetime(Case):
    """The last release of an import, while another thread's action writes to it."""

    def setUp(self):
        super().setUp()
        self.array = np.zeros(4)
        self.buffer = self.runtime.from_dlpack(self.array)
        self.may_finish = threading.Event()
        self.addCleanup(self.may_finish.set)

    def start_writer(self):
        started = threading.Event()
        own = self.buffer.on(self.runtime.host)

        def write():
            with self.runtime.host.action(own.writes()) as (view,):
                own.close()
                started.set()
                self.may_finish.wait()
                np.asarray(view)[...] = 5

        writer = threading.Thread(target=write)
        writer.start()
        started.wait()
        return writer

    def finish_writer_soon(self):
        threading.Timer(0.05, self.may_finish.set).start()

    def another_action(self):
        return self.runtime.host.action(self.runtime.buffer(1, "int8").writes())

    def test_close_waits_for_it(self):
        self.start_writer()
        self.finish_writer_soon()
        self.buffer.close()
        assert_equal(self.array, [5] * 4)

    def test_a_deleter_waits_without_pythons_lock(self):
        capsule = self.buffer.__dlpack__()
        self.start_writer()
        self.buffer.close()
        self.finish_writer_soon()
        del capsule
        assert_equal(self.array, [5] * 4)

    def test_close_inside_an_action_is_busy_and_can_be_repeated(self):
        writer = self.start_writer()
        with self.another_action(), self.assertRaises(gpubuf.Error) as caught:
            self.buffer.close()
        self.assertEqual(caught.exception.status, "GPUBUF_ERROR_BUSY")
        self.assertFalse(self.buffer.closed)
        self.may_finish.set()
        writer.join()
        self.buffer.close()
        self.assertTrue(self.buffer.closed)

    def test_one_collected_inside_an_action_is_released_after_it(self):
        alive = weakref.ref(self.array)
        writer = self.start_writer()
        with self.another_action():
            del self.array, self.buffer
            self.assertIsNotNone(alive())
            self.may_finish.set()
            writer.join()
        self.assertIsNone(alive())


class Misuse(Case):
    def test_bad_arguments(self):
        buffer, _ = self.counting(3)
        for error, call in (
            (ValueError, lambda: self.runtime.buffer(-1, "int8")),
            (ValueError, lambda: self.runtime.buffer((2**40, 2**40), "int8")),
            (ValueError, lambda: self.runtime.buffer(1, "float")),
            (ValueError, lambda: self.runtime.host.prefetch(buffer.reads(0, -1))),
            (ValueError, lambda: self.runtime.context(2**32)),
            (ValueError, lambda: gpubuf.Runtime("a\0b")),
            (gpubuf.Error, lambda: self.runtime.host.prefetch(buffer.reads(2, 2))),
            (
                gpubuf.Error,
                lambda: gpubuf.Runtime(overrides={"gpubuf.stratgy": "host"}),
            ),
            (TypeError, lambda: copy.copy(buffer)),
        ):
            self.assertRaises(error, call)
        buffer.close()
        self.assertRaisesRegex(ValueError, "closed", buffer.__dlpack__)

    def test_a_runtime_that_reports_leaks_is_closed_all_the_same(self):
        overrides = {"gpubuf.strategy": "host", "gpubuf.flow": "check"}
        runtime = gpubuf.Runtime(overrides=overrides)
        with runtime.buffer(1, "int8"):
            self.assertRaises(gpubuf.Error, runtime.close)
        self.assertTrue(runtime.closed)

    def test_what_lives_until_exit_is_no_leak(self):
        program = """if True:
            import gpubuf, numpy
            runtime = gpubuf.Runtime(overrides={"gpubuf.strategy": "host", "gpubuf.flow": "check"})
            x, context = runtime.array([1, 2]), runtime.context()
            unfinished = context.action(x.updates())
            array = numpy.asarray(*unfinished.__enter__())
        """
        run = subprocess.run(
            [sys.executable, "-B", "-c", program], capture_output=True, check=True
        )
        self.assertEqual(run.stderr, b"")

    def test_running_out_is_a_memory_error(self):
        with self.assertRaises(MemoryError):
            np.from_dlpack(self.runtime.buffer(2**60, "int8"))

    def test_a_missing_library_says_what_to_do(self):
        command = [sys.executable, "-c", "import gpubuf; gpubuf.Runtime()"]
        env = {**os.environ, "GPUBUF_LIBRARY_PATH": "/nonexistent"}
        run = subprocess.run(
            command, env=env, capture_output=True, text=True, check=False
        )
        self.assertIn("set GPUBUF_LIBRARY_PATH", run.stderr)


class Mirrored(Case):
    strategy = "pool"

    def test_only_declared_bytes_go_to_the_gpu(self):
        buffer, _ = self.counting(100)
        with self.runtime.device.action(buffer.reads(10, 5)) as (view,):
            self.assertEqual(
                view.__cuda_array_interface__["stream"], self.runtime.device.stream
            )
            self.assertRaisesRegex(TypeError, "on a GPU", np.asarray, view)
        self.assertEqual(self.runtime.stats()["bytes_to_device"], 20)

    def test_a_collective_records_the_work_before_it(self):
        self.assertEqual(self.runtime.driver, "cuda")
        buffer = self.runtime.buffer(100, "int8")
        recorded = []
        for collective in (False, False, True):
            with self.runtime.device.action(buffer.writes(), collective=collective):
                recorded.append(self.runtime.stats()["events_recorded"])
        self.assertEqual(recorded[1:], [recorded[0], recorded[0] + 1])

    def test_a_write_that_never_began_is_cancelled(self):
        buffer, expected = self.counting(100)
        with self.assertRaises(KeyError), self.runtime.device.action(buffer.writes()):
            raise KeyError
        assert_equal(np.from_dlpack(buffer.on(self.runtime.host)), expected)

    def test_a_gpu_tensor_goes_out_and_comes_back(self):
        buffer, expected = self.counting((10, 10))
        self.assertEqual(buffer.__dlpack_device__(), (2, 0))
        again = self.runtime.from_dlpack(buffer)
        assert_equal(np.from_dlpack(again.on(self.runtime.host)), expected)
        self.assertEqual(self.runtime.stats()["bytes_to_host"], 400)


class OpenCL(Case):
    strategy = "opencl"

    def test_a_device_view_is_neither_cudas_nor_the_cpus(self):
        self.assertEqual(self.runtime.driver, "opencl")
        buffer, _ = self.counting(100)
        with self.runtime.device.action(buffer.reads()) as (view,):
            self.assertTrue(view.pointer)
            self.assertFalse(hasattr(view, "__cuda_array_interface__"))
            self.assertRaisesRegex(TypeError, "on a GPU", np.asarray, view)

    def test_only_the_host_side_is_exported(self):
        buffer, expected = self.counting(100)
        assert_equal(np.from_dlpack(buffer), expected)
        on_device = buffer.on(self.runtime.device)
        self.assertEqual(on_device.__dlpack_device__(), (4, 0))
        self.assertRaisesRegex(BufferError, "runtime.host", on_device.__dlpack__)
        self.assertRaises(BufferError, buffer.__dlpack__, dl_device=(2, 0))

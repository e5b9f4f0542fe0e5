"""Buffers as arrays: types, slices, filling, copying and resizing, and arrays that live too long."""

import ctypes
import gc
import random
import unittest

import gpubuf
import numpy as np
from test_module import VERSIONED, Case, assert_equal

try:
    import ml_dtypes
except ImportError:
    ml_dtypes = None

LARGE = 4 << 20  # Elements of a buffer whose small parts get host windows.


class Types(Case):
    def test_numpys_ways_to_name_a_type(self):
        for given in (np.float32, np.dtype("float32"), "f4", "=f4", "single"):
            buffer = self.runtime.buffer((np.int64(2), 3), given)
            self.assertEqual((buffer.dtype, buffer.shape), ("float32", (2, 3)))
            self.assertEqual((buffer.nbytes, buffer.itemsize, len(buffer)), (24, 4, 2))
            self.assertTrue(buffer.dtype == np.float32 and buffer.dtype != np.float64)
            self.assertIn(buffer.dtype, {"float32"})
        self.assertEqual(self.runtime.buffer(1, float).dtype, "float64")
        self.assertEqual(self.runtime.buffer(1, bool).dtype, "bool")

    def test_types_that_only_numpy_has(self):
        particle = np.dtype([("position", "f4", 3), ("id", "i2")])
        for dtype in (particle, ">i4", "M8[s]", "S3"):
            with self.subTest(dtype=dtype):
                expected = np.arange(6).astype(dtype)
                buffer = self.runtime.array(expected)
                with self.runtime.host.action(buffer[::2].updates()) as (view,):
                    np.asarray(view)[...] = expected[1]
                expected[::2] = expected[1]
                assert_equal(np.asarray(buffer), expected, strict=True)
                self.assertRaisesRegex(BufferError, "no type", buffer.__dlpack__)

    def test_what_is_no_element_type(self):
        for dtype in (object, "U", ("f4", 3), None, "int", "flaot32", 3):
            with self.assertRaisesRegex(ValueError, "dtype is a NumPy dtype"):
                self.runtime.buffer(1, dtype)

    def test_small_floats_go_through_dlpack(self):
        for dtype in ("bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"):
            again = self.runtime.from_dlpack(self.runtime.buffer((2, 3), dtype))
            self.assertEqual((again.dtype, again.shape), (dtype, (2, 3)))

    @unittest.skipUnless(ml_dtypes, "needs ml_dtypes")
    def test_small_floats_have_numbers(self):
        for dtype in (ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn):
            buffer = self.runtime.buffer(3, dtype)
            buffer.fill(1.5)
            assert_equal(buffer.numpy(), np.full(3, 1.5, dtype), strict=True)


class Contents(Case):
    def test_an_array_is_a_copy_and_says_so(self):
        buffer, expected = self.counting((2, 3))
        arrays = np.asarray(buffer), np.array(buffer), buffer.numpy()
        buffer.fill(9)
        for array in arrays:
            assert_equal(array, expected, strict=True)
        self.assertEqual([a.flags.writeable for a in arrays], [False, True, True])
        assert_equal(
            np.asarray(buffer, "int8"), np.full((2, 3), 9, "int8"), strict=True
        )
        self.assertRaisesRegex(ValueError, "copy", buffer.__array__, copy=False)

    def test_scalars_and_empty_buffers(self):
        for shape in ((), (0,), (3, 0)):
            buffer = self.runtime.buffer(shape, "int16")
            buffer.fill(4)
            assert_equal(buffer.copy().numpy(), np.full(shape, 4, "int16"), strict=True)
            self.assertTrue(buffer)

    def test_one_element_is_a_number(self):
        buffer, _ = self.counting((2, 3))
        self.assertEqual((buffer[1, 2], buffer[1][0], buffer[0, -1]), (5, 3, 2))
        self.assertFalse(buffer[0, 0])
        buffer[1, 1] += 2
        self.assertEqual(list(buffer[:, 1]), [1, 6])
        part = buffer[1, 2, ...]
        buffer[1] = [[7, 8, 9]]
        self.assertEqual((part.item(), float(part), int(part)), (9, 9, 9))

    def test_a_copy_is_independent(self):
        buffer, expected = self.counting((4, 5))
        whole, column = buffer.copy(), buffer[:, 2].copy()
        buffer.copy_from([1, 2, 3, 4, 5])
        assert_equal(whole.numpy(), expected)
        assert_equal(column.numpy(), expected[:, 2])
        assert_equal(buffer.numpy(), [[1, 2, 3, 4, 5]] * 4)

    def test_overlapping_parts_copy_as_in_numpy(self):
        buffer, expected = self.counting(9)
        buffer[2:] = buffer[:-2]
        expected[2:] = expected[:-2]
        assert_equal(buffer.numpy(), expected)

    def test_random_slices_match_numpy(self):
        rng = random.Random(1)
        buffer, expected = self.counting((4, 5, 7), "int32")

        def index(count):
            ends = (rng.choice([None, rng.randint(-count, count + 1)]) for _ in "ab")
            return rng.choice([rng.randrange(-count, count), *[slice(*ends)] * 3])

        for step in range(300):
            key = [index(count) for count in expected.shape]
            if step % 3 == 0:
                key[:2] = rng.choice([(1, slice(None, None, 2)), (slice(1, 4, 2), 3)])
            if step % 6 == 0:
                key[2] = slice(None, None, 3)
            key = (*key[: rng.randint(0, 3)], ...)
            with self.subTest(key=key):
                assert_equal(np.asarray(buffer[key]), expected[key], strict=True)
                if step % 2:
                    buffer[key] = expected[key] + step
                else:
                    with self.runtime.host.action(buffer[key].updates()) as (view,):
                        np.asarray(view)[...] += step
                expected[key] += step
                assert_equal(buffer.numpy(), expected)
        assert_equal(np.asarray(buffer[..., 1:6][1:, 2][::2]), expected[1::2, 2, 1:6])

    def test_a_box_has_three_dimensions(self):
        buffer, expected = self.counting((4, 5, 6))
        box = buffer.reads(37, 3).box(rows=2, row_stride=6, planes=3, plane_stride=30)
        with self.runtime.host.action(box) as (view,):
            assert_equal(np.asarray(view), expected[1:4, 1:3, 1:4])

    def test_a_refusal_changes_nothing(self):
        buffer, expected = self.counting((4, 4, 4))
        read_only = buffer.on(self.runtime.host, read_only=True)
        for error, call in (
            (IndexError, lambda: buffer[4]),
            (IndexError, lambda: buffer[0, 0, 0, 0]),
            (IndexError, lambda: buffer[::-1]),
            (TypeError, lambda: buffer[[0, 1]]),
            (TypeError, lambda: buffer[True]),
            (TypeError, lambda: self.runtime.host.prefetch(buffer)),
            (ValueError, lambda: buffer[::3, ::3, ::2].reads()),
            (ValueError, lambda: buffer.fill([1, 2])),
            (ValueError, lambda: buffer[:, 0, 0].fill([1, 2, 3, 4])),
            (ValueError, lambda: buffer.fill("one")),
            (ValueError, lambda: buffer.copy_from(np.ones(3))),
            (ValueError, lambda: buffer.resize(-1)),
            (ValueError, lambda: read_only.fill(1)),
            (ValueError, lambda: read_only[:, 0].fill(1)),
            (gpubuf.Error, lambda: buffer[1:].resize(3)),
        ):
            self.assertRaises(error, call)
        assert_equal(buffer.numpy(), expected)

    def test_resizing_keeps_the_rows_and_the_slices(self):
        buffer, expected = self.counting((3, 4))
        row = buffer[1]
        buffer.resize((3000, 4))
        row.fill(-1)
        buffer[3:] = 7
        expected[1] = -1
        assert_equal(buffer.numpy(), np.vstack([expected, np.full((2997, 4), 7)]))
        buffer.resize(5)
        assert_equal(buffer.numpy(), [0, 1, 2, 3, -1])

    def test_parts_outlive_a_shrinking_and_a_close(self):
        buffer, expected = self.counting((3, 4))
        with buffer[2] as row, buffer[:, 1] as column:
            buffer.resize(2)
            buffer.close()
            assert_equal(row.numpy(), expected[2])
            assert_equal(column.numpy(), expected[:, 1])
        self.assertEqual(self.runtime.stats()["buffers_live"], 0)

    def test_an_export_is_named_when_it_stops_a_resize(self):
        buffer, _ = self.counting(4)
        array = np.from_dlpack(buffer.on(self.runtime.host))
        self.assertRaisesRegex(gpubuf.Error, "from_dlpack", buffer.resize, 9)
        del array
        buffer.resize(9)

    def test_a_buffer_works_after_its_runtime_is_closed(self):
        buffer, expected = self.counting(4)
        self.runtime.close()
        buffer[:2].fill(5)
        assert_equal(buffer.copy().numpy(), [5, 5, *expected[2:]])

    @unittest.skipUnless(VERSIONED, "needs NumPy 2.1")
    def test_dlpack_copies_on_request(self):
        buffer, expected = self.counting(4)
        read_only = buffer.on(self.runtime.device, read_only=True)
        array = np.from_dlpack(read_only, device="cpu", copy=True)
        array += 1
        assert_equal(buffer.numpy(), expected)
        own = self.runtime.from_dlpack(array, copy=True)
        array += 1
        assert_equal(own.numpy(), expected + 1)


class ContentsOnCuda(Contents):
    strategy = "pool"

    def test_filling_and_copying_stay_on_the_device(self):
        buffer = self.runtime.buffer(1000, "float64")
        buffer.fill(0.1)
        duplicate = buffer.copy()
        assert_equal(duplicate[10:12].numpy(), [0.1, 0.1])
        stats = self.runtime.stats()
        self.assertEqual((stats["bytes_to_device"], stats["bytes_to_host"]), (0, 16))

    def test_an_operand_is_ready_once_it_has_arrived(self):
        buffer = self.runtime.buffer(1000, "int8")
        buffer.fill(3)
        self.assertFalse(self.runtime.host.is_ready(buffer.reads()))
        buffer.numpy()
        self.assertTrue(self.runtime.host.is_ready(buffer.reads()))

    def test_an_acquired_address_has_the_contents(self):
        buffer = self.runtime.buffer(3, "int8")
        buffer.fill(3)
        address = buffer.acquire(self.runtime.host, "read")
        self.assertEqual(ctypes.string_at(address, 3), b"\3\3\3")
        self.assertRaisesRegex(
            ValueError, "mode", buffer.acquire, self.runtime.host, "r"
        )

    def test_making_room_spills(self):
        if not hasattr(ctypes.CDLL("libcuda.so.1"), "gpubuf_standin_controls"):
            self.skipTest("it knows the stand-in's size, 8 GiB")
        buffer = self.runtime.buffer(64 << 20, "int8")
        with self.runtime.device.action(buffer.writes(0, 1)):
            pass
        self.runtime.device.make_room((8 << 30) - (32 << 20))
        self.assertEqual(self.runtime.stats()["device_resident"], 0)
        with self.assertRaises(gpubuf.OutOfMemoryError):
            self.runtime.device.make_room(1 << 50)


class Shared(unittest.TestCase):
    def test_each_reference_is_to_the_same_runtime(self):
        with gpubuf.Runtime.shared() as first:
            with gpubuf.Runtime.shared() as second:
                self.assertEqual(first.handle, second.handle)
                buffer = second.array([1, 2])
            with buffer, first.host.action(buffer.reads()) as (view,):
                assert_equal(np.asarray(view), [1, 2])


class Outliving(Case):
    def everything_goes(self, buffer):
        buffer.fill(0)
        self.runtime.trim()
        buffer.close()
        self.runtime.trim()
        self.runtime.close()
        gc.collect()

    def test_an_array_outlives_its_action_its_buffer_and_its_runtime(self):
        buffer = self.runtime.buffer((LARGE // 1024, 1024), "float32")
        arrays = []
        for part in (buffer[:2], buffer[5:9, 3:7], buffer[:600]):
            with self.runtime.host.action(part.writes()) as (view,):
                arrays.append(np.asarray(view)[1:])
                np.asarray(view)[...] = 3
            assert_equal(part[1].numpy(), 3)
        del part, view
        self.everything_goes(buffer)
        for array in arrays:
            array[:2] = 1
            assert_equal(array[:2], 1)

    def test_an_array_outlives_a_resize(self):
        buffer, expected = self.counting(1 << 18)
        with self.runtime.host.action(buffer[:].reads()) as (view,):
            array = np.asarray(view)
        buffer.resize(1 << 22)
        assert_equal(buffer[: 1 << 18].numpy(), expected)
        self.assertEqual(buffer.label, "counting")
        self.everything_goes(buffer)
        assert_equal(array, expected)

    def test_operands_alias_within_an_action_and_across_nested_ones(self):
        buffer = self.runtime.buffer((LARGE // 8, 8), "float32")
        buffer[:6] = expected = np.arange(48, dtype="float32").reshape(6, 8)
        host = self.runtime.host
        outer = buffer[:4, :4].updates(), buffer[2:6, 2:4].updates()
        with host.action(*outer) as (first, second):
            a = np.asarray(first)
            a += 1
            np.asarray(second)[...] *= 2
            with host.action(buffer[1, :4].updates()) as (nested,):
                np.asarray(nested)[...] *= 3
            with host.action(buffer[:3, 6].updates()) as (between,):
                np.asarray(between)[...] += 5
            a -= 7
        expected[:4, :4] += 1
        expected[2:6, 2:4] *= 2
        expected[1, :4] *= 3
        expected[:3, 6] += 5
        expected[:4, :4] -= 7
        assert_equal(buffer[:6].numpy(), expected)

    def test_the_memory_goes_with_the_last_array(self):
        buffer, _ = self.counting(100)
        with self.runtime.host.action(buffer.reads()) as (view,):
            array = np.asarray(view)
        buffer.close()
        del array
        self.assertEqual(self.runtime.stats()["buffers_live"], 0)


class OutlivingOnCuda(Outliving):
    strategy = "pool"

    def test_closing_an_import_still_writes_back(self):
        original = np.zeros(4)
        buffer = self.runtime.from_dlpack(original)
        with self.runtime.host.action(buffer.reads()) as (view,):
            array = np.asarray(view)
        buffer.fill(2, context=self.runtime.device)
        buffer.close()
        assert_equal([original, array], 2)

    def test_closing_an_import_writes_back_while_a_part_lives(self):
        original = np.zeros((2, 2))
        with self.runtime.from_dlpack(original) as buffer:
            row = buffer[1]
            row.fill(2, context=self.runtime.device)
        assert_equal(original, [[0, 0], [2, 2]])

    def test_a_small_part_does_not_page_lock_the_whole(self):
        buffer = self.runtime.buffer(LARGE, "float32")
        with self.runtime.host.action(buffer.writes(0, 4)) as (view,):
            np.asarray(view)[...] = 1
        self.assertLess(self.runtime.stats()["host_reserved"], buffer.nbytes)

    def test_a_resize_that_would_part_a_buffer_from_its_slices_is_refused(self):
        buffer, _ = self.counting(4)
        with self.runtime.host.action(buffer.reads()) as (view,):
            array = np.asarray(view)
        with buffer[:2]:
            self.assertRaisesRegex(BufferError, "delete the array", buffer.resize, 9)
            del array
            buffer.resize(9)


class OutlivingUnderCheck(Outliving):
    flow = "check"

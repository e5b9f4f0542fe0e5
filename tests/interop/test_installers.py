"""The hooks' installers, against mock frameworks that call them as the real ones do."""

import ctypes
import sys
import unittest
from ctypes import c_int, c_size_t, c_void_p
from unittest import mock

import gpubuf
from gpubuf import _library

MIB = 1 << 20
TOO_MUCH = 1 << 40


class CuPyOutOfMemoryError(MemoryError):
    pass


def reserved():
    return gpubuf.hooks_stats()["device_reserved"]


class Installers(unittest.TestCase):
    def setUp(self):
        try:
            gpubuf.hooks_stats()
        except gpubuf.Error as error:
            if error.status == "GPUBUF_ERROR_NO_DEVICE":
                self.skipTest(str(error))
            raise

    def test_torch_gets_all_four_entry_points(self):
        torch = mock.Mock()
        with mock.patch.dict(sys.modules, torch=torch):
            gpubuf.install_torch_allocator()
        pluggable = torch.cuda.memory.CUDAPluggableAllocator
        torch.cuda.memory.change_current_allocator.assert_called_once_with(
            pluggable.return_value
        )
        path, malloc_name, free_name = pluggable.call_args.args
        library = ctypes.CDLL(path)
        malloc = ctypes.CFUNCTYPE(c_void_p, c_size_t, c_int, c_void_p)(
            (malloc_name, library)
        )
        free = ctypes.CFUNCTYPE(None, c_void_p, c_size_t, c_int, c_void_p)(
            (free_name, library)
        )
        setters = pluggable.return_value.allocator.return_value
        record = ctypes.CFUNCTYPE(None, c_void_p, c_void_p)(
            *setters.set_record_stream_fn.call_args.args
        )
        empty_cache = ctypes.CFUNCTYPE(None)(*setters.set_reset_fn.call_args.args)

        block = malloc(MIB, 0, None)
        record(block, None)
        empty_cache()
        self.assertGreaterEqual(reserved(), MIB)
        free(block, MIB, 0, None)
        empty_cache()
        self.assertEqual(reserved(), 0)

    def test_cupy_gets_memory_and_its_own_exception(self):
        cupy = mock.Mock()
        cupy.cuda.memory.OutOfMemoryError = CuPyOutOfMemoryError
        cupy.cuda.get_current_stream.return_value.ptr = 0
        with mock.patch.dict(sys.modules, cupy=cupy):
            gpubuf.install_cupy_allocator()
        allocator = cupy.cuda.PythonFunctionAllocator
        cupy.cuda.set_allocator.assert_called_once_with(allocator.return_value.malloc)
        malloc, free = allocator.call_args.args

        block = malloc(MIB, 0)
        self.assertGreaterEqual(reserved(), MIB)
        free(block, 0)
        self.assertRaises(CuPyOutOfMemoryError, malloc, TOO_MUCH, 0)
        _library.library("hooks").gpubuf_torch_empty_cache()
        self.assertEqual(reserved(), 0)

    def test_the_bare_cupy_entry_point_raises_under_the_gil(self):
        entry = ("gpubuf_cupy_malloc", _library.library("hooks"))
        signature = (c_void_p, c_void_p, c_size_t, c_int)
        with self.assertRaisesRegex(MemoryError, "out of memory"):
            ctypes.PYFUNCTYPE(*signature)(entry)(None, TOO_MUCH, 0)
        self.assertIsNone(ctypes.CFUNCTYPE(*signature)(entry)(None, TOO_MUCH, 0))

"""The stand-in driver's controls (tests/standin/standin.h), for tests written in Python."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_size_t, c_uint64, c_void_p

READ, WRITE = 1, 2


class Traffic(ctypes.Structure):
    _fields_ = [
        (name, c_uint64)
        for name in (
            "to_device",
            "to_host",
            "within_device",
            "between_devices",
            "prefetched",
        )
    ]


class Range(ctypes.Structure):
    _fields_ = [
        ("address", c_void_p),
        ("bytes", c_size_t),
        ("mode", c_int),
        ("rows", c_size_t),
        ("pitch", c_size_t),
    ]


class Controls(ctypes.Structure):
    """The start of standin_controls. Those that are plain pointers are not used from Python."""

    _fields_ = [
        ("settings", c_void_p),
        ("reset", c_void_p),
        ("_calls", CFUNCTYPE(c_uint64, c_char_p)),
        ("host_waits", CFUNCTYPE(c_uint64)),
        ("traffic", CFUNCTYPE(Traffic)),
        ("reset_counters", CFUNCTYPE(None)),
        ("resources", c_void_p),
        ("pending", CFUNCTYPE(c_size_t)),
        ("fail_call", c_void_p),
        ("fail_named_call", c_void_p),
        ("failed_call", c_void_p),
        ("fail_allocations", c_void_p),
        ("take_memory", CFUNCTYPE(None, c_int, c_size_t)),
        ("stall", CFUNCTYPE(c_int, c_void_p)),
        ("release", CFUNCTYPE(c_int, c_void_p)),
        ("fault", c_void_p),
        (
            "_launch",
            CFUNCTYPE(
                c_int, c_void_p, c_void_p, c_void_p, c_size_t, POINTER(Range), c_size_t
            ),
        ),
    ]

    def calls(self, name=None):
        """Calls of one driver function, such as "cuEventRecord", or of all."""
        return self._calls(name and name.encode())

    def launch(self, stream, reads=(), writes=()):
        """Queues a kernel that only declares (address, bytes) ranges to the race detector."""
        ranges = [Range(*each, READ) for each in reads]
        ranges += [Range(*each, WRITE) for each in writes]
        array = (Range * len(ranges))(*ranges)
        assert self._launch(stream, None, None, 0, array, len(ranges)) == 0


def find():
    """The controls, or None on a real driver."""
    try:
        return Controls.in_dll(ctypes.CDLL("libcuda.so.1"), "gpubuf_standin_controls")
    except ValueError:
        return None

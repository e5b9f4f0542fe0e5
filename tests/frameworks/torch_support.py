"""What the tests of PyTorch's allocator share."""

import contextlib
import ctypes
import gc

import gpubuf
import torch

MIB = 1 << 20


def settle():
    gc.collect()
    torch.cuda.init()
    for device in range(torch.cuda.device_count()):
        torch.cuda.synchronize(device)
    torch.cuda.empty_cache()


def block(size, device="cuda"):
    return torch.empty(size, dtype=torch.uint8, device=device)


def pattern(size, seed=0):
    """Bytes on the CPU that differ with the seed and with their place."""
    words = torch.arange(size // 4, dtype=torch.int32) + (seed << 24)
    return words.view(torch.uint8)


def extent(tensor):
    return tensor.data_ptr(), tensor.nbytes


def overlap(a, b):
    return a[0] < b[0] + b[1] and b[0] < a[0] + a[1]


@contextlib.contextmanager
def room_for(size):
    """Sets the memory fraction so that only about this much more can be taken."""
    total = torch.cuda.mem_get_info()[1]
    taken = reserved_here() + size
    torch.cuda.set_per_process_memory_fraction(taken / total)
    try:
        yield taken
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def reserved_here():
    if torch.cuda.get_allocator_backend() != "pluggable":
        return torch.cuda.memory_reserved()
    return gpubuf.hooks_stats()["device_reserved"]


@contextlib.contextmanager
def external_stream():
    """A stream that is destroyed at the end of the block, whatever is still queued on it."""
    driver, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    non_blocking = 1
    assert driver.cuStreamCreate(ctypes.byref(handle), non_blocking) == 0
    try:
        yield torch.cuda.ExternalStream(handle.value)
    finally:
        assert driver.cuStreamDestroy_v2(handle) == 0


@contextlib.contextmanager
def recording_history(**options):
    torch.cuda.memory._record_memory_history(stacks="python", **options)
    try:
        yield
    finally:
        torch.cuda.memory._record_memory_history(None)


def drawn_blocks(segments):
    """Each block of a snapshot, by address, with its segment under "segment"."""
    return {
        each["address"]: each | {"segment": segment}
        for segment in segments
        for each in segment["blocks"]
    }


def check_snapshot():
    """Segments do not overlap, are wholly divided, and add up to the statistics."""
    segments = sorted(torch.cuda.memory_snapshot(), key=lambda each: each["address"])
    end = 0
    for segment in segments:
        assert segment["address"] >= end
        end = segment["address"] + segment["total_size"]
        assert sum(each["size"] for each in segment["blocks"]) == segment["total_size"]
    for device in range(torch.cuda.device_count()):
        here = [each for each in segments if each["device"] == device]
        allocated = sum(each["allocated_size"] for each in here)
        assert allocated == torch.cuda.memory_allocated(device)
        reserved = sum(each["total_size"] for each in here)
        assert reserved == torch.cuda.memory_reserved(device)
    return segments

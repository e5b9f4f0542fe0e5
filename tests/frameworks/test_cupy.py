"""CuPy, on its own pool and on gpubuf."""

import contextlib
import ctypes
import gc
import os
import subprocess
import sys
import threading

import cupy
import gpubuf
import numpy as np
import pytest

MIB = 1 << 20
OutOfMemoryError = cupy.cuda.memory.OutOfMemoryError


@pytest.fixture(autouse=True)
def pool():
    """The default pool, which is empty before and after each test."""
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    yield pool
    pool.set_limit()
    gc.collect()
    cupy.cuda.Device().synchronize()
    pool.free_all_blocks()
    assert pool.used_bytes() == 0


def empty(size):
    return cupy.empty(size, dtype=cupy.uint8)


def filled(size, value):
    array = empty(size)
    array.data.memset_async(value, size)
    return array


def copy(array):
    """By the driver: the stand-in's kernels compute nothing."""
    copied = cupy.empty_like(array)
    copied.data.copy_from_device_async(array.data, array.nbytes)
    return copied


def values(array):
    return np.unique(array.get()).tolist()


def new_stream():
    return cupy.cuda.Stream(non_blocking=True)


@contextlib.contextmanager
def capture(stream):
    """Gives a list, which gets the graph."""
    graphs = []
    with stream:
        stream.begin_capture()
        try:
            yield graphs
        finally:
            graphs.append(stream.end_capture())


def test_bytes_go_there_and_back():
    numbers = np.arange(100_000, dtype=np.float64)
    assert np.array_equal(copy(cupy.asarray(numbers)).get(), numbers)


def test_counts_and_alignment(pool, same):
    arrays = [empty(size) for size in (0, 1, 512, 513, 3 * MIB + 1)]
    assert all(array.data.ptr % 512 == 0 for array in arrays)
    same(used=pool.used_bytes(), empty_pointer=arrays[0].data.ptr)
    used = pool.used_bytes()
    del arrays
    assert pool.used_bytes() == 0 and pool.n_free_blocks() > 0
    assert pool.total_bytes() == pool.free_bytes() >= used
    pool.free_all_blocks()
    same(after=[pool.total_bytes(), pool.free_bytes(), pool.n_free_blocks()])


def test_memory_freed_on_a_stream_counts_as_free(pool):
    with new_stream() as stream:
        empty(MIB)
        assert pool.used_bytes() == 0 and pool.free_bytes() >= MIB
    del stream
    pool.free_all_blocks()
    assert pool.total_bytes() == 0


def test_the_pools_malloc_is_an_allocator(pool):
    with cupy.cuda.using_allocator(pool.malloc):
        array = empty(MIB)
    memory = pool.malloc(1000)
    assert memory.device_id == 0 and pool.used_bytes() == array.nbytes + 1024
    with pytest.raises(TypeError):
        pool.malloc("many")
    with pytest.raises(OverflowError):
        pool.malloc(-1)
    assert pool.malloc(np.int64(5)).mem.size >= 5


def test_set_limit(pool, same):
    pool.set_limit(size=8 * MIB)
    kept = empty(6 * MIB)
    with pytest.raises(OutOfMemoryError) as raised:
        empty(4 * MIB)
    same(limit=pool.get_limit(), message=str(raised.value), used=pool.used_bytes())
    del kept
    empty(8 * MIB)
    pool.set_limit(fraction=0.25)
    same(quarter=pool.get_limit())
    pool.set_limit(0)
    same(none=pool.get_limit())
    empty(16 * MIB)


@pytest.mark.parametrize(
    "limit", [{"size": -1}, {"fraction": 1.5}, {"size": 1, "fraction": 0.5}]
)
def test_a_bad_limit_is_refused(pool, limit):
    with pytest.raises(ValueError):
        pool.set_limit(**limit)
    assert pool.get_limit() == 0


def test_a_full_device_raises_cupys_error_and_is_survived(pool):
    with pytest.raises(OutOfMemoryError):
        empty(2 * cupy.cuda.Device().mem_info[1])
    assert pool.used_bytes() == 0
    assert values(filled(MIB, 3)) == [3]


def test_garbage_is_collected_before_failing(pool):
    pool.set_limit(8 * MIB)
    gc.disable()
    try:
        cycle = [empty(6 * MIB)]
        cycle.append(cycle)
        del cycle
        assert pool.used_bytes() == 6 * MIB
        empty(6 * MIB)
    finally:
        gc.enable()


def test_streams_do_not_get_memory_that_another_is_still_writing():
    streams = [cupy.cuda.Stream.null, cupy.cuda.Stream.ptds, new_stream(), new_stream()]
    kept = []
    for turn in range(40):
        with streams[turn % 4]:
            kept.append(copy(filled((1 + turn % 3) * MIB, turn)))
    cupy.cuda.Device().synchronize()
    assert [values(array) for array in kept] == [[turn] for turn in range(40)]


def test_a_stream_may_be_destroyed_before_its_arrays():
    with new_stream():
        array = filled(MIB, 1)
    gc.collect()
    del array
    assert values(filled(MIB, 2)) == [2]


def test_each_thread_has_its_own_current_stream():
    found = {}

    def work(number):
        with new_stream():
            found[number] = [values(copy(filled(4096, number))) for _ in range(20)]

    threads = [threading.Thread(target=work, args=[number]) for number in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == {number: [[number]] * 20 for number in range(3)}


@pytest.mark.devices(2)
def test_each_device_has_its_own_counts_and_limit(pool, same):
    with cupy.cuda.Device(1):
        pool.set_limit(MIB)
        array = empty(MIB)
        same(there=[array.device.id, pool.used_bytes(), pool.get_limit()])
        pool.set_limit()
    same(here=[pool.used_bytes(), pool.get_limit()])
    del array
    with cupy.cuda.Device(1):
        assert pool.used_bytes() == 0
        pool.free_all_blocks()


def test_a_capture_may_allocate():
    stream, source = new_stream(), filled(MIB, 0)
    cupy.cuda.Device().synchronize()
    with capture(stream) as graphs:
        result = copy(copy(copy(source)))
    with stream:
        for value in (1, 2):
            source.data.memset_async(value, MIB)
            graphs[0].launch()
            assert values(result) == [value]


@pytest.mark.gpubuf_only
def test_a_graph_keeps_its_temporaries_until_it_is_gone(pool, standin):
    stream, source = new_stream(), filled(MIB, 1)
    cupy.cuda.Device().synchronize()
    with capture(stream) as graphs:
        result = copy(copy(source))
    pool.free_all_blocks()
    with stream:
        later = filled(MIB, 9)
        graphs[0].launch()
        assert (values(result), values(later)) == ([1], [9])
    del graphs, result
    pool.free_all_blocks()
    counters = gpubuf.hooks_stats()
    assert counters["private_pool_used"] == counters["private_pool_free"] == 0


@pytest.mark.gpubuf_only
def test_allocating_runs_no_python_and_calls_no_driver(standin):
    empty(MIB)
    frames = []
    allocate = cupy.cuda.get_allocator()
    standin.reset_counters()
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame))
    allocate(MIB)
    sys.setprofile(None)
    assert (frames, standin.calls()) == ([], 0)


@pytest.mark.parametrize("is_per_thread", [False, True])
def test_a_warm_loop_on_a_side_stream_only_asks_about_it(standin, is_per_thread):
    with cupy.cuda.Stream.ptds if is_per_thread else new_stream():
        for _ in range(2):
            standin.reset_counters()
            for size in (100, MIB, 3000):
                empty(size)
        assert standin.calls("cuEventRecord") == 0 and standin.calls() <= 3 * 3


def test_what_an_ended_thread_had_is_reused_behind_its_work(pool):
    def work(number):
        with cupy.cuda.Stream.ptds:
            filled(MIB, number)

    for number in range(3):
        thread = threading.Thread(target=work, args=[number])
        thread.start()
        thread.join()
        pool.free_all_blocks()
        assert pool.total_bytes() == 0 and values(filled(MIB, 9)) == [9]


@pytest.mark.gpubuf_only
def test_other_threads_run_while_an_allocation_waits(pool, standin):
    stream = new_stream()
    with stream:
        standin.stall(stream.ptr)
        filled(16 * MIB, 1)
    standin.take_memory(0, cupy.cuda.Device().mem_info[0])
    release = threading.Timer(0.05, standin.release, [ctypes.c_void_p(stream.ptr)])
    release.start()
    try:
        assert values(filled(16 * MIB, 2)) == [2]
    finally:
        release.join()
        standin.take_memory(0, 0)


@pytest.mark.gpubuf_only
def test_installing_again_changes_nothing(pool):
    array = empty(MIB)
    assert gpubuf.install_cupy_allocator() is pool
    assert pool.used_bytes() == array.nbytes <= gpubuf.hooks_stats()["device_in_use"]


LATE_INSTALL = """
import cupy, gpubuf, pytest
early = cupy.arange(0, 0), cupy.asarray([1, 2, 3])
pool = gpubuf.install_cupy_allocator()
assert early[1].get().tolist() == [1, 2, 3]
del early
assert pool.get_limit() == cupy.cuda.Device().mem_info[1] // 2
with pytest.raises(cupy.cuda.memory.OutOfMemoryError) as raised:
    cupy.empty(1 << 30, "uint8")
assert "device_limit" in str(raised.value.__cause__)
lives_until_exit = cupy.empty(1)
"""


@pytest.mark.gpubuf_only
def test_a_late_install_obeys_cupys_limit_and_ours():
    limits = {"CUPY_GPU_MEMORY_LIMIT": "50%", "GPUBUF_DEVICE_LIMIT": "64MiB"}
    subprocess.run(
        [sys.executable, "-c", LATE_INSTALL], env=os.environ | limits, check=True
    )

"""Plain allocations, and running out of memory."""

import threading

import pytest
import torch
from torch_support import (
    MIB,
    block,
    check_snapshot,
    pattern,
    recording_history,
    reserved_here,
    room_for,
)


@pytest.mark.pluggable
def test_every_tensor_is_aligned_to_512_bytes():
    kept = [block(size) for size in (1, 255, 256, 257, 700, MIB + 1, 3, 5 * MIB + 256)]
    assert [each.data_ptr() % 512 for each in kept] == [0] * len(kept)
    assert block(0).data_ptr() == 0


@pytest.mark.pluggable
def test_a_storage_keeps_its_bytes_when_resized_or_copied():
    tensor = pattern(4096).cuda()
    tensor.untyped_storage().resize_(3 * MIB)
    assert tensor.cpu().equal(pattern(4096))
    assert tensor.clone().cpu().equal(pattern(4096))


def test_raw_blocks_are_counted_and_checked(same):
    before = torch.cuda.memory_allocated()
    address = torch.cuda.caching_allocator_alloc(700, stream=torch.cuda.Stream())
    same(more=torch.cuda.memory_allocated() - before)
    torch.cuda.caching_allocator_delete(address)
    assert torch.cuda.memory_allocated() == before
    with pytest.raises(RuntimeError, match="invalid device pointer"):
        torch.cuda.caching_allocator_delete(address)


def test_caching_can_be_turned_off(standin):
    cached = block(MIB)
    torch.cuda.memory.caching_allocator_enable(False)
    try:
        standin.reset_counters()
        block(100)
        del cached
        assert standin.calls("cuMemAlloc") == standin.calls("cuMemFree") == 1
    finally:
        torch.cuda.memory.caching_allocator_enable(True)


def test_threads_leave_the_statistics_right():
    before = torch.cuda.memory_allocated()
    handed_over = []

    def churn():
        with torch.cuda.stream(torch.cuda.Stream()):
            for size in range(1, 400):
                handed_over.append(block(size * 3000))
                if size % 4:
                    handed_over.pop(0)

    threads = [threading.Thread(target=churn) for _ in range(4)]
    for each in threads:
        each.start()
    for each in threads:
        each.join()
    check_snapshot()
    assert len(handed_over) == 4 * 99
    handed_over.clear()
    assert torch.cuda.memory_allocated() == before


OBSERVED_SHORTAGES = []


def test_running_out_raises_and_is_reported(same):
    too_much = 2 * torch.cuda.mem_get_info()[1] // (2 * MIB) * (2 * MIB)
    torch._C._cuda_attach_out_of_memory_observer(
        lambda device, size, *_: OBSERVED_SHORTAGES.append((device, size))
    )
    before = torch.cuda.memory_stats()
    with recording_history():
        with pytest.raises(torch.OutOfMemoryError) as raised:
            block(too_much)
        events = torch.cuda.memory._snapshot()["device_traces"][0]
    after = torch.cuda.memory_stats()
    assert str(raised.value).startswith("CUDA out of memory. Tried to allocate")
    same(words=str(raised.value).partition(" of which")[0])
    same(events=[(each["action"], each["size"]) for each in events])
    same(**{key: after[key] - before[key] for key in ("num_ooms", "num_alloc_retries")})
    assert OBSERVED_SHORTAGES == [(0, too_much)]
    with pytest.raises(torch.OutOfMemoryError):
        block(1 << 62)
    assert pattern(400).cuda().cpu().equal(pattern(400))


@pytest.mark.pluggable
def test_the_memory_fraction_bounds_what_is_reserved():
    with room_for(100 * MIB) as allowed:
        kept = block(30 * MIB)
        block(60 * MIB)
        with pytest.raises(RuntimeError, match="^CUDA out of memory"):
            block(80 * MIB)
        del kept
        block(90 * MIB)  # only if what is cached is used or given back
        assert reserved_here() <= allowed
    block(200 * MIB)


def test_the_memory_fraction_is_read_back_and_named(same):
    with room_for(64 * MIB) as allowed:
        fraction = torch.cuda.get_per_process_memory_fraction()
        assert fraction == pytest.approx(allowed / torch.cuda.mem_get_info()[1])
        with pytest.raises(torch.OutOfMemoryError, match="iB allowed; "):
            block(128 * MIB)
    same(fraction=torch.cuda.get_per_process_memory_fraction())
    with pytest.raises((ValueError, RuntimeError), match="fraction"):
        torch.cuda.set_per_process_memory_fraction(1.5)


@pytest.mark.devices(2)
def test_the_memory_fraction_is_of_one_device():
    with room_for(10 * MIB):
        block(100 * MIB, "cuda:1")

"""What PyTorch reports of its memory: statistics, snapshots, the history and the profiler."""

import pickle
import random

import gpubuf
import pytest
import torch
from torch.cuda import _memory_viz
from torch_support import (
    MIB,
    block,
    check_snapshot,
    drawn_blocks,
    recording_history,
)

# The stock allocator leaves a large block unsplit if under 1 MiB would remain; with these, none is.
SIZES = [1, 511, 512, 513, 4000, 100_000, MIB, 2 * MIB, 6 * MIB, 24 * MIB]
EXACT = ("allocation.", "allocated_bytes.", "requested_bytes.", "active.", "active_b")


def start_counting():
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.reset_accumulated_memory_stats()
    return torch.cuda.memory_stats()


def counted_since(start):
    now = torch.cuda.memory_stats()
    return {key: now[key] - start[key] for key in now if key.startswith(EXACT)}


def test_statistics_follow_a_random_program(same):
    start, live, choose = start_counting(), {}, random.Random(1)
    for step in range(300):
        live[choose.randrange(20)] = block(choose.choice(SIZES))
        live.pop(choose.randrange(20), None)
        if step % 60 == 59:
            same(**{f"step{step}": counted_since(start)})
            check_snapshot()
        if step == 200:
            torch.cuda.reset_accumulated_memory_stats()
        if step == 150:
            torch.cuda.reset_peak_memory_stats()
    same(keys=sorted(torch.cuda.memory_stats()))


def test_reserved_memory_has_a_peak_that_can_be_reset():
    before = start_counting()["reserved_bytes.all.current"]
    small, large = block(100), block(200 * MIB)
    stats = torch.cuda.memory_stats()
    assert stats["reserved_bytes.large_pool.current"] >= large.nbytes
    assert stats["reserved_bytes.small_pool.current"] >= small.nbytes
    assert stats["num_device_alloc"] > 0 and stats["segment.all.current"] >= 2
    del small, large
    assert torch.cuda.memory_reserved() >= before + 200 * MIB
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == before
    assert torch.cuda.memory_stats()["num_device_free"] > 0
    assert torch.cuda.max_memory_reserved() >= before + 200 * MIB
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.max_memory_reserved() == before


@pytest.mark.gpubuf_only
def test_the_memory_is_gpubufs():
    kept = block(50 * MIB)
    devices = range(torch.cuda.device_count())
    reserved = sum(map(torch.cuda.memory_reserved, devices))
    assert gpubuf.hooks_stats()["device_reserved"] == reserved >= kept.nbytes
    assert torch.cuda.get_allocator_backend() == "gpubuf"


def test_a_snapshot_stays_whole_around_holes():
    blocks = [block(8 * MIB) for _ in range(12)]
    del blocks[::3]
    torch.cuda.empty_cache()
    check_snapshot()
    blocks += [block(4 * MIB) for _ in range(9)]
    drawn = drawn_blocks(check_snapshot())
    assert all(drawn[each.data_ptr()]["size"] == each.nbytes for each in blocks)


def test_the_summary_has_the_same_rows(same):
    before = torch.cuda.memory_allocated()
    kept = block(64 * MIB)
    rows = torch.cuda.memory_summary().splitlines()
    same(rows=[row.split("|")[1].strip() for row in rows[4:]])
    assert torch.cuda.memory_allocated() - before == kept.nbytes


def test_torch_accelerator_gives_the_same_figures(same):
    memory = torch.accelerator
    memory.reset_peak_memory_stats()
    before = memory.memory_allocated()
    block(30 * MIB)
    kept = block(1000)
    same(now=memory.memory_allocated() - before)
    same(peak=memory.max_memory_allocated() - before)
    assert memory.memory_reserved() == torch.cuda.memory_reserved() >= 30 * MIB
    assert memory.get_memory_info()[1] == torch.cuda.mem_get_info()[1]
    del kept
    cached = memory.memory_reserved()
    memory.empty_cache()
    assert memory.memory_reserved() <= cached - 30 * MIB


@pytest.mark.devices(2)
def test_each_device_is_counted_apart(same):
    before = [torch.cuda.memory_allocated(each) for each in (0, 1)]
    kept = block(3000, "cuda:1")
    same(more=[torch.cuda.memory_allocated(each) - before[each] for each in (0, 1)])
    assert drawn_blocks(check_snapshot())[kept.data_ptr()]["segment"]["device"] == 1
    with pytest.raises(RuntimeError, match="Invalid device"):
        torch._C._cuda_memoryStats(60)


def made_here(size):
    return block(size)


def block_events(snapshot):
    """Those that are not about segments, which each allocator takes in its own way."""
    events = snapshot["device_traces"][0]
    return [each for each in events if not each["action"].startswith("segment")]


def has_our_frame(event):
    return any(frame["name"] == "made_here" for frame in event.get("frames", []))


def test_the_history_has_each_event_with_its_frames(same, tmp_path):
    side = torch.cuda.Stream()
    with recording_history():
        assert torch._C._cuda_isHistoryEnabled()
        kept = made_here(1000)
        torch.cuda.memory._set_memory_metadata("phase 2")
        with torch.cuda.stream(side):
            made_here(30 * MIB)
        torch.cuda.memory._set_memory_metadata("")
        torch.cuda.empty_cache()
        torch.cuda.memory._dump_snapshot(tmp_path / "snapshot.pickle")
    snapshot = pickle.loads((tmp_path / "snapshot.pickle").read_bytes())
    events = block_events(snapshot)
    for key in ("action", "size", "user_metadata", "compile_context"):
        same(**{key: [each[key] for each in events]})
    same(on_side=[each["stream"] == side.cuda_stream for each in events])
    same(ours=list(map(has_our_frame, events)), parts=sorted(snapshot))
    assert events[0]["addr"] == kept.data_ptr()
    assert has_our_frame(drawn_blocks(snapshot["segments"])[kept.data_ptr()])

    everything = snapshot["device_traces"][0]
    times = [each["time_us"] for each in everything]
    assert times == sorted(times) and times[-1] - times[0] < 60e6 < times[0]
    for kinds in (("segment_alloc", "segment_map"), ("segment_free", "segment_unmap")):
        assert sum(e["size"] for e in everything if e["action"] in kinds) >= 30 * MIB
    assert "30.0MiB" in _memory_viz.trace(snapshot)
    assert "total_allocated" in _memory_viz.segsum(snapshot)
    assert torch.cuda.memory._snapshot()["device_traces"][0] == []


@pytest.mark.parametrize(
    "options",
    [
        {"max_entries": 4},
        {"context": None},
        {"context": "state"},
        {"context": "alloc"},
        {"enabled": "state"},
        {"skip_actions": ["free_requested"]},
    ],
    ids=str,
)
def test_the_history_takes_its_options(same, options):
    block(100)  # so that no segment is needed
    with recording_history(**options):
        for size in (100, 200, 300):
            made_here(size)
        kept = made_here(400)
        snapshot = torch.cuda.memory._snapshot()
    events = block_events(snapshot)
    same(events=[(e["action"], e["size"], has_our_frame(e)) for e in events])
    same(of_block=has_our_frame(drawn_blocks(snapshot["segments"])[kept.data_ptr()]))


def test_the_profiler_sees_each_allocation(same):
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        kept = block(1000)
        block(4 * MIB)
    usage = {each.key: each.self_device_memory_usage for each in profile.key_averages()}
    assert usage["aten::empty"] == 1024 + 4 * MIB >= kept.nbytes
    same(usage={key: value for key, value in usage.items() if value})

"""Streams and devices. The stand-in aborts on a race, or when a destroyed stream is named."""

import pytest
import torch
from torch_support import (
    MIB,
    block,
    extent,
    external_stream,
    overlap,
    pattern,
    room_for,
)

pytestmark = pytest.mark.pluggable


def write(standin, tensor, stream=None):
    stream = stream or torch.cuda.current_stream()
    with torch.cuda.device(stream.device):
        standin.launch(stream.cuda_stream, writes=[extent(tensor)])


def write_over_everything(standin, size):
    """Takes all that is free for blocks of this size, writes to it, and says where it is."""
    kept = []
    with room_for(0), pytest.raises(RuntimeError, match="out of memory"):
        while True:
            kept.append(block(size))
            write(standin, kept[-1])
    return list(map(extent, kept))


@pytest.mark.parametrize("on_side_stream", [False, True])
def test_a_warm_allocation_makes_no_driver_call(standin, allocator, on_side_stream):
    if on_side_stream and allocator == "pluggable":
        pytest.skip("the pluggable interface does not say which streams last")
    with torch.cuda.stream(torch.cuda.Stream() if on_side_stream else None):
        for _ in range(2):
            standin.reset_counters()
            kept = [block(size) for size in (100, 5 * MIB, 100_000)]
            del kept
        of_device_guards = standin.calls("cuDevicePrimaryCtxGetState")
        assert standin.calls() == of_device_guards


def test_a_recorded_tensor_is_not_reused_before_its_reader_has_run():
    side = torch.cuda.Stream()
    results = []
    for seed in range(8):
        source = pattern(MIB, seed).cuda()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(1_000_000)
            results.append(source.clone())
        source.record_stream(side)
        del source
    side.synchronize()
    assert all(each.cpu().equal(pattern(MIB, i)) for i, each in enumerate(results))


@pytest.mark.parametrize(
    "user_device", [0, pytest.param(1, marks=pytest.mark.devices(2))]
)
def test_reuse_follows_a_recorded_stream(standin, allocator, user_device):
    pattern(400).cuda().to(f"cuda:{user_device}")  # which opens the peers to each other
    pattern(400).to(f"cuda:{user_device}").to("cuda:0")
    user = torch.cuda.Stream(user_device)
    used = block(32 * MIB)
    write(standin, used, user)
    used.record_stream(user)
    freed = extent(used)
    del used
    taken = write_over_everything(standin, 16 * MIB)
    assert len(taken) >= 2
    # The stock allocator gives the memory back to the driver instead.
    assert allocator == "stock" or any(overlap(freed, each) for each in taken)


@pytest.mark.gpubuf_only
@pytest.mark.devices(2)
def test_reuse_follows_another_devices_default_stream(standin, allocator):
    """The stock allocator takes it for the block's own stream, whose handle is the same."""
    if allocator == "pluggable":
        pytest.skip("the pluggable interface does not say whose default stream it is")
    pattern(400).cuda().to("cuda:1").to("cuda:0")
    user = torch.cuda.default_stream(1)
    used = block(32 * MIB)
    write(standin, used, user)
    used.record_stream(user)
    del used
    assert write_over_everything(standin, 16 * MIB)


def test_a_tensor_may_outlive_its_external_stream(standin):
    for _ in range(3):  # A later stream gets the same handle.
        with external_stream() as stream, torch.cuda.stream(stream):
            write(standin, block(16 * MIB))
            kept = block(16 * MIB)
            write(standin, kept)
            torch.cuda.synchronize()
        del kept
        write_over_everything(standin, 16 * MIB)


@pytest.mark.gpubuf_only
def test_reuse_follows_a_destroyed_streams_work(standin):
    """The stock allocator would record on the dead stream, and give its blocks to the next one."""
    recorded = block(16 * MIB)
    with external_stream() as stream, torch.cuda.stream(stream):
        owned = block(16 * MIB)
        write(standin, owned)
        write(standin, recorded)
        recorded.record_stream(stream)
    freed = extent(owned), extent(recorded)
    del owned, recorded
    with external_stream() as stream, torch.cuda.stream(stream):
        taken = write_over_everything(standin, 8 * MIB)
    assert all(any(overlap(old, new) for new in taken) for old in freed)


def test_recording_ignores_what_is_not_a_block():
    side = torch.cuda.Stream()
    block(0).record_stream(side)
    whole = block(4096)
    torch.from_dlpack(whole[1024:].__dlpack__()).record_stream(side)
    whole.record_stream(torch.cuda.current_stream())


@pytest.mark.devices(2)
def test_bytes_cross_between_devices():
    there = pattern(3 * MIB).cuda().to("cuda:1")
    assert there.to("cuda:0").cpu().equal(pattern(3 * MIB))


@pytest.mark.devices(2)
def test_a_peers_kernel_reaches_tensors_from_before_and_after(standin):
    earlier = block(4 * MIB, "cuda:1")
    # A strided copy is a kernel of one device, so PyTorch enables peer access for it.
    block(1000, "cuda:1")[::2].copy_(block(500, "cuda:0"))
    later = block(100 * MIB, "cuda:1")
    torch.cuda.synchronize(1)
    for tensor in (earlier, later):
        write(standin, tensor, torch.cuda.current_stream(0))
    torch.cuda.synchronize(0)

"""Tensors in another process, which has not installed gpubuf itself."""

import os
import resource

import pytest
import torch
import torch.multiprocessing
from torch_support import (
    MIB,
    block,
    pattern,
    room_for,
    settle,
)

# Fewer than the mappings under the largest tensor here, as 1,024 is for a model of some GiB.
MOST_OPEN_FILES = 64
PATIENCE_SECONDS = 120


def serve(connection):
    """Calls each function that it is sent. One may keep tensors in `kept`."""
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    kept = {"own": pattern(4096, 7).cuda()}
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (open_files() + MOST_OPEN_FILES, hard_limit)
    )
    while request := connection.recv():
        result = request[0](kept, *request[1:])
        del request
        torch.cuda.synchronize()
        connection.send(result)


def open_files():
    return len(os.listdir("/proc/self/fd"))


@pytest.fixture(scope="module")
def ask():
    spawn = torch.multiprocessing.get_context("spawn")
    ours, theirs = spawn.Pipe()
    worker = spawn.Process(target=serve, args=(theirs,))
    worker.start()
    theirs.close()

    def call(*request):
        ours.send(request)
        assert ours.poll(PATIENCE_SECONDS)
        return ours.recv()

    yield call
    ours.send(None)
    worker.join(PATIENCE_SECONDS)
    assert worker.exitcode == 0


def check_and_overwrite(_kept, tensor, seed):
    is_right = tensor.cpu().equal(pattern(tensor.nbytes, seed))
    tensor.copy_(pattern(tensor.nbytes, seed + 1))
    return is_right


@pytest.mark.parametrize("size", [400, 5 * MIB + 400])
def test_both_processes_see_the_same_bytes(ask, size):
    neighbour, shared = pattern(size, 5).cuda(), pattern(size, 1).cuda()
    for seed in (1, 2):
        assert ask(check_and_overwrite, shared, seed)
    assert shared.cpu().equal(pattern(size, 3))
    assert neighbour.cpu().equal(pattern(size, 5))


@pytest.mark.devices(2)
def test_a_second_devices_tensor_is_shared(ask):
    assert ask(check_and_overwrite, pattern(MIB).to("cuda:1"), 0)


def test_a_view_of_a_large_tensor_needs_few_open_files(ask):
    end = block(4 * MOST_OPEN_FILES * MIB)[-MIB:]
    end.copy_(pattern(MIB))
    assert ask(check_and_overwrite, end, 0)
    assert end.cpu().equal(pattern(MIB, 1))


def keep(kept, tensor):
    earlier, kept["sent"] = kept.get("sent"), tensor
    tensor.record_stream(torch.cuda.Stream())
    return earlier is not None and earlier.data_ptr() == tensor.data_ptr()


def check_and_drop(kept, seed):
    tensor = kept.pop("sent")
    return tensor.cpu().equal(pattern(tensor.nbytes, seed))


def test_a_tensor_lives_until_the_receiver_drops_it(ask):
    shared = pattern(24 * MIB, 1).cuda()
    assert not ask(keep, shared)
    assert ask(keep, shared), "the same storage has the same address"
    del shared
    settle()
    pattern(24 * MIB, 2).cuda()
    assert ask(check_and_drop, 1)
    settle()
    with room_for(0):
        block(24 * MIB)  # Only the shared tensor's memory is left.


def send_back(kept):
    kept["made"] = pattern(MIB, 8).cuda()
    return kept["own"], kept["made"]


def test_the_receiver_can_send_tensors_too(ask):
    """The first of them is from before it received any, and so is the stock allocator's."""
    assert ask(check_and_overwrite, pattern(400).cuda(), 0)
    own, made = ask(send_back)
    assert own.cpu().equal(pattern(4096, 7)) and made.cpu().equal(pattern(MIB, 8))

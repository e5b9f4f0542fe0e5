"""Both frameworks work at all: bytes go there and back, and kernels and graphs reach the driver."""

import cupy
import numpy as np
import torch


def test_torch_moves_bytes(same):
    numbers = torch.arange(1000)
    back = numbers.cuda().clone().cpu()
    assert back.equal(numbers)
    same(total=int(back.sum()))


def test_cupy_moves_bytes(same):
    numbers = np.arange(1000)
    back = cupy.asarray(numbers).get()
    assert (back == numbers).all()
    same(total=int(back.sum()))


def test_kernels_are_queued(standin):
    torch.empty(1000, device="cuda").fill_(1)
    assert standin.calls("cuLaunchKernel") == 1
    cupy.empty(1000).fill(1)
    assert standin.calls("cuLaunchKernel") == 2


def test_a_graph_replays_its_copy():
    source, target = torch.zeros(8).cuda(), torch.zeros(8).cuda()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        target.copy_(source)
    source.copy_(torch.arange(8.0))
    graph.replay()
    assert target.cpu().equal(torch.arange(8.0))

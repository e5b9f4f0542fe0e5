"""Buffers as the frameworks' arrays, by DLPack and by views."""

import gc

import cupy
import gpubuf
import numpy as np
import pytest
import torch

pytestmark = pytest.mark.gpubuf_only


@pytest.fixture
def runtime():
    with gpubuf.Runtime(overrides={"gpubuf.fallback": "none"}) as opened:
        yield opened


@pytest.mark.parametrize(
    "name",
    [
        "bfloat16",
        "float8_e4m3fn",
        "float8_e4m3fnuz",
        "float8_e5m2",
        "float8_e5m2fnuz",
        "float8_e8m0fnu",
    ],
)
def test_small_floats(runtime, name):
    dtype, numbers = getattr(torch, name), [0.5, 1.0, 4.0]
    imported = runtime.from_dlpack(torch.tensor(numbers).to(dtype))
    assert imported.dtype == name
    buffer = runtime.buffer(3, dtype)
    buffer.copy_from(imported)
    tensor = torch.from_dlpack(buffer)
    assert (tensor.dtype, tensor.is_cuda) == (dtype, True)
    assert tensor.cpu().float().tolist() == numbers


def test_a_copy_on_the_gpu(runtime):
    buffer = runtime.array([1, 2, 3])
    tensor, array = (
        torch.from_dlpack(buffer, copy=True),
        cupy.from_dlpack(buffer, copy=True),
    )
    buffer.fill(0)
    assert tensor.is_cuda and tensor.tolist() == array.get().tolist() == [1, 2, 3]


def test_gpu_arrays_outlive_their_action_their_buffer_and_their_runtime(runtime):
    expected = np.arange(1 << 20)
    buffer = runtime.array(expected)
    with runtime.device.action(buffer.reads()) as (view,):
        tensor, array = torch.as_tensor(view, device="cuda"), cupy.asarray(view)
    runtime.device.synchronize()
    del view
    buffer.close()
    runtime.trim()
    runtime.close()
    gc.collect()
    assert (tensor.cpu().numpy() == expected).all() and (array.get() == expected).all()

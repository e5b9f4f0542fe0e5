"""Whole programs, and the libraries that ask the allocator questions."""

import pytest
import torch
from torch_support import MIB, room_for


@pytest.mark.pluggable
def test_a_model_trains(same, kernels_run):
    torch.manual_seed(0)
    layers = torch.nn.Linear(64, 256), torch.nn.GELU(), torch.nn.Linear(256, 1)
    model = torch.nn.Sequential(*layers).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    for rows in (32, 500, 70):
        loss = model(torch.randn(rows, 64).cuda()).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert all(each.grad.shape == each.shape for each in model.parameters())
    if kernels_run:
        same(loss=loss.item())


def test_cudnn_benchmark_finds_room_for_its_workspace(same, kernels_run):
    torch.manual_seed(0)
    convolution, images = torch.nn.Conv2d(3, 8, 3), torch.randn(4, 3, 32, 32)
    expected = convolution(images)
    convolution.cuda()(images[:1].cuda())  # cuDNN starts before the limit is set.
    before = torch.cuda.memory_stats()["allocation.all.allocated"]
    with room_for(64 * MIB), torch.backends.cudnn.flags(enabled=True, benchmark=True):
        result = convolution(images.cuda())
    if kernels_run:
        torch.testing.assert_close(result.cpu(), expected, atol=1e-2, rtol=1e-2)
    else:
        same(blocks=torch.cuda.memory_stats()["allocation.all.allocated"] - before)


def test_hugging_face_loads_a_model_onto_the_gpu(same, tmp_path):
    transformers = pytest.importorskip("transformers")
    shape = transformers.LlamaConfig(
        vocab_size=300,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
    )
    saved = transformers.LlamaForCausalLM(shape)
    saved.save_pretrained(tmp_path)
    before = torch.cuda.memory_allocated()
    loaded = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path, device_map="cuda"
    )
    same(more=torch.cuda.memory_allocated() - before)
    for name, weight in loaded.state_dict().items():
        assert weight.is_cuda and weight.cpu().equal(saved.state_dict()[name])

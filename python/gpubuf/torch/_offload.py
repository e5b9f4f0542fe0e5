"""Offloading a model: what is checked first, and the order of the steps."""

from __future__ import annotations

import os
from typing import TypeVar

import torch

from .._runtime import Runtime
from . import _loading
from ._calls import Forward, Pass, take_over
from ._device import Device, UnsupportedError

Model = TypeVar("Model", bound=torch.nn.Module)


def offload(
    model: Model,
    device: torch.device | str | int | None = None,
    *,
    limit: int | str | None = None,
    weights: str | os.PathLike[str] | None = None,
    page_lock: bool | None = None,
    runtime: Runtime | None = None,
) -> Model:
    """Prepare a model for inference on a GPU that its weights need not fit, and return it.

    The model is changed in place. From then on it behaves as if it were on the device: it moves
    its inputs there, and its outputs are there.

    device: By default PyTorch's current GPU, or the CPU if gpubuf has no CUDA device.
    limit: The most device memory for its weights, such as "8GiB" or "50%". By default they
        have whatever the activations leave.
    weights: A safetensors file, an index of them, or their folder. The weights are mapped from
        there, so the model may have been made on the meta device.
    page_lock: Whether to move the weights to page-locked memory, which uploads fastest. By default
        all are moved but those that are mapped from a file, which need not fit in host memory.
    runtime: By default the shared one, or with `limit` one of the model's own.

    What it cannot do is an UnsupportedError. One that is raised here leaves the model as it was.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(
            f"offload takes a torch.nn.Module, not a {type(model).__name__}"
        )
    for path, module in model.named_modules():
        _check_module(module, path or "the model")
    sources = _loading.find_sources(model)
    if not any(source.is_parameter for source in sources):
        raise ValueError("the model has no parameters to offload")
    for source in sources:
        _loading.check_kind(source)
    if weights is not None:
        _loading.map_files(sources, weights, getattr(model, "base_model_prefix", ""))
    for source in sources:
        _loading.check_has_values(source)
    runtime = _choose_runtime(runtime, limit)
    target = Device(runtime, _choose_device(device, runtime))

    with torch.inference_mode(False):
        _loading.move_in(sources, target, page_lock)
    outermost = Pass(target)
    for path, module in model.named_modules():
        if next(module.parameters(), None) is not None:
            take_over(module, path or type(model).__name__, outermost)
    return model


def stats(model: torch.nn.Module) -> dict[str, int]:
    """The counters of the runtime that holds an offloaded model, such as "bytes_to_device"."""
    forward = vars(model).get("forward")
    if not isinstance(forward, Forward):
        raise TypeError("the model is not offloaded")
    return forward.outermost.device.runtime.stats()


def _check_module(module: torch.nn.Module, name: str) -> None:
    kind = type(module)
    if isinstance(module, torch.jit.ScriptModule):
        problem = "is TorchScript, which does not call its modules through Python"
    elif (
        hasattr(module, "_torchdynamo_orig_callable")
        or "_orig_mod" in module._modules
        or module._compiled_call_impl
    ):
        problem = "is compiled; offload the plain model"
    elif isinstance(
        module, (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)
    ):
        problem = f"is a {kind.__name__}; offload the module within it"
    elif hasattr(module, "_hf_hook"):
        problem = "is already placed by accelerate; load it without a device_map"
    elif kind.__module__.startswith("torch.ao.nn.quantized"):
        problem = "is quantized, and its packed weights are not parameters"
    else:
        return
    raise UnsupportedError(f"{name} {problem}")


def _choose_runtime(runtime: Runtime | None, limit: int | str | None) -> Runtime:
    if limit is None:
        return runtime or Runtime.shared()
    if runtime is not None:
        raise ValueError("give a limit or a runtime, which has its own device_limit")
    bytes_or_text = f"{limit}B" if isinstance(limit, int) else limit
    return Runtime(overrides={"gpubuf.device_limit": bytes_or_text})


def _choose_device(
    given: torch.device | str | int | None, runtime: Runtime
) -> torch.device:
    has_cuda = runtime.driver == "cuda"
    device = torch.device(("cuda" if has_cuda else "cpu") if given is None else given)
    if device.type == "cpu":
        return torch.device("cpu")
    if device.type != "cuda":
        raise UnsupportedError(
            f"a model can be offloaded to CUDA or the CPU, not to {device}"
        )
    if not has_cuda:
        raise UnsupportedError("gpubuf has no CUDA device; `gpubuf info` says why")
    if not torch.cuda.is_available():
        raise UnsupportedError(f"PyTorch {torch.__version__} cannot use the GPU")
    index = torch.cuda.current_device() if device.index is None else device.index
    if index >= torch.cuda.device_count():
        raise ValueError(f"there is no device {device}")
    return torch.device("cuda", index)

"""What happens around each call of an offloaded model's modules."""

from __future__ import annotations

import contextlib
import copy
import functools
import threading
from collections import UserDict
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import torch

from ._device import Device, RoomForActivations, UnsupportedError
from ._weights import Action, Placeholder


class Pass(threading.local):
    """The outermost call of one model in this thread."""

    is_running = False

    def __init__(self, device: Device) -> None:
        self.device = device

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        if torch.jit.is_tracing():
            raise UnsupportedError(
                "a trace cannot hold an offloaded model, whose weights move"
            )
        needs_room = self.device.is_gpu and not self.device.serves_activations()
        room = (
            RoomForActivations(self.device) if needs_room else contextlib.nullcontext()
        )
        # Autocast would keep a converted copy of every weight on the device.
        caches_casts = torch.is_autocast_cache_enabled()
        try:
            self.is_running = True
            torch.set_autocast_cache_enabled(False)
            with torch.no_grad(), room:
                yield
        finally:
            torch.set_autocast_cache_enabled(caches_casts)
            self.is_running = False
        if needs_room:
            self.device.leave_spare_room()


def _on_device(value: Any, device: torch.device) -> Any:
    """Moves the tensors in lists, tuples and dicts. Any other object, such as a cache, stays itself."""
    if isinstance(value, torch.Tensor):
        _refuse_gradients(value)
        return value.to(device)
    is_named_tuple = isinstance(value, tuple) and hasattr(value, "_make")
    is_dict = isinstance(value, (dict, UserDict))  # Such as a tokenizer's output.
    if not (type(value) in (tuple, list) or is_named_tuple or is_dict):
        return value
    items = list(value.values() if is_dict else value)
    moved = [_on_device(item, device) for item in items]
    if all(new is old for new, old in zip(moved, items)):
        return value
    if not is_dict:
        return value._make(moved) if is_named_tuple else type(value)(moved)
    duplicate = copy.copy(value)
    for key, item in zip(value.keys(), moved):
        duplicate[key] = item
    return duplicate


def _refuse_gradients(*values: Any) -> None:
    if torch.is_grad_enabled() and any(
        isinstance(value, torch.Tensor) and value.requires_grad for value in values
    ):
        raise UnsupportedError(
            "an offloaded model is for inference, and computes no gradients, but an input or a "
            "weight requires one; call it under torch.no_grad()"
        )


class Forward:
    """Takes the place of one module's `forward`."""

    def __init__(self, module: torch.nn.Module, label: str, outermost: Pass) -> None:
        # Hugging Face reads the signature, to choose the arguments.
        functools.update_wrapper(self, module.forward, updated=())
        self.outermost = outermost
        self._module = module
        self._is_recurrent = isinstance(module, torch.nn.RNNBase)
        self._forward: Callable[..., Any] = module.forward
        self._own = {
            name: parameter
            for name, parameter in module._parameters.items()
            if isinstance(parameter, Placeholder)
        }
        self._action = Action(list(self._own.values()), label) if self._own else None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return torch.compiler.disable(self._call)(args, kwargs)
        return self._call(args, kwargs)

    def _call(self, args: Any, kwargs: Any) -> Any:
        if not self.outermost.is_running:
            _refuse_gradients(*self._own.values())
            args, kwargs = _on_device((args, kwargs), self.outermost.device.device)
            with self.outermost.running():
                return self._call(args, kwargs)
        if self._action is None:
            return self._forward(*args, **kwargs)
        if torch.is_grad_enabled():  # The model has turned them on again.
            _refuse_gradients(*args, *kwargs.values())
            with torch.no_grad():
                return self._call(args, kwargs)
        return self._action.run(self._call_with, args, kwargs)

    def _call_with(self, tensors: list[torch.Tensor], args: Any, kwargs: Any) -> Any:
        parameters = self._module._parameters
        swapped = []
        try:
            for (name, placeholder), tensor in zip(self._own.items(), tensors):
                # One that the program has since replaced stays, and so does each in a recursion.
                if parameters.get(name) is placeholder:
                    swapped.append((name, placeholder, tensor))
                    parameters[name] = tensor
            return self._forward(*args, **kwargs)
        finally:
            for name, placeholder, tensor in swapped:
                if parameters.get(name) is tensor:
                    parameters[name] = placeholder
            if self._is_recurrent:
                self._module._init_flat_weights()  # Its own list of them.

    def __reduce__(self) -> NoReturn:
        raise UnsupportedError(
            "an offloaded model cannot be copied or pickled; save its state_dict()"
        )


def _refuse_conversion(
    module: torch.nn.Module, convert: Callable[[Any], Any], recurse: bool = True
) -> torch.nn.Module:
    """Takes the place of Module._apply, so that `to` is allowed only where it changes no weight."""
    for parameter in module.parameters(recurse):
        sample = torch.empty(
            (0,) * parameter.ndim, dtype=parameter.dtype, device=parameter.device
        )
        if convert(sample) is not sample:
            raise UnsupportedError(
                "an offloaded model cannot be moved or converted; do that before offload"
            )
    for each in module.modules() if recurse else (module,):
        for name, buffer in each._buffers.items():
            each._buffers[name] = buffer if buffer is None else convert(buffer)
    return module


def _leave_unflattened() -> None:
    """Takes the place of RNNBase.flatten_parameters, which would move the weights for cuDNN."""


def take_over(module: torch.nn.Module, label: str, outermost: Pass) -> None:
    module.forward = Forward(module, label, outermost)
    module._apply = functools.partial(_refuse_conversion, module)
    if isinstance(module, torch.nn.RNNBase):
        module.flatten_parameters = _leave_unflattened
        module._init_flat_weights()

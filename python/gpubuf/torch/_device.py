"""The device that a model is offloaded to: a context for each of its streams, and its room."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .. import _torch_allocator
from .._actions import Context
from .._hooks import hooks_runtime
from .._library import HOST, OutOfMemoryError, core, create
from .._runtime import Runtime

# What is left free after a pass, for the sampling and the inputs that come between passes. It is
# less than the flow's default headroom, or the two would undo each other in every pass.
_MOST_SPARE_BYTES = 256 << 20
_SPARE_DIVISOR = 32


class UnsupportedError(NotImplementedError):
    """Something that an offloaded model cannot do. The message says what to do instead."""


def _spare_bytes(usable_bytes: int) -> int:
    return min(_MOST_SPARE_BYTES, usable_bytes // _SPARE_DIVISOR)


def _is_shortage(error: RuntimeError) -> bool:
    # A pluggable allocator cannot raise torch.OutOfMemoryError, but gpubuf's has the same words.
    return str(error).startswith("CUDA out of memory")


class Device:
    def __init__(self, runtime: Runtime, device: torch.device) -> None:
        self.runtime = runtime
        self.device = device
        self.is_gpu: bool = device.type == "cuda"
        self.lock = threading.RLock()
        """Held for the whole of an action: contexts, and a module's parameters, have one user."""
        self._index: int = device.index
        self._contexts: dict[int, Context] = {}

    def context(self) -> Context:
        """The one for PyTorch's current stream."""
        stream = torch._C._cuda_getCurrentRawStream(self._index) if self.is_gpu else 0
        # The default stream is never captured.
        if stream and torch.cuda.is_current_stream_capturing():
            raise UnsupportedError(
                "a CUDA graph cannot capture an offloaded model, whose weights move"
            )
        if stream not in self._contexts:
            self._contexts[stream] = self._new_context(stream)
        return self._contexts[stream]

    def _new_context(self, stream: int) -> Context:
        if not self.is_gpu:
            make = core().gpubuf_context_create_with
            return Context(create(make, self.runtime.handle, HOST, None))
        # PyTorch's own streams are numbered, and never destroyed. Others are known by their handle.
        if stream and torch.cuda.current_stream(self.device).stream_id == stream:
            raise UnsupportedError(
                "an offloaded model cannot run on an ExternalStream, which may be destroyed "
                "while gpubuf still needs it; use a torch.cuda.Stream"
            )
        return self.runtime.context(self._index, stream=stream)

    def serves_activations(self) -> bool:
        """Whether PyTorch allocates from this runtime, which then spills weights by itself."""
        return (
            _torch_allocator.is_installed() and hooks_runtime() == self.runtime.handle
        )

    def _make_room(self, nbytes: int) -> None:
        """As much of it as can be had."""
        with self.lock, contextlib.suppress(OutOfMemoryError):
            self.context().make_room(nbytes)

    def _free_and_resident(self) -> tuple[int, int]:
        free = torch.cuda.mem_get_info(self._index)[0]
        return free, self.runtime.stat(f"device_resident.{self._index}")

    def leave_spare_room(self) -> None:
        free, resident = self._free_and_resident()
        if free < _spare_bytes(free + resident):
            self._make_room(_spare_bytes(free + resident))

    def retry(self, failure: Exception, call: Callable[[], Any]) -> Any:
        """Spills twice as many weights each time, until PyTorch has room for the call."""
        free, resident = self._free_and_resident()
        more = max(_spare_bytes(free + resident), 1)
        tried_all = not resident
        while not tried_all:
            tried_all = more >= resident
            self._make_room(free + min(more, resident))
            try:
                return call()
            except RuntimeError as error:
                if not _is_shortage(error):
                    raise
            more *= 2
            free, resident = self._free_and_resident()
        raise failure


class RoomForActivations(TorchFunctionMode):
    """Makes weights give way to an allocator that cannot spill them, such as PyTorch's own.

    The unit that is tried again is one PyTorch function. A module is too large, since it may
    already have changed something, such as a cache of keys and values.
    """

    def __init__(self, device: Device) -> None:
        super().__init__()
        self._device = device

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        try:
            return function(*args, **kwargs) if kwargs else function(*args)
        except RuntimeError as error:
            if not _is_shortage(error):
                raise
            # Its frames would keep the failed attempt's tensors.
            failure = error.with_traceback(None)
        return self._device.retry(failure, lambda: function(*args, **(kwargs or {})))

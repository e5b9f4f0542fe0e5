"""Runtimes, which make buffers and contexts."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Mapping, Sequence
from ctypes import c_char_p
from typing import Any

from . import _dlpack
from ._actions import Context
from ._buffer import Buffer
from ._handle import Handle, release_collected
from ._library import (
    DEFAULT_DEVICE,
    HOST,
    Driver,
    check,
    core,
    create,
    driver_of,
    size,
    stats_of,
    text,
)


def _device(number: int | None) -> int:
    if number is not None and not 0 <= number < 2**31:
        raise ValueError(f"there is no device {number}")
    return DEFAULT_DEVICE if number is None else number


class Runtime(Handle):
    """A configuration with its plugins and memory.

    Without a `path`, gpubuf.ini is searched for. `overrides`, such as
    `{"gpubuf.strategy": "host"}`, win over it.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        overrides: Mapping[str, object] | None = None,
    ) -> None:
        settings = [text(f"{key}={value}") for key, value in (overrides or {}).items()]
        c_settings = (c_char_p * (len(settings) + 1))(*settings)
        pointer = create(
            core().gpubuf_open, None if path is None else text(path), c_settings
        )
        super().__init__(pointer, core().gpubuf_close)
        self._per_thread = threading.local()
        self._driver = driver_of(pointer)

    @property
    def has_device(self) -> bool:
        """False when the "device" is the CPU."""
        return bool(core().gpubuf_has_device(self.handle))

    @property
    def driver(self) -> Driver:
        """What runs the device: "cuda", "opencl", or "none" when it is the CPU."""
        return self._driver

    def _own_context(self, device: int) -> Context:
        # The library's default context would die with this object, unseen by whoever holds it.
        contexts: dict[int, Context] = self._per_thread.__dict__.setdefault(
            "contexts", {}
        )
        runtime = self.handle
        if device not in contexts or contexts[device].closed:
            make = core().gpubuf_context_create_with
            contexts[device] = Context(create(make, runtime, device, None))
        return contexts[device]

    @property
    def host(self) -> Context:
        """This thread's context for CPU access."""
        return self._own_context(HOST)

    @property
    def device(self) -> Context:
        """This thread's context on the configured device."""
        return self._own_context(DEFAULT_DEVICE)

    def context(
        self, device: int | None = None, *, stream: int | None = None
    ) -> Context:
        """Make a context with a stream of its own, or on the caller's, which must outlive it."""
        if stream is None:
            return Context(
                create(core().gpubuf_context_create, self.handle, _device(device))
            )
        borrow = core().gpubuf_context_borrow
        return Context(
            create(borrow, self.handle, _device(device), size("stream", stream))
        )

    def buffer(
        self, shape: int | Sequence[int], dtype: str, *, label: str = ""
    ) -> Buffer:
        """Make a buffer, with unspecified contents. `dtype` is a name such as "float32"."""
        dimensions = tuple(shape) if isinstance(shape, Sequence) else (shape,)
        length = size("the size", math.prod(size("a dimension", n) for n in dimensions))
        layout = _dlpack.Layout(dimensions, str(dtype))
        if layout.dtype not in _dlpack.DTYPES:
            raise ValueError(
                f"dtype is one of {', '.join(_dlpack.DTYPES)}, not {dtype!r}"
            )
        side = self.device.device if self.driver == "cuda" else HOST
        element_size = _dlpack.DTYPES[layout.dtype].size
        pointer = create(core().gpubuf_buffer_create, self.handle, length, element_size)
        buffer = Buffer(pointer, layout, side)
        if label:
            check(core().gpubuf_buffer_set_label(pointer, text(label)))
        return buffer

    def from_dlpack(self, array: Any) -> Buffer:
        """Wrap a dense row-major array without a copy. Closing the buffer writes back to it."""
        kind, number = array.__dlpack_device__()
        on_gpu = kind in (_dlpack.CUDA, _dlpack.CUDA_MANAGED) and self.driver == "cuda"
        side = _device(number) if on_gpu else HOST
        context = self._own_context(side)
        capsule = _dlpack.request_capsule(array, context.stream if on_gpu else None)
        return Buffer(*_dlpack.consume(capsule, context.handle), side)

    def stats(self) -> dict[str, int]:
        """Every counter, such as "bytes_to_device"."""
        return stats_of(self.handle)

    def trim(self) -> None:
        """Give cached free memory back to the driver."""
        release_collected()
        check(core().gpubuf_trim(self.handle))

    def _survives(self, failure: int) -> bool:
        return False  # It closes even when it reports leaks.

    def close(self) -> None:
        """Give up the runtime. Live buffers and contexts keep it working."""
        self._per_thread = threading.local()
        super().close()

"""Runtimes, which make buffers and contexts."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Mapping
from ctypes import byref, c_char_p, c_uint64
from typing import Any

from . import _dlpack
from ._actions import Context
from ._buffer import Buffer, Shape, Storage, dimensions_of, new_buffer
from ._dtypes import dtype_of, numpy
from ._handle import Handle, release_collected
from ._library import (
    DEFAULT_DEVICE,
    HOST,
    Driver,
    check,
    core,
    create,
    driver_of,
    plugins_of,
    size,
    stats_of,
    text,
)

_CAPTURING = 12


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
        self._adopt(pointer)

    @classmethod
    def shared(cls) -> Runtime:
        """A reference to the process's one shared runtime, whose pool, limit and buffers C libraries
        and the PyTorch and CuPy allocators use too. Closing it gives up only this reference.
        """
        runtime = cls.__new__(cls)
        runtime._adopt(create(core().gpubuf_open_shared))
        return runtime

    def _adopt(self, pointer: int) -> None:
        super().__init__(pointer, core().gpubuf_close)
        self._per_thread = threading.local()
        self._driver = driver_of(pointer)
        self._is_checked = "check" in plugins_of(pointer)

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
            pointer = create(core().gpubuf_context_create, self.handle, _device(device))
        else:
            borrow = core().gpubuf_context_borrow
            pointer = create(
                borrow, self.handle, _device(device), size("stream", stream)
            )
        return Context(pointer, made_by=self)

    def buffer(self, shape: Shape, dtype: Any, *, label: str = "") -> Buffer:
        """Make a buffer, with unspecified contents.

        `dtype` is a name such as "float32", a NumPy dtype or a torch.dtype.
        """
        layout = _dlpack.Layout(dimensions_of(shape), dtype_of(dtype))
        side = self.device.device if self.driver == "cuda" else HOST
        buffer = new_buffer(self.handle, self, layout, side)
        buffer._set_label(label)
        return buffer

    def array(self, values: Any, dtype: Any = None, *, label: str = "") -> Buffer:
        """Make a buffer with a copy of whatever numpy.asarray takes."""
        element = None if dtype is None else dtype_of(dtype).for_numpy()
        array = numpy().asarray(values, element)
        buffer = self.buffer(array.shape, array.dtype, label=label)
        buffer.copy_from(array)
        return buffer

    def from_dlpack(self, array: Any, *, copy: bool | None = None) -> Buffer:
        """Wrap a dense row-major array. Closing the buffer writes back to it.

        With `copy=True` the buffer has memory of its own, and the array is let go at once.
        """
        kind, number = array.__dlpack_device__()
        on_gpu = kind in (_dlpack.CUDA, _dlpack.CUDA_MANAGED) and self.driver == "cuda"
        side = _device(number) if on_gpu else HOST
        context = self._own_context(side)
        capsule = _dlpack.request_capsule(array, context.stream if on_gpu else None)
        pointer, layout = _dlpack.consume(capsule, context.handle)
        # An import on the host has its whole host side from the start.
        nbytes = math.prod(layout.shape) * layout.dtype.size
        storage = Storage(nbytes, self, side, has_host_side=not on_gpu)
        buffer = Buffer(pointer, layout, side, storage)
        if not copy:
            return buffer
        with buffer:
            return buffer.copy(context=context)

    def stat(self, name: str) -> int:
        """One counter; "bytes_to_device.1" is that of device 1 alone."""
        value = c_uint64()
        check(core().gpubuf_stat(self.handle, text(name), byref(value)))
        return value.value

    def stats(self) -> dict[str, int]:
        """Every counter, such as "bytes_to_device"."""
        return stats_of(self.handle)

    def trim(self) -> None:
        """Give cached free memory back to the driver."""
        release_collected()
        check(core().gpubuf_trim(self.handle))

    def _survives(self, failure: int) -> bool:
        return failure == _CAPTURING  # It closes even when it reports leaks.

    def _try_to_release(self) -> int:
        self._per_thread = threading.local()  # Its own contexts go first.
        return super()._try_to_release()

    def close(self) -> None:
        """Give up the runtime. Live buffers and contexts keep it working.

        Under the `check` flow they are also reported as leaks, by an Error.
        """
        super().close()

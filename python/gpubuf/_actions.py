"""Contexts, and actions as `with` blocks."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ._dlpack import LEGACY_STREAM
from ._handle import Handle, release_collected
from ._library import HOST, Driver, check, core, create, driver_of, size, text
from ._operand import READ, Operand, pack
from ._view import View

_COLLECTIVE = 4


class Context(Handle):
    """One device with its stream, or the CPU. Use it from one thread at a time."""

    def __init__(self, pointer: int, made_by: object = None) -> None:
        super().__init__(pointer, core().gpubuf_context_release)
        self._made_by = made_by  # A Runtime, which must not be collected first.
        runtime = core().gpubuf_context_runtime(pointer)
        self._driver: Driver = "none" if self.device == HOST else driver_of(runtime)
        self._open_views: list[View] = []

    @property
    def device(self) -> int:
        """Its device's number, or -1 for a host context."""
        return int(core().gpubuf_context_device(self.handle))

    @property
    def on_gpu(self) -> bool:
        """False for a host context, and when the "device" is the CPU."""
        runtime = core().gpubuf_context_runtime(self.handle)
        return self.device != HOST and bool(core().gpubuf_has_device(runtime))

    @property
    def stream(self) -> int:
        """Its CUDA stream or OpenCL queue; 0 for the legacy stream, and on the CPU."""
        return int(core().gpubuf_context_stream(self.handle) or 0)

    def make_current(self) -> None:
        """Make its device current in this thread."""
        check(core().gpubuf_context_make_current(self.handle))

    def synchronize(self) -> None:
        """Block until all that is queued on its stream has finished."""
        check(core().gpubuf_context_synchronize(self.handle))

    def prefetch(self, *operands: Operand) -> None:
        """Start the transfers that an action on these operands would need."""
        check(core().gpubuf_prefetch(self.handle, pack(operands), len(operands)))

    def is_ready(self, *operands: Operand) -> bool:
        """Whether an action on these operands would begin at once. Never blocks."""
        ready = ctypes.c_bool()
        ask = core().gpubuf_is_ready
        check(ask(self.handle, pack(operands), len(operands), ctypes.byref(ready)))
        return ready.value

    def make_room(self, nbytes: int) -> None:
        """Trim and spill until another library can allocate so much on its device."""
        release_collected()
        check(core().gpubuf_make_room(self.handle, size("nbytes", nbytes)))

    def _read(self, operand: Operand) -> Any:
        with self.action(operand, label="numpy") as (view,):
            return view._borrow().copy()

    def _write(self, operand: Operand, array: Any) -> None:
        with self.action(operand, label="copy_from") as (view,):
            view._borrow()[...] = array

    @contextmanager
    def action(
        self, *operands: Operand, label: str | None = None, collective: bool = False
    ) -> Iterator[tuple[View, ...]]:
        """Prepare an action, give a view of each operand, and register it at the end of the block.

        If the block raises before it has used a writable view, the action is cancelled. Later
        than that it is registered, since some of its writes may have happened.

        Set `collective` if the kernel waits for another rank, as NCCL's do: see
        GPUBUF_ACTION_COLLECTIVE.
        """
        packed = pack(operands)
        # The label must last until the action ends.
        c_label = None if label is None else text(label)
        flags = _COLLECTIVE if collective else 0
        stream = self.stream or LEGACY_STREAM
        prepare = core().gpubuf_prepare_action_with
        action = create(prepare, self.handle, packed, len(operands), flags, c_label)
        views: list[View] = []
        end = core().gpubuf_register_action
        try:
            for index, (operand, prepared) in enumerate(zip(operands, packed)):
                plane_pitch = 0
                if operand.planes > 1:
                    plane_pitch = core().gpubuf_action_plane_pitch(action, index)
                views.append(
                    View(
                        operand,
                        prepared,
                        plane_pitch,
                        self._driver,
                        stream,
                        self._open_views,
                    )
                )
            yield tuple(views)
        except BaseException:
            if not any(view._used and view.operand.mode != READ for view in views):
                end = core().gpubuf_cancel_action
            _end(action, views, end)
            raise
        else:
            check(_end(action, views, end))
        finally:
            release_collected()


def _end(action: int, views: list[View], end: Callable[[int], int]) -> int:
    try:
        for view in views:
            view._finish()
    finally:
        status = end(action)
    return status

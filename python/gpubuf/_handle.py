"""Owning the C library's handles, so that each is released exactly once."""

from __future__ import annotations

import atexit
import collections
from collections.abc import Callable
from typing import TYPE_CHECKING

from ._library import check

if TYPE_CHECKING:
    from typing_extensions import Self

_OK, _INVALID, _DEVICE_FAULT, _FORKED = 0, 1, 10, 13

# Handles that were collected when they could not be released: a buffer that another thread's
# action holds while this thread is in one, say. A finalizer may interrupt any code, so this is a
# deque, whose operations are atomic, and has no lock.
_unreleased: collections.deque[Handle] = collections.deque()


@atexit.register
def release_collected() -> None:
    """Try once more to release each handle that was collected too early."""
    for _ in range(len(_unreleased)):
        try:
            handle = _unreleased.popleft()
        except IndexError:  # Another thread took the last.
            return
        handle._release_or_keep()


class Handle:
    """A C handle, released by `close`, by leaving a `with` block, or when it is collected."""

    def __init__(self, pointer: int, release: Callable[[int], int]) -> None:
        self._pointer = pointer
        self._release = release

    @property
    def closed(self) -> bool:
        """Whether `close` has succeeded, or is under way."""
        return not self._pointer

    @property
    def handle(self) -> int:
        """The C pointer, for other bindings."""
        if not self._pointer:
            raise ValueError(f"the {type(self).__name__} is closed")
        return self._pointer

    def close(self) -> None:
        """Release the handle. Whatever else uses the object keeps it alive.

        If it raises with GPUBUF_ERROR_BUSY, nothing has changed: close it again later.
        """
        release_collected()
        check(self._try_to_release())

    def _try_to_release(self) -> int:
        # The release may wait for other threads, which must not release it again meanwhile.
        pointer, self._pointer = self._pointer, 0
        status = self._release(pointer) if pointer else _OK
        if status and self._survives(status):
            self._pointer = pointer
        return status

    def _survives(self, failure: int) -> bool:
        """Whether the handle is still live after its release has failed so."""
        return failure not in (_INVALID, _DEVICE_FAULT, _FORKED)

    def _release_or_keep(self) -> None:
        self._try_to_release()
        if self._pointer:
            _unreleased.append(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        if getattr(self, "_pointer", 0):
            self._release_or_keep()

    def __reduce__(self) -> str:
        raise TypeError(f"a {type(self).__name__} cannot be copied or pickled")

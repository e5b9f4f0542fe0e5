"""Putting PyTorch's GPU memory under gpubuf.ini."""

from __future__ import annotations

import functools
import importlib
import threading
import warnings
from typing import Any

from ._hooks import hooks_runtime
from ._library import Error, check, library
from ._torch_build import BuildError, load_allocator

# How the handles of interop/torch/sharing.cpp begin.
_HANDLE_MARK = b"\x7fgpubuf"

_LOST_WITHOUT_COMPILING = (
    "memory statistics (which Hugging Face's from_pretrained asks for), snapshots, the profiler's "
    "memory events, torch.OutOfMemoryError (it is a RuntimeError), MemPool, "
    'mode="reduce-overhead", cudnn.benchmark, sharing tensors between processes, and some speed'
)

_installing = threading.Lock()
_installed = False


def is_installed() -> bool:
    """Whether install_torch_allocator() has succeeded, by either interface."""
    return _installed


def install_torch_allocator() -> None:
    """Make PyTorch allocate through gpubuf. Call it before the first tensor is on a GPU.

    The first call for each build of PyTorch compiles the allocator, which takes some seconds. If it
    cannot, it warns of what is lost and uses PyTorch's pluggable interface. A second call does
    nothing.
    """
    global _installed
    torch = importlib.import_module("torch")
    with _installing:
        if _installed:
            return
        _check_replaceable(torch)
        hooks_runtime()  # A bad gpubuf.ini is reported here, not at some later allocation.
        try:
            check(load_allocator(torch).gpubuf_torch_install())
            _teach_receivers(torch)
        except BuildError as cause:
            warnings.warn(
                f"gpubuf cannot compile its PyTorch allocator: {cause}. It uses PyTorch's "
                f"pluggable interface instead, which loses {_LOST_WITHOUT_COMPILING}.",
                RuntimeWarning,
                stacklevel=2,
            )
            _install_pluggable(torch)
        _installed = True


def _check_replaceable(torch: Any) -> None:
    if torch.version.cuda is None:
        raise Error(
            f"PyTorch {torch.__version__} was built without CUDA",
            "GPUBUF_ERROR_UNSUPPORTED",
        )
    backend = torch.cuda.get_allocator_backend()
    if backend != "native":
        raise Error(
            f"PyTorch already has the {backend} allocator in place of its own; install no other, "
            "and choose no backend in PYTORCH_ALLOC_CONF or PYTORCH_CUDA_ALLOC_CONF"
        )


def _install_pluggable(torch: Any) -> None:
    if torch.cuda.is_initialized():
        raise Error(
            "PyTorch's pluggable interface must be installed before CUDA is first used; call "
            "install_torch_allocator() earlier"
        )
    hooks = library("hooks")
    pluggable = torch._C._cuda_customAllocator(
        hooks.gpubuf_torch_callback(b"alloc_fn"),
        hooks.gpubuf_torch_callback(b"free_fn"),
    )
    for setter in dir(pluggable):
        name = setter.removeprefix("set_")
        if name != setter and (callback := hooks.gpubuf_torch_callback(name.encode())):
            getattr(pluggable, setter)(callback)
    torch._C._cuda_changeCurrentAllocator(pluggable)


class _Handle(bytes):
    """A handle that only gpubuf can open. Unpickling it installs gpubuf in the receiver."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive_handle, (bytes(self),)


def _receive_handle(handle: bytes) -> bytes:
    install_torch_allocator()
    return handle


def _teach_receivers(torch: Any) -> None:
    """A spawned worker does not run its parent's main block, where the installer is often called."""
    share = torch.UntypedStorage._share_cuda_

    @functools.wraps(share)
    def share_with_any_receiver(storage: Any) -> tuple[Any, ...]:
        device, handle, *rest = share(storage)
        is_ours = handle is not None and handle.startswith(_HANDLE_MARK)
        return device, _Handle(handle) if is_ours else handle, *rest

    torch.UntypedStorage._share_cuda_ = share_with_any_receiver

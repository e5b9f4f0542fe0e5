"""Weights in buffers, and the two kinds of tensor that stand for one.

Between calls a parameter is a `Placeholder`, which has a shape, a type and a device but no memory.
An `Action` gives it a `_Resident`: an ordinary tensor at the address that gpubuf has just prepared.
A module's call is one action, on its own weights. Any other operator that meets a placeholder, as
when a parent reads its child's weight, is an action by itself.

A resident tensor or a view of it may outlive the action, as when a module returns a slice of a
table. Reference counts show that, and the weight is then fixed on the device until they go.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch.utils import _pytree as pytree

from .._actions import Context
from .._buffer import Buffer
from .._library import OutOfMemoryError, check, core, create, text
from .._operand import READ, pack
from ._device import Device, UnsupportedError

_OUT_OF_MEMORY = 3


def storage_at(address: int, nbytes: int, device: torch.device) -> torch.UntypedStorage:
    return torch._C._construct_storage_from_data_pointer(address, device, nbytes)


def tensor_in(storage: torch.UntypedStorage, like: torch.Tensor) -> torch.Tensor:
    empty = torch.empty(0, dtype=like.dtype, device=storage.device)
    return empty.set_(storage, like.storage_offset(), like.shape, like.stride())


class Weight:
    """The bytes of a parameter, and of those that are tied to it."""

    def __init__(self, buffer: Buffer, device: Device) -> None:
        self.buffer = buffer
        self.device = device
        self.was_changed = False

    def refuse_change(self) -> NoReturn:
        raise UnsupportedError(
            f"the model changes its weight {self.buffer.label}, and offloaded weights are "
            "read-only; make the change before offload"
        )


class _Resident(torch.nn.Parameter):
    # Tensor.data has a version counter of its own, which would hide a change that is made through it.
    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, _value: torch.Tensor) -> None:
        self.offloaded.refuse_change()


class _Residence:
    """A placeholder's resident tensor, which is used again for as long as the address is the same."""

    def __init__(self, placeholder: Placeholder, address: int) -> None:
        self.address = address
        self.weight = weight = placeholder.offloaded
        self.storage = storage_at(address, weight.buffer.nbytes, weight.device.device)
        with torch.inference_mode(False), torch._C.DisableTorchFunction():
            # PyTorch looks at requires_grad to choose a kernel, even when gradients are off.
            tensor = tensor_in(self.storage, placeholder)
            self.tensor = _Resident(tensor, placeholder.required_grad)
            self.tensor.offloaded = weight
            self._version: int = self.tensor._version
        self._storage_handle = self.storage._cdata

    def is_changed(self) -> bool:
        # A mode would make this several times slower.
        with torch._C.DisableTorchFunction():
            return bool(self.tensor._version != self._version)

    def references(self) -> int:
        views: int = torch._C._storage_Use_Count(self._storage_handle)
        return views + sys.getrefcount(self.tensor)

    def keep_in_place(self, context: Context) -> None:
        """Until PyTorch destroys the storage, which is when the last tensor in it goes."""
        fixed = self.weight.buffer[...]
        address = create(core().gpubuf_buffer_fix, fixed.handle, context.handle, READ)
        self.storage.gpubuf_fix = (context, fixed)
        if address != self.address:
            raise UnsupportedError(
                f"a view of the weight {fixed.label} outlives its module's call, and this "
                "flow cannot keep its address; use flow = async"
            )


class Placeholder(torch.Tensor):
    """An offloaded parameter, or a view of one."""

    offloaded: Weight
    required_grad: bool
    residence: _Residence | None

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(
        cls: Any, weight: Weight, like: torch.Tensor, required_grad: bool
    ) -> Any:
        with torch.inference_mode(False):
            self = torch.Tensor._make_wrapper_subclass(
                cls,
                like.shape,
                strides=like.stride(),
                storage_offset=like.storage_offset(),
                dtype=like.dtype,
                device=weight.device.device,
            )
        self.offloaded, self.required_grad, self.residence = weight, required_grad, None
        return self

    @classmethod
    def __torch_dispatch__(
        cls, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        _refuse_writes(operator, args, kwargs)
        if operator.is_view and isinstance(args[0], Placeholder):
            view = args[0]._view_by(operator, args, kwargs)
            if view is not NotImplemented:
                return view
        leaves, structure = pytree.tree_flatten((args, kwargs))
        found = [leaf for leaf in leaves if isinstance(leaf, Placeholder)]
        # Those of another model come back here from the call.
        found = [p for p in found if p.offloaded.device is found[0].offloaded.device]

        def call(tensors: list[torch.Tensor]) -> Any:
            resident = {id(p): tensor for p, tensor in zip(found, tensors)}
            real = [resident.get(id(leaf), leaf) for leaf in leaves]
            real_args, real_kwargs = pytree.tree_unflatten(real, structure)
            with torch.no_grad():
                return operator(*real_args, **real_kwargs)

        return Action(found, str(operator)).run(call)

    def _view_by(self, operator: Any, args: Any, kwargs: Any) -> Any:
        """A transpose or a slice is another placeholder, and needs no bytes yet."""
        # Such as reshape, which is a view only sometimes, and comes back here in parts.
        in_parts = operator.decompose(*args, **kwargs)
        if in_parts is not NotImplemented:
            return in_parts
        weight = self.offloaded
        nowhere = torch.UntypedStorage(weight.buffer.nbytes, device="meta")
        views = operator(tensor_in(nowhere, self), *args[1:], **kwargs)
        if any(view.is_conj() or view.is_neg() for view in pytree.tree_leaves(views)):
            return NotImplemented
        return pytree.tree_map(
            lambda view: Placeholder(weight, view, self.required_grad), views
        )

    def _refuse_address(self, *_args: object) -> NoReturn:
        raise UnsupportedError(
            f"the weight {self.offloaded.buffer.label} is offloaded, and has an address only "
            "while its own module is being called; use a clone of it"
        )

    data_ptr = untyped_storage = storage = numpy = _refuse_address

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, _value: torch.Tensor) -> None:
        self.offloaded.refuse_change()

    def tolist(self) -> Any:
        return self.clone().tolist()

    def __deepcopy__(self, _memo: object) -> torch.Tensor:
        return self.clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.to("cpu", copy=True).__reduce_ex__(protocol)

    def __repr__(self, **_options: object) -> str:
        return (
            f"offloaded({self.offloaded.buffer.label}, size={tuple(self.shape)}, "
            f"dtype={self.dtype}, device='{self.device}')"
        )


def _refuse_writes(operator: Any, args: Any, kwargs: Any) -> None:
    if not operator._schema.is_mutable:
        return
    for index, formal in enumerate(operator._schema.arguments):
        if formal.alias_info and formal.alias_info.is_write:
            given = args[index] if index < len(args) else kwargs.get(formal.name)
            for leaf in pytree.tree_leaves(given):
                if isinstance(leaf, Placeholder):
                    leaf.offloaded.refuse_change()


class Action:
    """An action that reads some weights of one model. It can be run many times."""

    def __init__(self, placeholders: Sequence[Placeholder], label: str) -> None:
        self._device = placeholders[0].offloaded.device
        self._operands = pack([p.offloaded.buffer.reads() for p in placeholders])
        self._each = list(zip(placeholders, self._operands))
        self._label = text(label)
        self._prepare = core().gpubuf_prepare_action_with
        self._register = core().gpubuf_register_action

    def run(self, call: Callable[..., Any], *arguments: object) -> Any:
        """Calls `call` with a list of each placeholder's resident tensor, and then the arguments."""
        with self._device.lock:
            context = self._device.context()
            action = ctypes.c_void_p()
            try:
                self._begin(context, action)
                return self._call(context, call, arguments)
            finally:
                if action:
                    check(self._register(action))

    def _begin(self, context: Context, action: ctypes.c_void_p) -> None:
        operands = self._operands
        arguments = (context.handle, operands, len(operands), 0, self._label, action)
        status = self._prepare(*arguments)
        if status == _OUT_OF_MEMORY:
            torch.cuda.empty_cache()  # The room may be idle in PyTorch's own allocator.
            status = self._prepare(*arguments)
        if status == _OUT_OF_MEMORY:
            cause = core().gpubuf_last_error().decode(errors="replace")
            raise OutOfMemoryError(
                f"no room for the weights of {os.fsdecode(self._label)}: {cause}",
                "GPUBUF_ERROR_OUT_OF_MEMORY",
            )
        check(status)

    def _call(self, context: Context, call: Callable[..., Any], arguments: Any) -> Any:
        uses = []
        for placeholder, operand in self._each:
            residence = placeholder.residence
            if residence is None or residence.address != operand.pointer:
                residence = placeholder.residence = _Residence(
                    placeholder, operand.pointer
                )
            if residence.weight.was_changed:
                residence.weight.refuse_change()
            uses.append((placeholder, residence, residence.references()))
        try:
            return call([use[1].tensor for use in uses], *arguments)
        finally:
            changed = None
            for placeholder, residence, references in uses:
                if residence.is_changed():
                    changed = residence.weight
                    changed.was_changed = True
                if residence.references() > references:
                    placeholder.residence = None
                    residence.keep_in_place(context)
            if changed:
                changed.refuse_change()

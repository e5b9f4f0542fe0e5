"""Finding a model's tensors, in the model or in safetensors files, and putting weights in buffers."""

from __future__ import annotations

import bisect
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import torch

from .._buffer import Buffer, new_buffer
from .._dlpack import Layout
from .._dtypes import DTYPES, need
from .._library import HOST
from .._runtime import Runtime
from ._device import Device, UnsupportedError
from ._weights import Placeholder, Weight, storage_at


@dataclass
class Source:
    """A parameter or a module's buffer, with every name and place that it has."""

    tensor: torch.Tensor
    is_parameter: bool
    requires_grad: bool
    names: list[str] = field(default_factory=list)
    places: list[tuple[dict[str, torch.Tensor], str]] = field(default_factory=list)

    def replace_by(self, tensor: torch.Tensor) -> None:
        for table, key in self.places:
            table[key] = tensor


def find_sources(model: torch.nn.Module) -> list[Source]:
    sources: dict[int, Source] = {}
    for path, module in model.named_modules(remove_duplicate=False):
        for table in (module._parameters, module._buffers):
            for key, tensor in table.items():
                if tensor is not None:
                    new = Source(
                        tensor, table is module._parameters, tensor.requires_grad
                    )
                    source = sources.setdefault(id(tensor), new)
                    source.names.append(f"{path}.{key}" if path else key)
                    source.places.append((table, key))
    return list(sources.values())


def check_kind(source: Source) -> None:
    tensor, name = source.tensor, source.names[0]
    if isinstance(tensor, Placeholder):
        raise UnsupportedError(f"{name} is offloaded already")
    if torch.nn.parameter.is_lazy(tensor):
        raise UnsupportedError(f"{name} has no shape yet; call the model once first")
    if not source.is_parameter:
        return
    if type(tensor) not in (torch.nn.Parameter, torch.Tensor):
        raise UnsupportedError(
            f"{name} is a {type(tensor).__name__}, and only plain tensors can be offloaded"
        )
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        raise UnsupportedError(
            f"{name} is sparse, quantized or nested, and only dense tensors can be offloaded"
        )


def _files_of(path: Path) -> Iterator[Path]:
    if path.is_dir():
        indexes = sorted(path.glob("*.safetensors.index.json"))
        files = indexes or sorted(path.glob("*.safetensors"))
        if not files:
            raise FileNotFoundError(f"there is no .safetensors file in {path}")
        for file in files:
            yield from _files_of(file)
    elif path.suffix == ".json":
        try:
            shards = set(json.loads(path.read_bytes())["weight_map"].values())
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ValueError(f"{path} is not an index of safetensors files") from None
        yield from (path.parent / shard for shard in sorted(shards))
    else:
        yield path


def _by_name_in_files(sources: list[Source], base: str) -> dict[str, Source]:
    """Hugging Face saves a model with or without its head, so a name may have or lack "`base`."."""
    own = {name: source for source in sources for name in source.names}
    if not base:
        return own
    if any(name.startswith(f"{base}.") for name in own):
        return {name.removeprefix(f"{base}."): each for name, each in own.items()} | own
    return {f"{base}.{name}": each for name, each in own.items()} | own


def map_files(sources: list[Source], path: str | os.PathLike[str], base: str) -> None:
    """Takes each tensor that the files have from there. Their types win, and none is read yet."""
    safetensors = need("safetensors", "the argument `weights`")
    by_name = _by_name_in_files(sources, base)
    found: dict[str, Path] = {}
    for file in _files_of(Path(path)):
        try:
            contents = safetensors.safe_open(file, framework="pt")
        except safetensors.SafetensorError as error:
            raise ValueError(
                f"{file} is not a whole safetensors file: {error}"
            ) from None
        for name in sorted(by_name.keys() & contents.keys()):
            if found.setdefault(name, file) != file:
                raise ValueError(
                    f"{name} is in both {found[name]} and {file}; name one file"
                )
            source, tensor = by_name[name], contents.get_tensor(name)
            if tensor.shape != source.tensor.shape:
                raise ValueError(
                    f"{name} has the shape {tuple(tensor.shape)} in {file}, "
                    f"and {tuple(source.tensor.shape)} in the model"
                )
            source.tensor = tensor
    mapped = {id(by_name[name]) for name in found}
    missing = [s.names[0] for s in sources if s.is_parameter and id(s) not in mapped]
    if missing:
        raise ValueError(
            f"{path} lacks {missing[0]} ({len(missing)} missing in all). If that weight is tied to "
            "another, tie it before offload, as model.tie_weights() does. If the files name it "
            "otherwise, load the model with from_pretrained and leave out `weights`"
        )


def check_has_values(source: Source) -> None:
    if source.tensor.is_meta:
        advice = (
            "load the model's weights, or name their file with weights="
            if source.is_parameter
            else "make only the parameters there, as accelerate.init_empty_weights does"
        )
        raise ValueError(f"{source.names[0]} is on the meta device: {advice}")


class _MappedFiles:
    """The addresses at which this process has files mapped."""

    def __init__(self) -> None:
        self._edges: list[int] = []
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            span, _, _, _, inode, *name = line.split(maxsplit=5)
            # Shared and page-locked memory look like files under /dev.
            if int(inode) and name and not name[0].startswith(b"/dev/"):
                self._edges += [int(edge, 16) for edge in span.split(b"-")]

    def hold(self, tensor: torch.Tensor) -> bool:
        return bisect.bisect(self._edges, tensor.data_ptr()) % 2 == 1


def _is_dense(tensor: torch.Tensor) -> bool:
    """Whether it has no gaps, whatever the order of its dimensions."""
    order = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
    return bool(tensor.permute(order).is_contiguous())


def _to_buffer(runtime: Runtime, tensor: torch.Tensor, *, page_lock: bool) -> Buffer:
    as_bytes = tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8)
    if not page_lock:
        return runtime.from_dlpack(as_bytes.cpu())
    # Runtime.buffer would start the default device, which need not be the model's.
    layout = Layout((tensor.nbytes,), DTYPES["uint8"])
    buffer = new_buffer(runtime.handle, runtime, layout, HOST)
    with runtime.host.action(buffer.writes()) as (view,):
        storage = storage_at(view.pointer, tensor.nbytes, torch.device("cpu"))
        torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).copy_(as_bytes)
    return buffer


def move_in(sources: list[Source], device: Device, page_lock: bool | None) -> None:
    """Turns parameters into placeholders, and moves the rest to the device.

    It empties `sources` as it goes, so that each original is freed before the next is copied.
    """
    mapped = _MappedFiles()
    # Parameters that are different objects over the same bytes, such as transposes, are tied too.
    ties: dict[object, list[Source]] = {}
    while sources:
        source = sources.pop(0)
        tensor = source.tensor = source.tensor.detach()
        if not (source.is_parameter and tensor.numel()):
            moved = tensor.to(device.device)
            source.replace_by(
                torch.nn.Parameter(moved, False) if source.is_parameter else moved
            )
        elif _is_dense(tensor) and not (tensor.is_conj() or tensor.is_neg()):
            ties.setdefault(
                (tensor.device, tensor.data_ptr(), tensor.nbytes), []
            ).append(source)
        else:
            source.tensor = tensor.clone(memory_format=torch.contiguous_format)
            ties[id(source)] = [source]
    for key in list(ties):
        tied = ties.pop(key)
        first = tied[0].tensor
        copies = not mapped.hold(first) if page_lock is None else page_lock
        buffer = _to_buffer(device.runtime, first, page_lock=copies and device.is_gpu)
        buffer._set_label(tied[0].names[0])
        weight = Weight(buffer, device)
        for source in tied:
            tensor = source.tensor
            like = torch.empty_strided(
                tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta"
            )
            can_have_grad = tensor.is_floating_point() or tensor.is_complex()
            placeholder = Placeholder(
                weight, like, source.requires_grad and can_have_grad
            )
            # What isinstance(x, Parameter) asks of a subclass.
            placeholder._is_param = True
            source.replace_by(placeholder)

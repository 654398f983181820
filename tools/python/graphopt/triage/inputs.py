"""A call's arguments and global state, recorded so that the call can be made again and again."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


class Unsupported(Exception):
    """A value that cannot be copied, such as a tensor subclass."""


def is_plain(value: Any) -> bool:
    return (
        type(value) in (Tensor, torch.nn.Parameter)
        and value.layout is torch.strided
        and not (value.is_nested or value.is_quantized or value.is_meta)
    )


def storage_id(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


@dataclass(frozen=True, eq=False)
class Recorded:
    """A tensor. Those that shared a storage have the very same `memory`."""

    memory: Tensor  # all of the storage, in one dimension
    dtype: torch.dtype
    size: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int
    requires_grad: bool
    leaf: bool
    has_base: bool  # autograd knows it as a view, which AOTAutograd minds
    code: str | None = None  # an expression that makes `memory`, with {} for its sizes

    def view(self, memory: Tensor) -> Tensor:
        typed = memory if memory.dtype == self.dtype else memory.view(self.dtype)
        return typed.as_strided(self.size, self.stride, self.offset)

    def is_whole(self) -> bool:
        """Whether it is its memory, given other sizes."""
        view = self.view(self.memory)
        return view.is_contiguous() and view.nbytes == self.memory.nbytes


class Recorder:
    """Copies each storage once, when it first meets a tensor in it."""

    def __init__(self) -> None:
        self._memories: dict[int, tuple[Tensor, Tensor]] = {}  # the tensor keeps its id taken

    def record(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        if not is_plain(value):
            raise Unsupported(f"it takes a {type(value).__name__} with layout {value.layout}")
        plain = value.detach().resolve_conj().resolve_neg()
        if storage_id(plain) not in self._memories:
            with torch.inference_mode(False):
                empty = torch.empty(0, dtype=plain.dtype, device=plain.device)
                memory = empty.set_(plain.untyped_storage().clone())
            self._memories[storage_id(plain)] = plain, memory
        memory = self._memories[storage_id(plain)][1]
        place = tuple(plain.shape), plain.stride(), int(plain.storage_offset())
        return Recorded(
            memory, plain.dtype, *place, value.requires_grad, value.is_leaf, value._is_view()
        )


def materialize(recorded: list[Any]) -> tuple[list[Any], list[Tensor | None]]:
    """Fresh arguments, and for each the leaf that gets its gradient, or None."""
    bases: dict[int, tuple[Tensor, Tensor | None]] = {}
    arguments: list[Any] = []
    leaves: list[Tensor | None] = []
    for item in recorded:
        if not isinstance(item, Recorded):
            arguments.append(item)
            leaves.append(None)
            continue
        sharers = [r for r in recorded if isinstance(r, Recorded) and r.memory is item.memory]
        if id(item.memory) not in bases:
            alone = len(sharers) == 1 and item.is_whole() and item.dtype == item.memory.dtype
            base, leaf = (item.view(item.memory) if alone else item.memory).clone(), None
            if any(r.requires_grad and not r.leaf for r in sharers):
                leaf = base.requires_grad_()
                with torch.enable_grad():
                    base = leaf.clone()
            bases[id(item.memory)] = base, leaf
        base, leaf = bases[id(item.memory)]
        same = (base.dtype, base.shape, base.stride()) == (item.dtype, item.size, item.stride)
        with torch.enable_grad():
            tensor = base if same and len(sharers) == 1 and not item.offset else item.view(base)
        if item.leaf and (item.requires_grad or tensor.requires_grad or not item.has_base):
            tensor = tensor.detach().requires_grad_(item.requires_grad)
            leaf = tensor
        arguments.append(tensor)
        leaves.append(leaf if item.requires_grad else None)
    return arguments, leaves


@dataclass(frozen=True)
class Modes:
    """What a call takes from PyTorch's global state."""

    grad: bool
    inference: bool
    autocast: tuple[tuple[str, torch.dtype], ...]
    default_dtype: torch.dtype

    @staticmethod
    def current() -> "Modes":
        devices = [d for d in ("cpu", "cuda") if torch.is_autocast_enabled(d)]
        autocast = tuple((device, torch.get_autocast_dtype(device)) for device in devices)
        inference = torch.is_inference_mode_enabled()
        return Modes(torch.is_grad_enabled(), inference, autocast, torch.get_default_dtype())

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """It also undoes what a graph leaves switched."""
        with contextlib.ExitStack() as stack:
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(self.default_dtype)
            stack.enter_context(torch.inference_mode(self.inference))
            stack.enter_context(torch.set_grad_enabled(self.grad))
            stack.enter_context(torch.autocast("cpu", enabled=False))
            if torch.cuda.is_initialized():
                stack.enter_context(torch.autocast("cuda", enabled=False))
            for device, dtype in self.autocast:
                stack.enter_context(torch.autocast(device, dtype))
            yield

"""Runs one call with its operands laid out in several ways, and notes what PyTorch does."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from calls import Call, duplicate, is_plain, tensors_of
from torch.utils import _pytree as pytree


def storage_id(tensor: torch.Tensor) -> int:
    return int(torch._C._storage_id(tensor))


def _memory(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())


def _placement(tensor: torch.Tensor) -> tuple[Any, ...]:
    storage = tensor.untyped_storage()
    return tensor.shape, tensor.stride(), tensor.storage_offset(), storage._cdata, storage.nbytes()


def _values(leaf: Any) -> Any:
    if not isinstance(leaf, torch.Tensor):
        return leaf
    return leaf.detach().resolve_conj().resolve_neg().clone() if is_plain(leaf) else None


@dataclass
class Run:
    call: Call  # with copies of the operands as they were before
    operands: list[torch.Tensor]  # as they are afterwards
    result: Any
    values: list[Any]  # of the results, then of the operands
    written: list[bool]  # by operand
    reshaped: list[bool]
    drew: bool


def run(call: Call) -> Run | None:
    """None if the call raises. Its own operands are left as they are."""
    own = call.map(lambda _, tensor: duplicate(tensor))
    operands = own.operands()
    placements = [_placement(tensor) for tensor in operands]
    generator = torch.default_generator.manual_seed(0)
    state = generator.get_state()
    try:
        result = call.op(*own.args, **own.kwargs)
        reshaped = [_placement(t) != old for t, old in zip(operands, placements, strict=True)]
        freed = any(t.numel() and not t.untyped_storage().nbytes() for t in operands)
        values = [] if freed else [_values(leaf) for leaf in pytree.tree_leaves(result) + operands]
    except Exception:
        return None
    written = [
        moved or not torch.equal(_memory(after), _memory(before))
        for moved, before, after in zip(reshaped, call.operands(), operands, strict=True)
    ]
    drew = not torch.equal(state, generator.get_state())
    return Run(call, operands, result, values, written, reshaped, drew)


def _close(a: Any, b: Any) -> bool:
    if not isinstance(a, torch.Tensor) or not isinstance(b, torch.Tensor):
        return isinstance(a, torch.Tensor) == isinstance(b, torch.Tensor) and (
            a == b or not isinstance(a, int | list)
        )
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if not (a.is_floating_point() or a.is_complex()):
        return torch.equal(a, b)
    # Another layout may take another kernel, which rounds otherwise.
    a, b = (torch.view_as_real(t.to(torch.complex128)).nan_to_num(0, 0, 0) for t in (a, b))
    return not a.numel() or bool((a - b).abs().max() <= 0.02 * a.abs().max() + 1e-3)


def agree(a: list[Any], b: list[Any]) -> bool:
    return len(a) == len(b) and all(map(_close, a, b))


def _relaid(tensor: torch.Tensor, strides: list[int], offset: int) -> torch.Tensor | None:
    """The same values at these strides, amid ones. None if elements of it share memory."""
    if not tensor.numel() or torch._debug_has_internal_overlap(tensor) == 1:
        return None
    span = sum((size - 1) * stride for size, stride in zip(tensor.shape, strides, strict=True))
    memory = torch.ones(offset + span + 4, dtype=tensor.dtype)
    laid = memory.as_strided(tensor.shape, strides, offset).copy_(tensor)
    return laid if agree([laid], [_values(tensor)]) else None


def _shifted(tensor: torch.Tensor) -> torch.Tensor | None:
    return _relaid(tensor, list(tensor.stride()), tensor.storage_offset() + 1)


def _spread(tensor: torch.Tensor) -> torch.Tensor | None:
    strides = [2 * stride for stride in tensor.stride()]
    return _relaid(tensor, strides, tensor.storage_offset()) if tensor.ndim else None


def _reordered(tensor: torch.Tensor) -> torch.Tensor | None:
    strides, step = [0] * tensor.ndim, 1
    for dim in sorted(range(tensor.ndim), key=lambda dim: -tensor.stride(dim)):
        strides[dim], step = step, step * tensor.shape[dim]
    return _relaid(tensor, strides, tensor.storage_offset()) if tensor.ndim > 1 else None


def _flipped(tensor: torch.Tensor) -> torch.Tensor | None:
    if not (tensor.is_floating_point() or tensor.is_complex()) or tensor.itemsize < 4:
        return None
    copy = duplicate(tensor)
    memory = torch.empty(0, dtype=tensor.dtype).set_(copy.untyped_storage())
    if tensor.is_complex():
        memory.conj_physical_()
        return copy.conj()
    memory.neg_()
    return copy._neg_view()


# Each gives a tensor with the same values, or None.
LAYOUTS: dict[str, Callable[[torch.Tensor], torch.Tensor | None]] = {
    "offset": _shifted,
    "gaps": _spread,
    "order": _reordered,
    "bits": _flipped,
}


def with_operand(call: Call, position: int, operand: torch.Tensor) -> Call:
    return call.map(lambda i, tensor: operand if i == position else tensor)


def layouts_of(result: Any) -> list[Any]:
    """The order of each result's dimensions in memory, leaving out those of size 1."""
    return [
        sorted((dim for dim in range(t.ndim) if t.shape[dim] > 1), key=t.stride)
        for t in tensors_of(result)
        if is_plain(t) and t.numel()
    ]

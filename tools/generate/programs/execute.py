"""Runs FX text under eager PyTorch, and compares what two runs leave behind."""

import re
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch._higher_order_ops.auto_functionalize import (
    auto_functionalized_dense,
    auto_functionalized_v2_dense,
)
from torch.utils._python_dispatch import TorchDispatchMode

from . import calls

# Plain functions in place of the higher-order ops: their clones are then seen and counted.
STAND_INS = {
    "triton_kernel_wrapper_mutation": calls.launch,
    "triton_kernel_wrapper_functional": calls.launch_on_clones,
    "auto_functionalized": auto_functionalized_dense,
    "auto_functionalized_v2": auto_functionalized_v2_dense,
}

_COPYING = {
    *("clone", "copy", "copy_", "_to_copy", "cat"),
    *("slice_scatter", "select_scatter", "diagonal_scatter", "as_strided_scatter"),
    *("index_put", "index_copy", "index_add"),
    *("scatter", "scatter_add", "scatter_reduce", "masked_scatter"),
}


class CopyMeter(TorchDispatchMode):
    """Adds up the results of the ops that copy: a functional write counts as its whole result."""

    def __init__(self) -> None:
        super().__init__()
        self.bytes = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # saves importing Dynamo

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if op._opname in _COPYING:
            self.bytes += result.nbytes
        return result


def forward_of(text: str, stand_ins: bool = True) -> Any:
    """The text's `forward`, which takes any `self`."""
    if stand_ins:
        text = text.replace("torch.ops.higher_order.", "stand_ins.")
    text = re.sub(r"^class .*", "class Graph:", text, flags=re.M)
    scope: dict[str, Any] = {
        "torch": torch,
        "device": torch.device,
        "stand_ins": SimpleNamespace(**STAND_INS),
    }
    exec(text, scope)
    return scope["Graph"].forward if "Graph" in scope else scope["forward"]


def run(text: str, inputs: list[Tensor]) -> list[Tensor]:
    """The outputs, then the inputs."""
    return [*forward_of(text)(None, *inputs), *inputs]


def same_values(want: list[Tensor], got: list[Tensor]) -> bool:
    return len(want) == len(got) and all(
        a.dtype == b.dtype and torch.equal(a, b) for a, b in zip(want, got, strict=True)
    )


def _strides(tensors: list[Tensor]) -> list[list[int]]:
    return [[s for n, s in zip(t.shape, t.stride(), strict=True) if n > 1] for t in tensors]


def _sharing(tensors: list[Tensor]) -> list[int]:
    storages = [t.untyped_storage().data_ptr() for t in tensors]
    return [storages.index(storage) for storage in storages]


def difference(want: list[Tensor], got: list[Tensor]) -> str | None:
    if not same_values(want, got):
        return "values"
    if _strides(want) != _strides(got):
        return "strides"
    return "aliasing" if _sharing(want) != _sharing(got) else None

"""Gives products and convolutions the layouts that cuBLAS and cuDNN take.

PyTorch copies an operand that does not suit the library. Here that copy becomes a node, so that its
memory is planned and the C that calls the library stays simple.
"""

from typing import Any

import torch

from ..table import CompileError
from ..variants import Json
from .record import Recorder, Rewrite

aten = torch.ops.aten


def _is_dense_along(matrix: torch.Tensor, dim: int) -> bool:
    """`dim` is -1 for a row-major matrix, and -2 for a column-major one."""
    length, count = matrix.shape[dim], matrix.shape[-3 - dim]
    is_dense = length == 1 or matrix.stride(dim) == 1
    return bool(is_dense and (count == 1 or matrix.stride(-3 - dim) >= length))


def _as_matrix(x: torch.Tensor) -> torch.Tensor:
    suits = _is_dense_along(x, -1) or _is_dense_along(x, -2)
    return x if suits else x.clone(memory_format=torch.contiguous_format)


def _product(recorder: Recorder, op: Any, named: Json, out: torch.Tensor) -> bool:
    """What is added to a product is one row, which cuBLAS adds as a bias, or lies in the result."""
    *added, left, right = (named[p.name] for p in op._schema.arguments if not p.kwarg_only)
    factors = {key: named[key] for key in ("beta", "alpha") if key in named}
    left, right = _as_matrix(left), _as_matrix(right)
    into = out if _is_dense_along(out, -1) else out.new_empty(out.shape)
    if added:
        whole = added[0].expand(out.shape)
        is_row = (
            out.dim() == 2 and whole.stride(1) == 1 and (whole.stride(0) == 0 or out.shape[0] == 1)
        )
        is_bias = is_row and factors["beta"] == 1 and out.dtype != torch.float64
        added = [whole[0] if is_bias else into.copy_(whole)]
    recorder.note(op, (*added, left, right), factors | {"out": into}, into)
    if into is not out:
        out.copy_(into)
    return True


def _dense_strides(x: torch.Tensor, channels_last: bool) -> list[Any]:
    order = [0, *range(2, x.dim()), 1] if channels_last else list(range(x.dim()))
    strides: list[Any] = [0] * x.dim()
    step = 1
    for dim in reversed(order):
        strides[dim], step = step, step * x.shape[dim]
    return strides


def _is_dense(x: torch.Tensor, channels_last: bool) -> bool:
    dims = zip(x.shape, x.stride(), _dense_strides(x, channels_last), strict=True)
    return all(size == 1 or stride == dense for size, stride, dense in dims)


def _convolution(recorder: Recorder, op: Any, named: Json, result: Any) -> bool:
    """All tensors have their channels last, or none has. Inductor has taken the bias out."""
    is_forward = isinstance(result, torch.Tensor)
    if named["bias"] is not None if is_forward else named["output_mask"][2]:
        raise CompileError(f"Inductor left a bias in {op}")
    results = [result] if is_forward else [x for x in result[:2] if x is not None]
    operands = {name: x for name, x in named.items() if isinstance(x, torch.Tensor)}
    possible = [last for last in (True, False) if all(_is_dense(x, last) for x in results)]
    if not possible:
        raise CompileError(f"the results of {op} differ in their memory formats")
    last = max(possible, key=lambda last: sum(_is_dense(x, last) for x in operands.values()))
    for name, x in operands.items():
        if not _is_dense(x, last):
            named[name] = x.new_empty_strided(x.shape, _dense_strides(x, last)).copy_(x)
    for name in ("stride", "padding", "dilation"):  # one number may stand for all dimensions
        named[name] = list(named[name]) * ((named["weight"].dim() - 2) // len(named[name]))
    recorder.note(op, list(named.values()), {}, result)
    return True


REWRITES: dict[Any, Rewrite] = {
    **dict.fromkeys((aten.mm.out, aten.addmm.out, aten.bmm.out, aten.baddbmm.out), _product),
    **dict.fromkeys((aten.convolution.default, aten.convolution_backward.default), _convolution),
}

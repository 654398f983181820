"""Lowers the ops that address a storage.

A graph counts offsets from the start of eager PyTorch's storage, and a scatter or a kernel's clone
keeps its operand's offset there. Inductor's buffer starts at the tensor's first element:

    y = slice_scatter(x[2:], ...)    # at offset 2 in the graph, at 0 in its buffer
    as_strided(y, [3], [1], 2)       # y[:3], where Inductor would read y[2:5]
"""

from typing import Any

import sympy
import torch
from torch._inductor import ir, lowering
from torch._inductor.graph import GraphLowering
from torch._inductor.virtualized import V
from torch.fx import Node

from graphopt.fx.storage import owner_of

aten = torch.ops.aten


def _expression(size: Any) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.sympify(size)


def stored_like(tensor: Any, value: torch.Tensor) -> Any:
    """The lowered tensor in memory, with the strides of `value`."""
    tensor.realize()
    stored = ir.ExternKernel.require_exact_strides(tensor, list(map(_expression, value.stride())))
    return stored if isinstance(stored, ir.TensorBox) else ir.TensorBox.create(stored)


def known_offset(graph: GraphLowering, node: Node) -> Any:
    """What a call of `sym_storage_offset` gives, if the graph's sizes say so; else None. Inductor
    would ask at run time, and might ask a copy."""
    if node.target is not aten.sym_storage_offset.default:
        return None
    offset = _expression(node.meta["val"])
    sizes = {value for value in graph.graph_inputs.values() if isinstance(value, sympy.Expr)}
    return offset if offset.free_symbols <= sizes else None


def _window(base: Any, dtype: torch.dtype, size: Any, stride: Any, shift: Any) -> Any:
    storage, at = ir.as_storage_and_layout(base)
    sizes, strides = list(map(_expression, size)), list(map(_expression, stride))
    layout = ir.FixedLayout(at.device, dtype, sizes, strides, at.offset + shift)
    return ir.TensorBox(ir.ReinterpretView(data=storage, layout=layout))


def _as_strided(x: Any, size: Any, stride: Any, storage_offset: Any = None) -> Any:
    node = V.graph.current_node
    owner = owner_of(node)
    value, whole, base = node.meta["val"], owner.meta["val"], V.graph.env[owner]
    shift = _expression(value.storage_offset()) - _expression(whole.storage_offset())
    is_input = owner.op == "placeholder"
    if is_input or value.itemsize != whole.itemsize or shift.is_negative:
        theirs = lowering.as_strided(x, size, stride, storage_offset)  # notes how far it reaches
        if not is_input or value.itemsize != whole.itemsize:
            return theirs
    return _window(base, value.dtype, size, stride, shift)


def _as_strided_scatter(
    x: Any, src: Any, size: Any, stride: Any, storage_offset: Any = None
) -> Any:
    node = V.graph.current_node
    value, start = node.meta["val"], _expression(node.args[0].meta["val"].storage_offset())
    shift = sympy.Integer(0) if storage_offset is None else _expression(storage_offset) - start
    if shift.is_negative:
        return lowering.as_strided_scatter(x, src, size, stride, storage_offset)
    copy = stored_like(lowering.clone(x), value)
    lowering.copy_(_window(copy, value.dtype, size, stride, shift), src)
    return copy


LOWERINGS = {
    aten.as_strided.default: _as_strided,
    aten.as_strided_scatter.default: _as_strided_scatter,
}

"""Lowers the ops that address a storage.

A graph counts offsets from the start of eager PyTorch's storage, and a scatter or a kernel's clone
keeps its operand's offset there. Inductor's buffer starts at the tensor's first element:

    y = slice_scatter(x[2:], ...)    # at offset 2 in the graph, at 0 in its buffer
    as_strided(y, [3], [1], 2)       # y[:3], where Inductor would read y[2:5]
"""

import contextlib
import operator
import types
from typing import Any

import sympy
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch._higher_order_ops.auto_functionalize import get_base
from torch._inductor import ir, lowering
from torch._inductor.graph import GraphLowering
from torch._inductor.virtualized import V
from torch._prims_common import clone_preserve_strides
from torch._subclasses.fake_tensor import _BypassDispatchCache
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx import Graph, Node, map_arg
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._pytree import tree_map

from graphopt import patches
from graphopt.fx.storage import owner_of, viewed
from graphopt.fx.writes import current_value
from graphopt.torch.windows import ends_after, extent, scatters_outside

aten = torch.ops.aten
_AT_BASE = "graphopt_at_base"  # in a scatter's meta: as traced, it had its base's offset
SCATTERS = {
    getattr(aten, f"{view}_scatter").default
    for view in ("slice", "select", "diagonal", "as_strided")
}


def _expression(size: Any) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.sympify(size)


def _as_it_is_now(tensor: Any) -> Any:
    """Its layout and its base's, after the writes so far."""
    if not isinstance(tensor, FunctionalTensor):
        return tensor
    value, base = current_value(tensor), _as_it_is_now(get_base(tensor))
    layout = {name: getattr(value, name) for name in ("size", "stride", "storage_offset")}
    return types.SimpleNamespace(**layout, _base=base, _inference_mode_base=base)


def tracing_true_offsets() -> contextlib.AbstractContextManager[None]:
    """The cache of fake results gives a scatter back at offset 0, while the views of it that a
    graph names keep eager's offsets. And PyTorch takes the base of a written slice to be at 0."""
    make_key, as_slice = patches.original("fake_cache"), patches.original("written_slice")
    describe = patches.original("written_views")

    def key(mode: Any, state: Any, op: Any, *args: Any, **kwargs: Any) -> Any:
        if op in SCATTERS:
            raise _BypassDispatchCache("keeps its base's offset")
        return make_key(mode, state, op, *args, **kwargs)

    def from_base(base: torch.Tensor, view: torch.Tensor) -> Any:
        if not (found := as_slice(base, view)) or statically_known_true(base.storage_offset() == 0):
            return found
        dim, start, end = found
        offset, stride = base.storage_offset(), base.stride(dim)
        is_whole = statically_known_true(offset % stride == 0)
        return (dim, start - offset // stride, end - offset // stride) if is_whole else None

    def describe_now(names: list[str], kinds: Any, kwargs: dict[str, Any], bases: Any) -> None:
        written = {name: kwargs[name] for name in names}
        kwargs.update(tree_map(_as_it_is_now, written))
        describe(names, kinds, kwargs, bases)
        kwargs.update(written)

    return patches.patched(fake_cache=key, written_slice=from_base, written_views=describe_now)


def _is_at_base(scatter: Node) -> bool:
    ours, base = scatter.meta["val"], scatter.args[0].meta["val"]
    return bool(statically_known_true(ours.storage_offset() == base.storage_offset()))


def remember_offsets(graph: Graph) -> None:
    for node in graph.nodes:
        if node.target in SCATTERS and _is_at_base(node):
            node.meta[_AT_BASE] = True


def _keeps_offset(node: Node) -> bool:
    if node.target is torch.ops.higher_order.auto_functionalized_v2:
        return isinstance(node.args[0], torch._ops.OpOverload)
    return node.target is operator.getitem or getattr(node.target, "is_view", False)


def restore_offsets(graph: Graph) -> None:
    """Inductor works out each half's fake tensors again, in a way that puts a scatter's result at
    offset 0. The offsets that the graph names still count as they did when it was traced."""
    moved: set[Node] = set()
    operands: tuple[Any, Any]
    for node in graph.nodes:
        if _AT_BASE in node.meta and node.target in SCATTERS and not _is_at_base(node):
            op, operands = clone_preserve_strides, (node.args[:1], {})
        elif moved and _keeps_offset(node) and not moved.isdisjoint(node.all_input_nodes):
            op, operands = node.target, (node.args, node.kwargs)
        else:
            continue
        if "unbacked_bindings" not in node.meta:
            args, kwargs = map_arg(operands, lambda operand: operand.meta["val"])
            with detect_fake_mode([args, kwargs]), enable_python_dispatcher(), torch.no_grad():
                node.meta["val"] = op(*args, **kwargs)
            moved.add(node)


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


def _anchor(view: Node) -> Node:
    """The node whose buffer Inductor takes a view from: the storage's owner, or on the way there
    a view as a dtype of another width, which it makes at run time."""
    node, owner = view, owner_of(view)
    while node is not owner:
        base = viewed(node) or owner
        if node.meta["val"].itemsize != base.meta["val"].itemsize:
            break
        node = base
    return node


def _as_strided(x: Any, size: Any, stride: Any, storage_offset: Any = None) -> Any:
    node = V.graph.current_node
    anchor, value = _anchor(node), node.meta["val"]
    shift = _expression(value.storage_offset()) - _expression(anchor.meta["val"].storage_offset())
    if anchor.op == "placeholder":
        lowering.as_strided(V.graph.env[anchor], size, stride, storage_offset)  # notes its reach
    elif anchor is owner_of(node) and (shift.is_negative or ends_after(value, anchor.meta["val"])):
        # What lies outside a buffer is not there, as in the clone of a kernel's whole storage.
        return lowering.as_strided(x, size, stride, storage_offset)
    return _window(V.graph.env[anchor], value.dtype, size, stride, shift)


def _as_strided_scatter(
    x: Any, src: Any, size: Any, stride: Any, storage_offset: Any = None
) -> Any:
    node = V.graph.current_node
    value, start = node.meta["val"], _expression(node.args[0].meta["val"].storage_offset())
    shift = sympy.Integer(0) if storage_offset is None else _expression(storage_offset) - start
    if shift.is_negative or scatters_outside(node):
        own = (value.shape, value.stride())
        before = sympy.Max(0, -shift)
        length = before + sympy.Max(_expression(extent(*own)), shift + extent(size, stride))
        room = lowering.empty([length], dtype=value.dtype, device=value.device)
        copy = _window(room, value.dtype, *own, before)
        lowering.copy_(copy, x)
    else:
        copy = stored_like(lowering.clone(x), value)
    lowering.copy_(_window(copy, value.dtype, size, stride, shift), src)
    return copy


def _copy(target: Any, source: Any, non_blocking: bool = False) -> Any:
    """Asked to overwrite a whole buffer, Inductor would swap it for another, under its views."""
    is_whole = isinstance(target.data, ir.StorageBox) and not target.data.is_input_buffer()
    if is_whole and ir.is_storage_and_layout(target):
        whole = _window(target, target.get_dtype(), target.get_size(), target.get_stride(), 0)
        lowering.copy_(whole, source)
        return target
    return lowering.copy_(target, source, non_blocking)


LOWERINGS: dict[Any, Any] = {
    aten.copy_.default: _copy,
    aten.as_strided.default: _as_strided,
    aten.as_strided_scatter.default: _as_strided_scatter,
}

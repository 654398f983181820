"""Respells ops on wide tensors, so that `chunk` can see that each row stands alone.

    z[arange(n), labels]       ->  gather, and for its gradient the next line
    scatter_add(zeros, ...)    ->  where(arange(width) == labels, ...), which also fuses
    bmm of one matrix          ->  mm, as in an einsum
    view(cat(...))             ->  cat of unsqueezed tensors, as in a stack
    z.sum((1, 2))              ->  a sum of each row, and then of those

Only tensors that are as wide as the result of a widening matmul are touched.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from graphopt.fx.build import call_before
from graphopt.fx.types import hint

aten, prims = torch.ops.aten, torch.ops.prims
_RESHAPES = (aten.view.default, aten.reshape.default, aten.unsqueeze.default)

Call = Callable[..., Node]  # adds a node


def shape_of(node: Any) -> list[Any]:
    return list(node.meta["val"].shape)


def same(a: Any, b: Any) -> bool:
    return statically_known_true(sym_eq(a, b))


def is_zeros(node: Node) -> bool:
    return node.target is aten.full.default and node.args[1] == 0


def _counts_up(index: Any, dim: int, rows: list[Any]) -> bool:
    """Whether `index`, broadcast to `rows`, is each element's own position in `dim`."""
    expected = [size if d == dim else 1 for d, size in enumerate(rows)]
    if index is None or not same(([1] * len(rows) + shape_of(index))[-len(rows) :], expected):
        return False
    while index.target in (*_RESHAPES, aten.lift_fresh_copy.default):
        index = index.args[0]
    if index.op == "get_attr":  # from a range or a list
        with torch._subclasses.fake_tensor.unset_fake_temporarily():
            values = getattr(index.graph.owning_module, index.target).flatten().tolist()
        return bool(values == list(range(len(values))))
    is_iota = index.target is prims.iota.default
    return is_iota and (index.kwargs["start"], index.kwargs["step"]) == (0, 1)


def _labels(call: Call, wide: Node, indices: list[Any]) -> Node | None:
    """The index for `gather`, if the indices take one element of each row."""
    *rows, width = shape_of(wide)
    *leading, labels = indices
    if not (
        labels is not None
        and all(i is None or i.meta["val"].dtype == torch.int64 for i in indices)
        and all(i is None or i.meta["val"].dim() <= len(rows) for i in indices)
        and labels.meta["val"].device == wide.meta["val"].device
        and len(leading) == len(rows)
        and same(shape_of(labels), rows)
        and all(_counts_up(index, dim, rows) for dim, index in enumerate(leading))
    ):
        return None
    wrapped = call(aten.add.Tensor, labels, width)
    chosen = call(aten.where.self, call(aten.lt.Scalar, labels, 0), wrapped, labels)
    return call(aten.unsqueeze.default, chosen, -1)


def _one_hot(call: Call, zeros: Node, index: Node, source: Node) -> Node:
    value = zeros.meta["val"]
    kinds = {"dtype": torch.int64, "device": value.device, "requires_grad": False}
    columns = call(prims.iota.default, value.size(-1), start=0, step=1, **kinds)
    zero = call(aten.full.default, [], 0, dtype=value.dtype, device=value.device)
    return call(aten.where.self, call(aten.eq.Tensor, columns, index), source, zero)


def _index(call: Call, wide: Node, indices: list[Any]) -> Node | None:
    labels = _labels(call, wide, indices)
    return labels and call(aten.squeeze.dim, call(aten.gather.default, wide, -1, labels), -1)


def _index_put(call: Call, zeros: Node, indices: Any, source: Node, *_: Any) -> Node | None:
    """Only as the gradient of a lookup, which has checked the labels."""
    users = indices[-1].users if indices[-1] else ()
    is_checked = any(user.target is aten.index.Tensor for user in users)
    if not (is_checked and is_zeros(zeros) and same(shape_of(source), shape_of(zeros)[:-1])):
        return None
    labels = _labels(call, zeros, indices)
    return labels and _one_hot(call, zeros, labels, call(aten.unsqueeze.default, source, -1))


def _scatter_add(call: Call, zeros: Node, dim: int, index: Node, source: Node) -> Node | None:
    """Likewise."""
    one_each = [*shape_of(zeros)[:-1], 1]
    applies = (
        is_zeros(zeros)
        and dim in (-1, len(one_each) - 1)
        and any(user.target is aten.gather.default for user in index.users)
        and same([shape_of(index), shape_of(source)], [one_each, one_each])
    )
    return _one_hot(call, zeros, index, source) if applies else None


def _bmm(call: Call, a: Node, b: Node) -> Node | None:
    if not same(shape_of(a)[0], 1):
        return None
    product = call(aten.mm.default, call(aten.squeeze.dim, a, 0), call(aten.squeeze.dim, b, 0))
    return call(aten.unsqueeze.default, product, 0)


def _stack(call: Call, cat: Any, shape: list[Any]) -> Node | None:
    if cat.target is not aten.cat.default or len(cat.users) > 1 or cat.kwargs:
        return None
    parts, dim = cat.args[0], (*cat.args, 0)[1] % len(shape_of(cat))
    sizes = shape_of(parts[0])
    stacked = [*sizes[:dim], len(parts), *sizes[dim:]]
    given = [size.meta["val"] if isinstance(size, Node) else size for size in shape]
    if not (same(given, stacked) and all(same(shape_of(part), sizes) for part in parts)):
        return None
    return call(aten.cat.default, [call(aten.unsqueeze.default, x, dim) for x in parts], dim)


def _in_two_steps(op: Any) -> Callable[..., Node | None]:
    def reduce(call: Call, wide: Node, dims: Any = None, keep: bool = False) -> Node | None:
        value = wide.meta["val"]
        along = sorted(dim % value.dim() for dim in dims or ())
        is_partial = 1 < len(along) < value.dim() and along[-1] == value.dim() - 1
        if not (is_partial and value.is_floating_point()):
            return None
        exact = torch.promote_types(value.dtype, torch.float32)
        rows = call(op, call(prims.convert_element_type.default, wide, exact), [-1], keep)
        total = call(op, rows, along[:-1], keep)
        return call(prims.convert_element_type.default, total, value.dtype)

    return reduce


# In this order, since a gradient looks for its lookup.
_RULES: dict[Any, Callable[..., Node | None]] = {
    aten.index_put.default: _index_put,
    aten.index.Tensor: _index,
    aten.scatter_add.default: _scatter_add,
    aten.bmm.default: _bmm,
    aten.view.default: _stack,
    aten.sum.dim_IntList: _in_two_steps(aten.sum.dim_IntList),
    aten.mean.dim: _in_two_steps(aten.mean.dim),
}


def wide_sizes(graph: Graph) -> set[int]:
    products = (aten.mm.default, aten.addmm.default, aten.bmm.default)
    sizes = (shape_of(node.args[-1])[-2:] for node in graph.nodes if node.target in products)
    return {n for k, n in sizes if isinstance(k, int) and isinstance(n, int) and n >= 2 * k}


def _is_wide(node: Node, widths: set[int]) -> bool:
    operands = node.args if node.target is aten.bmm.default else node.args[:1]
    sizes = (shape_of(operand)[-1:] for operand in operands)
    return any(isinstance(size, int) and size in widths for last in sizes for size in last) or (
        node.target is aten.bmm.default and any(same(shape_of(node)[1], n) for n in widths)
    )


def _replace(old: Node, rule: Callable[..., Node | None]) -> None:
    graph, call = old.graph, functools.partial(call_before, old, old)
    if not (new := rule(call, *old.args)):
        return
    if not new.meta["val"].is_contiguous():
        new = call(aten.clone.default, new, memory_format=torch.contiguous_format)
    old.replace_all_uses_with(new)
    operands = old.all_input_nodes
    graph.erase_node(old)
    for operand in operands:
        if not operand.users and operand.target in (aten.full.default, aten.cat.default):
            graph.erase_node(operand)


def _match_rows(graph: Graph, widths: set[int]) -> None:
    """`gather` takes fewer labels than rows too, so their dynamic sizes are traced as unrelated.
    Comparing two that are equal now makes Dynamo guard on that."""
    for node in graph.find_nodes(op="call_function", target=aten.gather.default):
        pairs = list(zip(shape_of(node.args[0])[:-1], shape_of(node.args[2])[:-1], strict=True))
        if _is_wide(node, widths) and all(hint(a) == hint(b) is not None for a, b in pairs):
            for a, b in pairs:
                bool(a == b)


def respell(graph: Graph, widths: set[int]) -> None:
    _match_rows(graph, widths)
    for op, rule in _RULES.items() if widths else ():
        for node in graph.find_nodes(op="call_function", target=op):
            if not node.kwargs and _is_wide(node, widths) and node.meta["val"].is_contiguous():
                _replace(node, rule)

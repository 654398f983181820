"""Keeps the gradients of lookups small under a limit.

Inductor sums an embedding's into a float32 copy of the whole table. Once the logits are chunked,
that copy is the peak of a language model. Here each index is summed into the row of its first
occurrence, and the table is looked up from those rows. Inductor fuses the lookup with the sum of a
tied head's gradient, so no second table exists.

The gradient of `logits.gather(-1, labels)` is scattered into zeros of the logits' size. With one
index in each row it is a comparison instead, which fuses.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

aten = torch.ops.aten
_BACKWARD = aten.embedding_dense_backward.default


def _traced(size: Any) -> Any:
    """Adds no guard, since either form is right at any size. None if it depends on the data."""
    return size.node.hint if isinstance(size, torch.SymInt) else size


def with_lean_embedding(decompositions: Mapping[Any, Callable[..., Any]]) -> dict[Any, Any]:
    theirs = decompositions.get(_BACKWARD, _BACKWARD)

    def decompose(gradient: Any, indices: Any, rows: Any, padding: Any, by_frequency: bool) -> Any:
        count = indices.numel()
        if not 0 < 2 * (_traced(count) or 0) <= (_traced(rows) or 0):
            return theirs(gradient, indices, rows, padding, by_frequency)
        indices = indices.long()
        positions = torch.arange(count, device=indices.device)
        unused = indices.new_full((rows,), count)  # the last row of `sums`, which stays zero
        first = unused.scatter_reduce(0, indices.flatten(), positions, "amin")
        sums = theirs(gradient, first[indices], count + 1, -1, by_frequency)
        if sums is NotImplemented:
            return sums
        is_padding = torch.arange(rows, device=indices.device) == padding
        return sums[torch.where(is_padding, unused, first)]

    return {**decompositions, **({_BACKWARD: decompose} if _BACKWARD in decompositions else {})}


def _is_gathers_gradient(scatter: Node) -> bool:
    """The gather has checked the indices."""
    if len(scatter.args) != 4:
        return False
    args: Any = scatter.args
    zeros, dim, index, source = args
    shape = list(scatter.meta["val"].shape)
    if not shape or zeros.target is not aten.full.default or zeros.args[1] != 0:
        return False
    width, shape[dim] = shape[dim], 1
    shapes = (list(node.meta["val"].shape) for node in (index, source))
    return (
        isinstance(width, int)
        and any(user.target is aten.gather.default for user in index.users)
        and all(statically_known_true(sym_eq(other, shape)) for other in shapes)
    )


def _call(before: Node, op: Any, *args: Any, **kwargs: Any) -> Node:
    with before.graph.inserting_before(before):
        node = before.graph.call_function(op, args, kwargs)
    with before.meta["val"].fake_mode:
        value = op(*torch.fx.map_arg(args, lambda operand: operand.meta["val"]), **kwargs)
    node.meta = before.meta | {"val": value}
    node.meta.pop("tensor_meta", None)
    return node


def fuse_gather_gradients(graph: Graph) -> None:
    for scatter in graph.find_nodes(op="call_function", target=aten.scatter_add.default):
        if not _is_gathers_gradient(scatter):
            continue
        args: Any = scatter.args
        (zeros, dim, index, source), value = args, scatter.meta["val"]
        call, shape = functools.partial(_call, scatter), [1] * value.dim()
        shape[dim] = value.size(dim)
        kinds = {"dtype": torch.int64, "device": value.device, "requires_grad": False}
        columns = call(torch.ops.prims.iota.default, shape[dim], start=0, step=1, **kinds)
        chosen = call(aten.eq.Tensor, call(aten.view.default, columns, shape), index)
        zero = call(aten.full.default, [], 0, dtype=value.dtype, device=value.device)
        result = call(aten.where.self, chosen, source, zero)
        if not result.meta["val"].is_contiguous():
            result = call(aten.clone.default, result, memory_format=torch.contiguous_format)
        scatter.replace_all_uses_with(result)
        graph.erase_node(scatter)
        if not zeros.users:
            graph.erase_node(zeros)

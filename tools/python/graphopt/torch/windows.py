"""Whether an `as_strided` window reaches elements that its base does not have.

    x = buffer[8:12]                      # a graph's input
    x.as_strided([2], [1], 0).mul_(2)     # writes buffer[:2]

AOTAutograd traces a write as a new value of `x`, which holds only those four elements. What a
window reads or writes around them is lost before any pass sees the graph.
"""

import collections
from typing import Any

import torch
from torch.fx import GraphModule, Node, map_arg

from graphopt.fx.encode import storage_of
from graphopt.fx.types import hint
from graphopt.torch.limit.sizes import nested

_AS_STRIDED = (
    "as_strided",
    torch.as_strided,
    torch.ops.aten.as_strided,
    torch.ops.aten.as_strided.default,
)

Dims = list[tuple[int, int]]  # strides and sizes


def extent(size: Any, stride: Any) -> Any:
    """How many elements of a storage a tensor spans, from its first to its last."""
    return 1 + sum((count - 1) * step for count, step in zip(size, stride, strict=True))


def _merged(dims: Dims) -> Dims:
    """The same elements in the fewest dimensions, the finest first."""
    merged: Dims = []
    for stride, size in sorted(dim for dim in dims if dim[0] and dim[1] > 1):
        step, count = merged[-1] if merged else (0, 0)
        if merged and stride % step == 0 and stride <= step * count:
            merged[-1] = step, count + stride // step * (size - 1)
        else:
            merged.append((stride, size))
    return merged


def _is_inside(base: Dims, window: Dims, shift: int) -> bool:
    """Splits each step of the window into steps of the base, and counts how many it takes."""
    steps = [(shift, 1), *((stride, size - 1) for stride, size in window if size > 1)]
    for stride, size in reversed(_merged(base)):
        if sum(rest // stride * times for rest, times in steps) >= size:
            return False
        steps = [(rest % stride, times) for rest, times in steps]
    return shift >= 0 and not any(rest for rest, _ in steps)


def reaches_outside(base: torch.Tensor, size: Any, stride: Any, offset: Any = None) -> bool:
    """At the sizes that were traced. False if they depend on the data."""
    shift = 0 if offset is None else hint(offset - base.storage_offset())
    own, window = (
        list(zip(map(hint, strides), map(hint, sizes), strict=True))
        for strides, sizes in ((base.stride(), base.shape), (stride, size))
    )
    if shift is None or any(None in dim for dim in own + window):
        return False
    return all(count for _, count in window) and not _is_inside(own, window, shift)


def scatters_outside(scatter: Node) -> bool:
    (base, _, *window), named = map_arg((scatter.args, scatter.kwargs), lambda n: n.meta["val"])
    return reaches_outside(base, *window, *named.values())


def _by_storage(inputs: list[Node]) -> dict[int | None, list[Any]]:
    values = collections.defaultdict(list)
    for node in inputs:
        value = node.meta.get("example_value")
        values[storage_of(value)].append(value)
    return values


def lost_window(module: GraphModule) -> Node | None:
    """In Dynamo's graph or a body of it: a window outside an input whose storage is written."""
    for graph in (inner.graph for inner in nested(module)):
        windows = [node for node in graph.nodes if node.target in _AS_STRIDED]
        inputs = _by_storage(graph.find_nodes(op="placeholder")) if windows else {}
        for node in windows:
            view: Any = node.meta.get("example_value")
            bases = inputs.get(storage_of(view) or 0, [])
            if any(base._version for base in bases) and all(
                base.itemsize == view.itemsize
                and reaches_outside(base, view.shape, view.stride(), view.storage_offset())
                for base in bases
            ):
                return node
    return None


def ends_after(view: torch.Tensor, base: torch.Tensor) -> bool:
    """Of two tensors in one storage."""
    ours, theirs = (t.storage_offset() + extent(t.shape, t.stride()) for t in (view, base))
    return bool(hint(view.numel())) and (hint(ours - theirs) or 0) > 0

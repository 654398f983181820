"""Keeps Inductor from holding a tensor twice, once padded for a matmul and once not.

    g = f(...)                             g = pad(f(...))
    mm(g.t(), x); mm(pad(g), w)     ->     mm(g[:, :n].t(), x); mm(g, w)

That is the gradient of the logits, for a vocabulary of an odd size.
"""

import torch
from torch.fx import Graph, Node

from graphopt.fx.build import call_before
from graphopt.fx.storage import owner_of

aten = torch.ops.aten


def _only_multiplied(node: Node) -> bool:
    return all(user.target is aten.mm.default for user in node.users)


def _share(pad: Node) -> None:
    source, widths = pad.args[:2]
    value = source.meta["val"]
    is_fused = torch.Tag.pointwise in getattr(owner_of(source).target, "tags", ())
    adds_columns = widths[1] > 0 and not (widths[0] or any(widths[2:]))
    if not (is_fused and adds_columns and value.dim() == 2 and value.is_contiguous()):
        return
    products = [user for user in source.users if user.target is aten.mm.default]
    transposes = [
        u for u in source.users if u.target is aten.permute.default and _only_multiplied(u)
    ]
    if not (products or transposes) or len(products) + len(transposes) + 1 < len(source.users):
        return
    place = min(source.users)
    padded = call_before(place, source, pad.target, *pad.args)
    inner = call_before(place, source, aten.slice.Tensor, padded, 1, 0, -widths[1])
    for product in products:
        product.replace_input_with(source, inner)
    twins = [call_before(old, old, old.target, inner, old.args[1]) for old in transposes]
    for old, new in zip((pad, *transposes), (padded, *twins), strict=True):
        old.replace_all_uses_with(new)
        old.graph.erase_node(old)


def share_padding(graph: Graph) -> None:
    for pad in graph.find_nodes(op="call_function", target=aten.constant_pad_nd.default):
        if (
            pad.args[1]
            and not pad.kwargs
            and len(pad.all_input_nodes) == 1
            and _only_multiplied(pad)
        ):
            _share(pad)

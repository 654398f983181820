"""Adds calls to a traced graph."""

from typing import Any

import torch
from torch.fx import Node, map_arg

_OWN = ("tensor_meta", "eager_input_vals", "unbacked_bindings", "desc")  # keys of a node's meta


def call_before(place: Node, like: Node, op: Any, *args: Any, **kwargs: Any) -> Node:
    """The new node has its fake value, and the source and tags of `like`."""
    values = map_arg((args, kwargs), lambda operand: operand.meta["val"])
    with torch._guards.detect_fake_mode([like.meta.get("val"), values]):
        value = op(*values[0], **values[1])
    with place.graph.inserting_before(place):
        node = place.graph.call_function(op, args, kwargs)
    node.meta = {key: item for key, item in like.meta.items() if key not in _OWN} | {"val": value}
    return node

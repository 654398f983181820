"""Which node of an FX graph allocates a tensor's storage, and which tensors a node writes."""

import operator
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from graphopt.fx.lowered import WRITTEN_ARGUMENTS


def viewed(node: Node) -> Node | None:
    """The operand whose storage the node returns, if any."""
    view = node.args[0] if node.target is operator.getitem else node
    if not _returns_operand(view.target):
        return None
    first = view.args[0]
    return first if isinstance(first, Node) else first[node.args[1] if view is not node else 0]


def owner_of(node: Node) -> Node:
    """The node that allocates the storage."""
    while base := viewed(node):
        node = base
    return node


def _returns_operand(op: Any) -> bool:
    """Views, and ops such as `add_` that return what they wrote."""
    if not isinstance(op, torch._ops.OpOverload) or not op._schema.returns:
        return False
    first = op._schema.arguments[0].alias_info if op._schema.arguments else None
    return (
        bool(first and op._schema.returns[0].alias_info)
        or op is torch.ops.aten._unsafe_view.default
    )


def _written_by_bodies(node: Node) -> list[Any]:
    """A body's inputs are the last operands of its higher-order op."""
    operands, written = tree_leaves(node.args), []
    for attr in node.all_input_nodes:
        body = attr.op == "get_attr" and operator.attrgetter(attr.target)(node.graph.owning_module)
        if isinstance(body, GraphModule):
            inputs = body.graph.find_nodes(op="placeholder")
            owners = {owner_of(t) for inner in body.graph.nodes for t in written_operands(inner)}
            pairs = zip(reversed(inputs), reversed(operands), strict=False)
            written += [operand for inner, operand in pairs if inner in owners]
    return written


def written_operands(node: Node) -> list[Node]:
    op, args = node.target, node.args
    if op is torch.ops.higher_order.with_effects:
        op, args = args[1], args[2:]
    if isinstance(op, torch._ops.OpOverload):
        if not op._schema.is_mutable or torch.Tag.inplace_view in op.tags:
            return []
        params = op._schema.arguments
        given = dict(zip((param.name for param in params), args, strict=False)) | node.kwargs
        found = [given.get(p.name) for p in params if p.alias_info and p.alias_info.is_write]
    elif not isinstance(op, torch._ops.HigherOrderOperator):
        return []
    elif op.name().endswith("kernel_wrapper_mutation"):
        arguments = node.kwargs["kwargs"]
        found = [arguments[name] for name in node.meta.get(WRITTEN_ARGUMENTS, arguments)]
    else:
        found = _written_by_bodies(node)
    return [leaf for leaf in tree_leaves(found) if is_tensor(leaf)]


def is_tensor(node: Any) -> bool:
    return isinstance(node, Node) and isinstance(node.meta.get("val"), torch.Tensor)

"""Keeps outputs apart that Inductor's algebra would merge.

Its joint passes fold `x * 1` to `x`, even where the product is returned: the caller then gets the
input itself. They have no hook, so a clone is put back afterwards.
"""

import torch
from torch.fx import Graph, Node

from graphopt.fx.storage import owner_of
from graphopt.torch.passes import JOINT

_OWNERS = "graphopt_output_owners"


def _tensor_outputs(graph: Graph) -> dict[int, Node]:
    """By position. Gradients are left out: autograd copies one that is shared."""
    outputs = graph.output_node().args[0]
    if not isinstance(outputs, list | tuple):
        return {}
    count = graph.owning_module.meta.get(JOINT, {}).get("num_fwd_outputs")
    return {
        position: node
        for position, node in enumerate(outputs[:count])
        if isinstance(node, Node) and isinstance(node.meta.get("val"), torch.Tensor)
    }


def remember(graph: Graph) -> None:
    owners = {position: owner_of(node).name for position, node in _tensor_outputs(graph).items()}
    graph.output_node().meta[_OWNERS] = owners


def restore(graph: Graph) -> None:
    output = graph.output_node()
    before = output.meta.pop(_OWNERS, {})
    now = {at: node for at, node in _tensor_outputs(graph).items() if at in before}
    claims = {node: node.name for node in graph.find_nodes(op="placeholder")}
    claims.update(
        {owner_of(n): before[at] for at, n in now.items() if owner_of(n).name == before[at]}
    )
    clones: dict[tuple[Node, str], Node] = {}
    for position, node in now.items():
        if claims.setdefault(owner_of(node), before[position]) == before[position]:
            continue
        if (key := (node, before[position])) not in clones:
            with graph.inserting_before(output):
                clones[key] = graph.call_function(torch.ops.aten.clone.default, (node,))
            with node.meta["val"].fake_mode:
                clones[key].meta["val"] = node.meta["val"].clone()
        values = list(output.args[0])
        values[position] = clones[key]
        output.args = (type(output.args[0])(values),)

"""A partitioned answer as the two GraphModules that AOTAutograd expects of a partitioner."""

from collections.abc import Collection
from typing import Any

import torch
from torch._functorch._aot_autograd import descriptors
from torch._functorch.partitioners import thread_graphsafe_rng_from_hops
from torch.fx import Graph, GraphModule, Node
from torch.fx._lazy_graph_module import _make_graph_module
from torch.fx.experimental.symbolic_shapes import find_symbol_binding_fx_nodes

from graphopt.fx.decode import Decoder
from graphopt.fx.encode import Encoded
from graphopt.fx.types import SYMBOLIC
from graphopt.fx.values import Json


def _symbols(value: Any) -> set[Any]:
    if isinstance(value, SYMBOLIC):
        return set(value.node._expr.free_symbols | value.node.expr.free_symbols)
    if not isinstance(value, torch.Tensor) or not value._has_symbolic_sizes_strides:
        return set()
    strides = (*value.stride(), value.storage_offset()) if value.layout is torch.strided else ()
    return set().union(*map(_symbols, (*value.shape, *strides)))


def _pass_traced_symbols(forward: Graph, backward: Graph) -> None:
    """graphopt sees sizes after PyTorch's replacements (s1 = s0), but guards and assertions in the
    backward may name the symbols as they were traced. This passes those too."""
    inputs = backward.find_nodes(op="placeholder")
    used = set().union(*(_symbols(node.meta.get("val")) for node in inputs))
    if not used:
        return
    bindings = find_symbol_binding_fx_nodes(forward)
    names = {node.name for node in inputs}
    missing = [node for key, node in bindings.items() if key in used and node.name not in names]
    outputs = list(forward.output_node().args[0])
    position = len(outputs) - sum(isinstance(node.meta.get("val"), SYMBOLIC) for node in inputs)
    for node in missing:
        with backward.inserting_before(inputs[0]):
            backward.placeholder(node.name).meta = dict(node.meta)
    forward.output_node().args = ((*outputs[:position], *missing, *outputs[position:]),)


def _describe_outputs(graph: Graph, known: list[Any]) -> None:
    output = graph.output_node()
    values = output.args[0]
    saved = [
        descriptors.SavedForBackwardsNoVcCheckAOTOutput(index)
        if node.meta.get("saved_tensor_with_no_vc_check")
        else descriptors.SavedForBackwardsAOTOutput(index)
        for index, node in enumerate(values[len(known) :])
    ]
    output.meta["desc"] = known + saved
    output.meta["output_stack_traces"] = [
        value.meta.get("stack_trace") if isinstance(value, Node) else None for value in values
    ]


def decode_halves(
    joint: GraphModule, encoded: Encoded, answer: Json, static_inputs: Collection[int]
) -> tuple[GraphModule, GraphModule]:
    graphs = {graph["slot"]: graph for graph in answer["graphs"]}
    first = Decoder(joint, encoded)
    forward = first.build(graphs["forward"])
    static = set(static_inputs)
    for position, node in enumerate(forward.find_nodes(op="placeholder")):
        node.meta["is_static_input"] = position in static
    backward = Decoder(joint, encoded).build(graphs["backward"], first.nodes)
    _pass_traced_symbols(forward, backward)
    for node in backward.nodes:
        if node.op in ("call_function", "get_attr"):
            node.meta["autograd_backward"] = True

    output, count = joint.graph.output_node(), encoded.main["num_fwd_outputs"]
    known = list(output.meta.get("desc") or [None] * len(output.args[0]))
    _describe_outputs(forward, known[:count])
    _describe_outputs(backward, known[count:])
    modules = _make_graph_module(joint, forward), _make_graph_module(joint, backward)
    for module, is_backward in zip(modules, (False, True), strict=True):
        if module.graph.find_nodes(op="placeholder"):
            thread_graphsafe_rng_from_hops(module, is_backward=is_backward)
    return modules

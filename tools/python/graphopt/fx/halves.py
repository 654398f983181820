"""A partitioned answer as the two GraphModules that AOTAutograd expects of a partitioner."""

from collections.abc import Collection
from typing import Any

import torch
from torch._functorch._aot_autograd import descriptors
from torch._functorch.partitioners import thread_graphsafe_rng_from_hops
from torch._library.fake_class_registry import FakeScriptObject
from torch._library.opaque_object import is_opaque_type
from torch.fx import Graph, GraphModule, Node
from torch.fx._lazy_graph_module import _make_graph_module
from torch.fx.experimental.symbolic_shapes import find_symbol_binding_fx_nodes

from graphopt.fx.answer import Answer
from graphopt.fx.decode import Decoder, by_name
from graphopt.fx.types import SYMBOLIC
from graphopt.library import Error

_UNCHECKED = "saved_tensor_with_no_vc_check"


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


def _kind(node: Node) -> int:
    """Its group among the saved values: tensors, unchecked tensors, objects, symbolic scalars."""
    value = node.meta.get("val")
    if isinstance(value, torch.Tensor):
        return int(bool(node.meta.get(_UNCHECKED)))
    if isinstance(value, SYMBOLIC):
        return 3
    if isinstance(value, FakeScriptObject | torch.ScriptObject) or is_opaque_type(type(value)):
        return 2
    raise Error(f"AOTAutograd cannot save {node.name}, which is a {type(value).__name__}")


def _check_convention(joint: Graph, forward: Graph, backward: Graph, count: int) -> None:
    """AOTAutograd counts the saved values by kind and slices them by position. It would reject or
    misread a mistake only once it is too late to fall back."""
    outputs = forward.output_node().args[0]
    saved, inputs = outputs[count:], backward.find_nodes(op="placeholder")
    kinds = [_kind(node) for node in saved]
    passed = sorted(saved, key=lambda node: _kind(node) != 3)
    given = joint.find_nodes(op="placeholder")
    taken = {node.name for node in (*forward.find_nodes(op="placeholder"), *inputs)}
    faults = {
        "the saved values are out of order": kinds != sorted(kinds),
        "the backward does not take what the forward saves": len(inputs) < len(passed)
        or any(
            a.meta["val"] is not b.meta.get("val") for a, b in zip(passed, inputs, strict=False)
        ),
        "an input is missing": any(node.name not in taken for node in given),
        "an output is missing": count + len(backward.output_node().args[0])
        != len(joint.output_node().args[0]),
    }
    for fault, found in faults.items():
        if found:
            raise Error(f"the halves break AOTAutograd's convention: {fault}")


def _describe_outputs(graph: Graph, known: list[Any]) -> None:
    output = graph.output_node()
    values = output.args[0]
    saved = [
        descriptors.SavedForBackwardsNoVcCheckAOTOutput(index)
        if node.meta.get(_UNCHECKED)
        else descriptors.SavedForBackwardsAOTOutput(index)
        for index, node in enumerate(values[len(known) :])
    ]
    output.meta["desc"] = known + saved
    output.meta["output_stack_traces"] = [
        value.meta.get("stack_trace") if isinstance(value, Node) else None for value in values
    ]


def decode_halves(
    joint: GraphModule, answer: Answer, static_inputs: Collection[int]
) -> tuple[GraphModule, GraphModule]:
    graphs, originals = answer.graphs, by_name(joint)
    first = Decoder(joint, answer, originals)
    forward = first.build(graphs["forward"])
    static = set(static_inputs)
    for position, node in enumerate(forward.find_nodes(op="placeholder")):
        node.meta["is_static_input"] = position in static
    for entry in graphs["backward"]["nodes"]:
        if (
            type(entry) is not int
            and entry.get("role") == "saved"
            and "unchecked" in entry.get("flags", ())
        ):
            first.nodes[entry["name"]].meta[_UNCHECKED] = True
    backward = Decoder(joint, answer, originals).build(graphs["backward"], first.nodes)
    _pass_traced_symbols(forward, backward)
    for node in backward.nodes:
        if node.op in ("call_function", "get_attr"):
            node.meta["autograd_backward"] = True

    output, count = joint.graph.output_node(), answer.encoded.main["num_fwd_outputs"]
    _check_convention(joint.graph, forward, backward, count)
    known = list(output.meta.get("desc") or [None] * len(output.args[0]))
    _describe_outputs(forward, known[:count])
    _describe_outputs(backward, known[count:])
    modules = _make_graph_module(joint, forward), _make_graph_module(joint, backward)
    for module, is_backward in zip(modules, (False, True), strict=True):
        if module.graph.find_nodes(op="placeholder"):
            thread_graphsafe_rng_from_hops(module, is_backward=is_backward)
    return modules

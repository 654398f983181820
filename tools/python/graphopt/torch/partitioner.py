"""Translates the settings of PyTorch's partitioner, and knows which only it can serve."""

from typing import Any

import torch
from torch._functorch import config as functorch_config
from torch._functorch.partitioners import must_recompute
from torch._inductor import config as inductor_config
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

import graphopt.offload  # noqa: F401 (a cached graph may call its ops)
from graphopt import pinned
from graphopt.library import Error, OptionValue
from graphopt.torch.limit.sizes import nested
from graphopt.torch.rates import accelerator_of, device_options

_RULES = {
    "unfused": "ban_recompute_not_in_allowlist",
    "materialized": "ban_recompute_materialized_backward",
    "far-users": "ban_recompute_used_far_apart",
    "long-chains": "ban_recompute_long_fusible_chains",
    "reductions": "ban_recompute_reductions",
}


def _budget(joint: GraphModule) -> float:
    """PyTorch's activation budget: a region's, else the setting."""
    annotation: Any = getattr(torch.fx.traceback, "_get_memory_budget_annotation", lambda _: None)
    graphs = [module.graph for module in nested(joint)]
    nodes = [n for g in graphs for n in g.nodes if "custom" in n.meta or "memory_budget" in n.meta]
    budgets: set[Any] = {annotation(node) for node in nodes if "custom" in node.meta} - {None}
    if len(budgets) > 1:
        raise Error(f"regions of one graph ask for different budgets: {sorted(budgets)}")
    marked = (node.meta.get("memory_budget") for node in nodes if node.graph is joint.graph)
    default = functorch_config.activation_memory_budget
    return float(next(iter(budgets), next((b for b in marked if b is not None), default)))


def _replays_on_device(node: Node) -> bool:
    if not must_recompute(node):
        return False
    given = dict(zip((p.name for p in _parameters(node)), node.args, strict=False))
    defaults = {p.name: p.default_value for p in _parameters(node)}
    return (
        torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        and {**defaults, **given, **node.kwargs}.get("dropout_p") != 0
        and any(getattr(value, "is_cuda", False) for value in tree_leaves(node.meta.get("val")))
    )


def _parameters(node: Node) -> list[Any]:
    return node.target._schema.arguments if isinstance(node.target, torch._ops.OpOverload) else []


def host_room(joint: GraphModule) -> int:
    """What a limit may offload."""
    is_cuda = (device := accelerator_of(joint)) and device.type == "cuda"
    return pinned.pool.cap if is_cuda and not inductor_config.triton.cudagraphs else 0


def activation_inputs(joint: GraphModule, static_inputs: list[int]) -> list[str]:
    """Those with a gradient that are no parameters. Often only the backward keeps them alive."""
    outputs = joint.graph.output_node()
    trained = {
        getattr(description, "grad_of", None)
        for description, value in zip(outputs.meta.get("desc") or (), outputs.args[0], strict=False)
        if value is not None
    } - {None}
    return [
        node.name
        for position, node in enumerate(joint.graph.find_nodes(op="placeholder"))
        if position not in static_inputs and node.meta.get("desc") in trained
    ]


def partition_options(
    joint: GraphModule, is_annotated: bool, has_limit: bool, strict: bool
) -> dict[str, OptionValue]:
    """Raises `Error` if PyTorch's partitioner has to take the graph."""
    if "activation_quantization_aten_pass" in inductor_config.post_grad_fusion_options:
        raise Error("only PyTorch's partitioner quantizes activations")
    if (
        inductor_config.triton.cudagraphs
        and functorch_config.graphsafe_rng_functionalization
        and not (has_limit or inductor_config.fallback_random)
        and any(map(_replays_on_device, joint.graph.nodes))
    ):
        raise Error("only PyTorch's partitioner replays a checkpointed draw inside a CUDA graph")
    lifted = [
        rule
        for rule, setting in _RULES.items()
        if not getattr(functorch_config, setting)
        or (functorch_config.aggressive_recomputation and rule != "reductions")
    ]
    options: dict[str, OptionValue] = {"lift-rule": lifted}
    if not strict and torch.distributed.is_available() and torch.distributed.is_initialized():
        # A rank that fell back alone would order its collectives as PyTorch does.
        options["closest"] = True
    if not functorch_config.cse:
        options["keep-repeats"] = True
    budget = (
        _budget(joint)
        if is_annotated and not has_limit
        else functorch_config.activation_memory_budget
    )
    if not has_limit and budget != 1:
        options["memory-budget"] = float(budget)
    if has_limit:
        options["regather"] = True
    if has_limit or "memory-budget" in options:
        options |= device_options(joint)
    if inductor_config.triton.cudagraphs:  # they cannot hold the copies' handles
        options["link-bandwidth"] = 0
    return options

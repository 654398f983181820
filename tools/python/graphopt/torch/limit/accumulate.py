"""Adds each gradient to `.grad` as soon as it is made.

A compiled backward returns all its gradients at once, so with gradients left by an earlier
micro-batch it holds each twice. Here the graph hands each to an op instead, and returns a stand-in:

    grad = mm(a, b)                     grad = mm(a, b)
    return grad               ->        return expand(deliver(grad, slot), grad.shape)

Where autograd would do more than add it (hooks, `autograd.grad`, no `.grad` yet), the op keeps the
gradient, and it takes the stand-in's place when the backward returns.
"""

from typing import Any

import torch
from torch.fx import GraphModule, Node

from graphopt.fx.build import call_before

SMALLEST = 16 << 10  # bytes; a smaller gradient is returned as usual

_DELIVERED = "graphopt_delivered"  # in an autograd node's metadata: by slot, a gradient or None
# For each backward that is running: whether it adds every gradient to `.grad`.
adds_to_grad: list[bool] = []


def _only_adds(edge: Any) -> bool:
    leaf = getattr(edge, "variable", None)
    return (
        adds_to_grad[-1:] == [True]
        and leaf is not None
        and leaf.grad is not None
        and (leaf.grad.layout, leaf.grad.dtype) == (torch.strided, leaf.dtype)
        and not (leaf._backward_hooks or leaf._post_accumulate_grad_hooks)
    )


def _delivered(node: Any) -> dict[int, torch.Tensor | None]:
    @torch.compiler.disable
    def replace(gradients: tuple[Any, ...], _: object) -> tuple[Any, ...]:
        handle.remove()
        return tuple(map(metadata.pop(_DELIVERED).get, range(len(gradients)), gradients))

    metadata = node.metadata
    if _DELIVERED not in metadata:
        metadata[_DELIVERED], handle = {}, node.register_hook(replace)
    found: dict[int, torch.Tensor | None] = metadata[_DELIVERED]
    return found


def _deliver(gradient: torch.Tensor, slot: int) -> torch.Tensor:
    node: Any = torch._C._current_autograd_node()
    edge = node.next_functions[slot][0]
    if _only_adds(edge):
        edge.variable.grad.add_(gradient)
        _delivered(node)[slot] = None
    else:
        _delivered(node)[slot] = gradient.clone()  # Inductor may write over its buffer
    return gradient.new_empty(())


_library = torch.library.Library("graphopt", "FRAGMENT")
_library.define("deliver(Tensor gradient, int slot) -> Tensor")
_library.impl("deliver", _deliver, "CompositeExplicitAutograd")
torch.library.register_fake("graphopt::deliver", lambda gradient, slot: gradient.new_empty(()))


def _call(like: Node, op: Any, operand: Node, argument: Any) -> Node:
    node = call_before(operand.next, like, op, operand, argument)
    node.meta = {key: node.meta.get(key) for key in ("val", "stack_trace")}
    node.meta["partitioner_tag"] = "must_be_in_backward"
    return node


def deliver_early(joint: GraphModule, num_fwd_outputs: int, parameters: list[int]) -> None:
    """`parameters` are positions among the joint graph's inputs."""
    output = joint.graph.output_node()
    primals = [n for n in joint.graph.find_nodes(op="placeholder") if "tangents" not in n.target]
    results = list(output.args[0])
    # Slots count the tensors that autograd knows of. Subclasses and tokens would shift them.
    kinds = {type(node.meta.get("desc")).__name__ for node in primals}
    if len(results) != num_fwd_outputs + len(primals) or any(
        "Subclass" in kind or "Token" in kind for kind in kinds
    ):
        return
    tensors = [i for i, node in enumerate(primals) if isinstance(node.meta["val"], torch.Tensor)]
    for slot, position in enumerate(tensors):
        gradient = results[num_fwd_outputs + position]
        if position not in parameters or gradient is None or gradient.op == "placeholder":
            continue
        value = gradient.meta["val"]
        is_plain = value.layout is torch.strided and not value._has_symbolic_sizes_strides
        if (
            is_plain
            and value.dtype == primals[position].meta["val"].dtype
            and value.nbytes >= SMALLEST
        ):
            token = _call(gradient, torch.ops.graphopt.deliver.default, gradient, slot)
            stand_in = _call(gradient, torch.ops.aten.expand.default, token, list(value.shape))
            results[num_fwd_outputs + position] = stand_in
    output.args = (type(output.args[0])(results),)

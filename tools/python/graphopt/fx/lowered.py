"""Gives launches and mutating calls the arguments and metadata that Inductor expects of them.

Inductor lays out the operands of kernels and custom ops as `eager_input_vals` has them, so that
must follow a call out of its functional wrapper.
"""

from typing import Any

import torch
from torch._higher_order_ops.auto_functionalize import get_mutable_args
from torch.fx import Graph, Node, map_arg
from torch.fx.immutable_collections import immutable_dict

from graphopt.kernels import is_kernel_launch

WRITTEN_ARGUMENTS = "graphopt_written_arguments"  # in a launch's meta: their names
_CLONED = "only_clone_these_tensors"
_NOT_FOR_MUTATION = ("writes", "tensors_to_clone", "tensor_bases")


def _is_mutation(target: Any) -> bool:
    return getattr(target, "__name__", "") == "triton_kernel_wrapper_mutation"


def _for_mutation(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in kwargs.items() if key not in _NOT_FOR_MUTATION}


def adapt_arguments(
    target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    return args, _for_mutation(kwargs) if _is_mutation(target) else kwargs


def _adapt_launch(node: Node, source: Node) -> None:
    eager = source.meta.get("eager_input_vals")
    if _is_mutation(node.target):
        node.meta["val"] = None
        if "tensors_to_clone" in source.kwargs:
            node.meta[WRITTEN_ARGUMENTS] = source.kwargs["tensors_to_clone"]
        eager = eager and ((), _for_mutation(eager[1]))
    else:
        written = node.kwargs["tensors_to_clone"]
        node.meta["val"] = {name: source.meta["val"][name] for name in written}
        if eager:
            kwargs = {**eager[1], "tensors_to_clone": written}
            if bases := kwargs.get("tensor_bases"):
                kept = node.kwargs["tensor_bases"]
                kwargs["tensor_bases"] = immutable_dict({name: bases[name] for name in kept})
            eager = (eager[0], immutable_dict(kwargs))
    if eager:
        node.meta["eager_input_vals"] = eager


def _adapt_unwrapped(node: Node, wrapper: Node) -> None:
    """`wrapper` returns the op's own results first, then what it wrote."""
    schema = node.target._schema
    count = len(schema.returns)
    results = wrapper.meta["val"][:count]
    node.meta["val"] = None if count == 0 else results[0] if count == 1 else tuple(results)
    if bindings := wrapper.meta.get("unbacked_bindings"):
        skipped = 1 if count == 1 else 0
        node.meta["unbacked_bindings"] = {key: path[skipped:] for key, path in bindings.items()}

    eager = wrapper.meta.get("eager_input_vals", ((), {}))[1]
    args, kwargs = map_arg((node.args, node.kwargs), lambda operand: operand.meta.get("val"))
    names = [argument.name for argument in schema.arguments]
    node.meta["eager_input_vals"] = (
        tuple(eager.get(name, value) for name, value in zip(names, args, strict=False)),
        {name: eager.get(name, value) for name, value in kwargs.items()},
    )


def _adapt_higher_order(node: Node, wrapper: Node) -> None:
    results = wrapper.meta["val"]
    node.meta["val"] = tuple(results[: len(results) - len(wrapper.kwargs["_all_bases"])])
    if bindings := wrapper.meta.get("unbacked_bindings"):
        node.meta["unbacked_bindings"] = bindings


def mark_clones(graph: Graph) -> None:
    """A wrapper that is left clones all that it writes. Unless told, PyTorch 2.11 clones none."""
    wrappers = torch.ops.higher_order
    for node in graph.find_nodes(op="call_function", target=wrappers.auto_functionalized_v2):
        node.meta.setdefault(_CLONED, list(range(len(node.kwargs["_all_bases"]))))
    for node in graph.find_nodes(op="call_function", target=wrappers.auto_functionalized):
        written = get_mutable_args(node.args[0])[0]
        given = [name for name in written if node.kwargs.get(name) is not None]
        node.meta.setdefault(_CLONED, given)


def adapt_metadata(node: Node, source: Node) -> bool:
    """False if `node` is not the call that `source` wraps or made, and has no value yet."""
    if is_kernel_launch(node) and is_kernel_launch(source):
        _adapt_launch(node, source)
        return True
    wraps = getattr(source.target, "__name__", "").startswith("auto_functionalized")
    if wraps and source.args[0] is node.target:
        has_schema = isinstance(node.target, torch._ops.OpOverload)
        (_adapt_unwrapped if has_schema else _adapt_higher_order)(node, source)
        return True
    return False

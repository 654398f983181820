"""Records which functional ops the program ran in place.

Tracing turns `y.add_(g)` into `add(y, g)`, after which nothing tells it from `y + g`.
`repair-invalid` needs to know, so the write is noted while PyTorch functionalizes it.

Decomposition can hide more: `y.zero_()` becomes a `full` that does not mention `y`. Where a
backward does that to a tensor of the forward, the write is traced as `copy(y, full)`.
"""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx import Node
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot
from torch.utils._pytree import tree_leaves

from graphopt import patches

WAS_IN_PLACE = "graphopt_was_in_place"
_NAMES_OLD_VALUE = "graphopt_names_old_value"  # in the meta of a copy that must stay
_OF_FORWARD = "graphopt_of_forward"  # on a storage


def _writes_first_operand(op: Any, args: tuple[Any, ...]) -> bool:
    if not (args and isinstance(args[0], FunctionalTensor) and op._schema.is_mutable):
        return False
    alias = op._schema.arguments[0].alias_info
    return alias is not None and alias.is_write and torch.Tag.inplace_view not in op.tags


def _family(op: Any) -> str:
    """One name for `add_` and `add`, whatever the overload."""
    return str(getattr(op, "overloadpacket", op)).rstrip("_")


def _is_view(node: Any) -> bool:
    return getattr(node.target, "is_view", False)


def _views_older_node(node: Any, made: list[Node]) -> bool:
    while node in made and _is_view(node):
        node = node.args[0]
    return node not in made


def _find_write(op: Any, before: Node | None, made: list[Node]) -> Node | None:
    """The new node that stands for `op`. `before` held the old value; `made` is newest first."""
    for node in made:
        if _family(node.target) == _family(op):
            return node
    # A decomposition ends in a write only if its last step starts from the old value, or from a
    # view that was made again for it.
    for node in made:
        if _family(node.meta.get("original_aten")) == _family(op) and not _is_view(node):
            first = node.args[0] if node.args else None
            remade = first in made and _views_older_node(first, made)
            return node if isinstance(first, Node) and (first is before or remade) else None
    return None


def _in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def _note_forward_results(op: Any, result: Any) -> None:
    if not _in_backward() and not op.is_view:
        for tensor in tree_leaves(result):
            if isinstance(tensor, FunctionalTensor) and tensor.layout == torch.strided:
                setattr(tensor.elem.untyped_storage(), _OF_FORWARD, True)


def _forward_tensors_written(op: Any, args: tuple[Any, ...], kwargs: Any) -> list[Any]:
    if op.namespace != "aten" or torch.Tag.inplace_view in op.tags or not _in_backward():
        return []
    params = op._schema.arguments
    given = dict(zip((p.name for p in params), args, strict=False)) | (kwargs or {})
    written = [given.get(p.name) for p in params if p.alias_info and p.alias_info.is_write]
    return [
        tensor
        for tensor in tree_leaves(written)
        if isinstance(tensor, FunctionalTensor)
        and tensor.layout == torch.strided
        and hasattr(tensor.elem.untyped_storage(), _OF_FORWARD)
    ]


def current_value(tensor: Any) -> Any:
    """A write gives a storage a new value, which may lie at another offset. A `FunctionalTensor`
    goes on telling where it first lay."""
    torch._functionalize_sync(tensor.elem)
    return torch._from_functional_tensor(tensor.elem)


def _node_of(value: Any, tracer: Any) -> Node | None:
    slot = get_proxy_slot(value, tracer, None)
    return slot.proxy.node if slot else None


def _trace_as_copy(tensor: Any, old: Any, tracer: Any) -> None:
    copy = torch.ops.aten.copy.default(old, current_value(tensor))
    if node := _node_of(copy, tracer):
        node.meta[WAS_IN_PLACE] = node.meta[_NAMES_OLD_VALUE] = True
    torch._functionalize_replace(tensor.elem, copy)
    torch._functionalize_commit_update(tensor.elem)
    torch._functionalize_sync(tensor.elem)


def _is_whole_write(op: Any, write: Node, old: Any) -> bool:
    """Whether the node alone takes the old value to the new one, and Inductor will leave it."""
    same_dtype = getattr(write.meta.get("val"), "dtype", None) == old.dtype
    return same_dtype and _family(write.target) == _family(op) != "aten.copy"


def _changes_width(node: Any) -> bool:
    is_dtype_view = node.target is torch.ops.aten.view.dtype
    return bool(is_dtype_view and node.args[0].meta["val"].itemsize != node.args[1].itemsize)


def _keeping_copies(name: str) -> Any:
    """Hides our copies from a pass of Inductor's that would replace them by their sources. Also
    views as a dtype of another width, whose elements PyTorch 2.11 takes to be all alike."""
    original = patches.original(name)

    def run(graph: Any, *args: Any, **kwargs: Any) -> Any:
        with contextlib.ExitStack() as stack:
            for node in getattr(graph, "graph", graph).nodes:
                if _NAMES_OLD_VALUE in node.meta or _changes_width(node):
                    stack.callback(setattr, node, "target", node.target)
                    node.target = torch.Tensor.copy_
            return original(graph, *args, **kwargs)

    return run


@contextlib.contextmanager
def recording_writes() -> Iterator[None]:
    """Graphs that are traced meanwhile get the `was_in_place` flag when they are encoded."""
    dispatch = patches.original("functionalize")

    def recording(mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        proxies = get_proxy_mode() if isinstance(op, torch._ops.OpOverload) else None
        if proxies is None:
            return dispatch(mode, op, types, args, kwargs)
        if not op._schema.is_mutable:
            result = dispatch(mode, op, types, args, kwargs)
            _note_forward_results(op, result)
            return result
        tracer, first = proxies.tracer, _writes_first_operand(op, args)
        written = [(t, current_value(t)) for t in _forward_tensors_written(op, args, kwargs)]
        last = next(iter(reversed(tracer.graph.nodes)), None)
        before = _node_of(torch._from_functional_tensor(args[0].elem), tracer) if first else None
        result = dispatch(mode, op, types, args, kwargs)
        made = list(itertools.takewhile(lambda n: n is not last, reversed(tracer.graph.nodes)))
        write = _find_write(op, before, made) if first else None
        if write:
            write.meta[WAS_IN_PLACE] = True
        for tensor, old in written:
            if not (write and tensor is args[0] and _is_whole_write(op, write, old)):
                _trace_as_copy(tensor, old, tracer)
        return result

    passes = {name: _keeping_copies(name) for name in ("remove_noops", "fold_constants")}
    with patches.patched(functionalize=recording, **passes):
        yield

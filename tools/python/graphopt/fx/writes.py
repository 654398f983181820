"""Records which functional ops the program ran in place.

Tracing turns `y.add_(g)` into `add(y, g)`, after which nothing tells it from `y + g`.
`repair-invalid` needs to know, so the write is noted while PyTorch functionalizes it.
"""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode
from torch.fx import Node
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot

WAS_IN_PLACE = "graphopt_was_in_place"


def _writes_first_operand(op: Any, args: tuple[Any, ...]) -> bool:
    if not (args and isinstance(args[0], FunctionalTensor) and op._schema.is_mutable):
        return False
    alias = op._schema.arguments[0].alias_info
    return alias is not None and alias.is_write and torch.Tag.inplace_view not in op.tags


def _family(op: Any) -> str:
    """One name for `add_` and `add`, whatever the overload."""
    return str(getattr(op, "overloadpacket", op)).rstrip("_")


def _find_write(op: Any, before: Node | None, made: list[Node]) -> Node | None:
    """The new node that stands for `op`. `before` held the old value; `made` is newest first."""
    for node in made:
        if _family(node.target) == _family(op):
            return node
    # A decomposition ends in a write only if its last step starts from the old value, or from a
    # view that was made again for it.
    for node in made:
        if _family(node.meta.get("original_aten")) == _family(op):
            first = node.args[0] if node.args else None
            remade = first in made and getattr(getattr(first, "target", None), "is_view", False)
            return node if isinstance(first, Node) and (first is before or remade) else None
    return None


@contextlib.contextmanager
def recording_writes() -> Iterator[None]:
    """Graphs that are traced meanwhile get the `was_in_place` flag when they are encoded."""
    dispatch = FunctionalTensorMode.__torch_dispatch__

    def recording(mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        proxies = get_proxy_mode() if _writes_first_operand(op, args) else None
        if proxies is None:
            return dispatch(mode, op, types, args, kwargs)
        graph = proxies.tracer.graph
        last = next(iter(reversed(graph.nodes)), None)
        slot = get_proxy_slot(torch._from_functional_tensor(args[0].elem), proxies.tracer, None)
        result = dispatch(mode, op, types, args, kwargs)
        made = []
        for node in reversed(graph.nodes):
            if node is last:
                break
            made.append(node)
        if write := _find_write(op, slot.proxy.node if slot else None, made):
            write.meta[WAS_IN_PLACE] = True
        return result

    with mock.patch.object(FunctionalTensorMode, "__torch_dispatch__", recording):
        yield

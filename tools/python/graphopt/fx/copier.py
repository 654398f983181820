"""Copies nodes into a new FX graph, at half the cost of `Graph.node_copy`.

That checks each argument, and searches for a free and legal name. A node of another graph needs
neither, so this enters it in the graph's tables directly.
"""

from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import _fx_map_arg

_new: Any = Node.__new__
_init: Any = torch._C._NodeBase.__init__
_set = object.__setattr__  # a node's own would update the graph's index


class Copier:
    """`stand_ins` gives the operands: for a node of the old graph, one of `graph`."""

    def __init__(self, graph: Graph, stand_ins: dict[Node, Node]) -> None:
        self._graph, self._stand_in = graph, stand_ins.__getitem__
        self._index: dict[int, dict[Node, None]] = {}  # the graph's own, by a target's id

    def call(self, original: Node) -> Node | None:
        """None if the graph has a node of that name."""
        target, kwargs = original.target, original._kwargs
        if (index := self._index.get(id(target))) is None:
            table = self._graph._find_nodes_lookup_table.table
            index = self._index[id(target)] = table["call_function", target]
        args = _fx_map_arg(original._args, self._stand_in)
        kwargs = kwargs and _fx_map_arg(kwargs, self._stand_in)
        return self._append(original, "call_function", target, args, kwargs, index)

    def input(self, original: Node) -> Node | None:
        """A placeholder with the name and metadata of any node."""
        index = self._graph._find_nodes_lookup_table.table["placeholder", None]
        return self._append(original, "placeholder", original.name, (), {}, index)

    def _append(
        self, original: Node, op: str, target: Any, args: Any, kwargs: Any, index: dict[Node, None]
    ) -> Node | None:
        graph, name = self._graph, original.name
        namespace = graph._graph_namespace
        if name in namespace._used_names:
            return None
        node: Node = _new(Node)
        _init(node, graph, name, op, target, None)
        node._update_args_kwargs(args, kwargs)
        _set(node, "meta", original.meta.copy())
        namespace._used_names.add(name)
        namespace._obj_to_name[node] = name
        index[node] = None
        graph._root._prepend(node)
        graph._len += 1
        return node

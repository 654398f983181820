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
_set_meta: Any = vars(torch._C._NodeBase)["meta"].__set__  # Node.__setattr__ is Python


class Copier:
    """`stand_ins` gives the operands: for a node of the old graph, one of `graph`."""

    def __init__(self, graph: Graph, stand_ins: dict[Node, Node]) -> None:
        self._graph, self._stand_in = graph, stand_ins.__getitem__
        self._names = graph._graph_namespace._used_names
        self._name_of = graph._graph_namespace._obj_to_name
        self._append = graph._root._prepend
        self._index: dict[int, dict[Node, None]] = {}  # the graph's own, by a target's id

    def call(self, original: Node, meta: Any, given: tuple[Any, Any] | None = None) -> Node | None:
        """With its own arguments, or the `given` ones. None if its name is taken."""
        graph, name, target = self._graph, original.name, original.target
        if name in self._names:
            return None
        node: Node = _new(Node)
        _init(node, graph, name, "call_function", target, None)
        if given:
            node._update_args_kwargs(*given)
        else:
            args, kwargs = _fx_map_arg(original._args, self._stand_in), original._kwargs
            node._update_args_kwargs(args, kwargs and _fx_map_arg(kwargs, self._stand_in))
        if (index := self._index.get(id(target))) is None:
            table = graph._find_nodes_lookup_table.table
            index = self._index[id(target)] = table["call_function", target]
        _set_meta(node, meta)
        index[node] = None
        self._append(node)
        self._names.add(name)
        self._name_of[node] = name
        graph._len += 1
        return node

    def input(self, original: Node) -> Node | None:
        """A placeholder with the name of any node, and a copy of its metadata."""
        graph, name = self._graph, original.name
        if name in self._names:
            return None
        node: Node = _new(Node)
        _init(node, graph, name, "placeholder", name, None)
        node._update_args_kwargs((), {})
        _set_meta(node, original.meta.copy())
        graph._find_nodes_lookup_table.table["placeholder", None][node] = None
        self._append(node)
        self._names.add(name)
        self._name_of[node] = name
        graph._len += 1
        return node

"""The JSON that graphopt gives back. It has a line for each node, and few of them need parsing:
a line that starts as one that was sent is the same call."""

import json

from torch.fx import GraphModule

from graphopt.fx.encode import TYPE_MEMBER, Encoded
from graphopt.fx.values import Json


def _call_of(line: str) -> str:
    """The text of a node's name, op and arguments."""
    return line.partition(TYPE_MEMBER)[0]


def name_of(line: str) -> str:
    return line.split('"', 4)[3]


def _graph(text: str) -> Json:
    head, _, nodes = text.lstrip(",\n").partition("\n")
    return json.loads(head + "]}") | {"nodes": nodes.split(",\n")}


class Answer:
    """The graphs that graphopt wrote as `text`, for `encoded`. Their "nodes" are lines."""

    def __init__(self, encoded: Encoded, text: str) -> None:
        self.encoded = encoded
        self.graphs: dict[str, Json] = {}  # by slot
        self.bodies: dict[str, Json] = {}  # by name
        self.changed_bodies: dict[str, Json] = {}
        self.built_bodies: dict[str, GraphModule] = {}  # those of them that have been decoded
        self._tables, _, graphs = text.partition(',\n"graphs":[\n')
        asked = {graph["name"]: graph for graph in encoded.graphs[:-1]}
        for graph in map(_graph, graphs.split("\n]}")[:-1]):  # a subgraph comes before its callers
            if graph["slot"] != "subgraph":
                self.graphs[graph["slot"]] = graph
                continue
            self.bodies[graph["name"]] = graph
            if graph["name"] not in asked or self.differs(graph, asked[graph["name"]]):
                self.changed_bodies[graph["name"]] = graph

    def table(self, name: str) -> list[Json]:
        return list(json.loads(self._tables + "}")[name])

    def differs(self, graph: Json, asked: Json) -> bool:
        ours, theirs = graph["nodes"], asked["nodes"]
        return len(ours) != len(theirs) or not all(map(self._is_same, ours, theirs))

    def _is_same(self, line: str, asked: str) -> bool:
        if _call_of(line) == _call_of(asked) and '"op":"attr"' not in line:
            return True
        a, b = json.loads(line), json.loads(asked)
        return a.get("subgraph") not in self.changed_bodies and all(
            (a.get(key) or None) == (b.get(key) or None)
            for key in ("name", "op", "args", "kwargs", "subgraph")
        )

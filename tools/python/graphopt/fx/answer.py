"""The JSON that graphopt gives back. Under its option `delta`, a node that it has not changed is
only a position in the graph that was sent."""

import json

from torch.fx import GraphModule, Node

from graphopt.fx.encode import Encoded
from graphopt.fx.values import Json


class Answer:
    """The graphs that graphopt wrote as `text`, for `encoded`."""

    def __init__(self, encoded: Encoded, text: str) -> None:
        document = json.loads(text)
        self.encoded = encoded
        self.types: list[Json] = document.get("types", [])
        self.graphs: dict[str, Json] = {}  # by slot
        self.bodies: dict[str, Json] = {}  # by name
        self.changed_bodies: dict[str, Json] = {}
        self.built_bodies: dict[str, GraphModule] = {}  # those of them that have been decoded
        for graph in document["graphs"]:  # a subgraph comes before its callers
            if graph["slot"] != "subgraph":
                self.graphs[graph["slot"]] = graph
                continue
            self.bodies[graph["name"]] = graph
            if self.differs(graph):
                self.changed_bodies[graph["name"]] = graph

    def originals(self, graph: Json) -> list[Node]:
        """The nodes that its positions stand for."""
        return self.encoded.nodes.get(graph["name"] if graph["slot"] == "subgraph" else None, [])

    def differs(self, graph: Json) -> bool:
        originals = self.originals(graph)
        if graph["nodes"] != list(range(len(originals))):
            return True
        named = map(self.encoded.body_names.get, originals if self.changed_bodies else ())
        return not self.changed_bodies.keys().isdisjoint(named)

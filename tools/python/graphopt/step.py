"""Describes a training step from its autograd graph, for `graphopt frontier DIR`.

The backward runs the nodes from the latest to the earliest. Replaying that on sizes alone gives
the memory that no plan changes: gradients, the tensors that pass between compiled graphs, and what
eager ops have saved. So it works on fake tensors too.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from graphopt.fx.encode import storage_of

Edge = tuple[Any, int]  # an autograd node, and which of its results


def _edges(node: Any) -> list[Edge]:
    return [edge for edge in node.next_functions if edge[0] is not None]


def _bytes(edge: Edge) -> int:
    metadata = edge[0]._input_metadata[edge[1]]
    return (
        0 if metadata.is_nested_tensor else int(math.prod(metadata.shape) * metadata.dtype.itemsize)
    )


def _is_leaf(node: Any) -> bool:
    return hasattr(node, "variable")


def _in_forward_order(roots: Sequence[Edge]) -> list[Any]:
    seen, pending = set(), [node for node, _ in roots]
    while pending:
        if (node := pending.pop()) not in seen and not _is_leaf(node):
            seen.add(node)
            pending += [following for following, _ in _edges(node)]
    return sorted(seen, key=lambda node: int(node._sequence_nr()))


def _saved(node: Any) -> Iterator[Any]:
    """Without unpacking, which would make a checkpoint recompute."""
    for name in dir(node):
        if name.startswith("_raw_saved_"):
            found = getattr(node, name)
            yield from found if isinstance(found, tuple) else [found]


def _activations(node: Any) -> dict[Any, int]:
    """The sizes of the storages that an eager node keeps, other than weights."""
    tensors = (saved.data for saved in _saved(node))
    return {
        storage: tensor.untyped_storage().nbytes()
        for tensor in tensors
        if (storage := storage_of(tensor))
        and not isinstance(tensor if tensor._base is None else tensor._base, torch.nn.Parameter)
    }


def describe(outputs: Sequence[Any], files: Mapping[int, str]) -> list[dict[str, Any]]:
    """The `step` of docs/format.md, or nothing if no compiled graph takes part.

    `outputs` are the roots of a backward, and `files` has the graphs by AOTAutograd's ids.
    """
    edges = (
        torch.autograd.graph.get_gradient_edge(o) if torch.is_tensor(o) else o for o in outputs
    )
    roots = [(edge.node, edge.output_nr) for edge in edges]
    nodes = _in_forward_order(roots)
    graphs = [files.get(getattr(getattr(n, "_forward_cls", None), "_aot_id", -1)) for n in nodes]
    if not any(graphs):
        return []

    held = [0]  # by the first so many nodes
    counted: set[Any] = set()
    for node, graph in zip(nodes, graphs, strict=True):
        inputs = (edge for edge in _edges(node) if not _is_leaf(edge[0]))
        kept = {edge: _bytes(edge) for edge in inputs} if graph else _activations(node)
        held.append(held[-1] + sum(size for key, size in kept.items() if key not in counted))
        counted.update(kept)

    moments: list[dict[str, Any]] = []
    waiting: dict[Any, dict[int, int]] = {}  # gradients, by the node that takes them

    def send(targets: Sequence[Edge]) -> int:
        new = {edge: _bytes(edge) for edge in targets if edge[1] not in waiting.get(edge[0], ())}
        for (node, index), size in new.items():
            waiting.setdefault(node, {})[index] = size
        return sum(new.values())

    gradients = send(roots)
    for node, graph, kept_bytes in reversed(list(zip(nodes, graphs, held[1:], strict=True))):
        before = gradients
        gradients += send(_edges(node))
        if graph:  # its own gradients are part of its peak
            dropped = any(saved.unpack_hook for saved in _saved(node))
            moments.append({"graph": graph, "bytes": kept_bytes + before})
            moments[-1] |= {"checkpointed": True} if dropped else {}
        else:
            if not moments or "graph" in moments[-1]:
                moments.append({"bytes": 0})
            moments[-1]["bytes"] = max(moments[-1]["bytes"], kept_bytes + gradients)
        gradients -= sum(waiting.pop(node, {}).values())
    return moments[::-1]

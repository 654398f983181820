"""Makes writes in place hold while Inductor lowers a graph.

Inductor keeps a pointwise result as an expression, which reads memory only where it is used:

    graph:   t = z + 1; double_(z); return t * 3
    kernels: double_(z); return (z + 1) * 3

It also lets a result share a buffer with an operand, and gives a buffer any strides, since it takes
the graph to be functional. So a tensor that will be written gets a buffer of its own, laid out as
the graph says, and whatever reads that buffer is stored before each write.
"""

import collections
import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch._inductor import ir, lowering
from torch._inductor.graph import GraphLowering
from torch._inductor.virtualized import V
from torch.fx import Graph, Node
from torch.utils._ordered_set import OrderedSet
from torch.utils._pytree import tree_leaves

from graphopt import offload, patches
from graphopt.fx.storage import is_tensor, owner_of, written_operands
from graphopt.torch import offsets
from graphopt.torch.scheduler import mended_scheduler


def _buffer(value: Any) -> Any:
    """What a lowered tensor views: a buffer, or an expression that is not stored yet."""
    while isinstance(value, ir.MutableBox | ir.BaseView):
        value = value.data
    return value


def _returned_twice(graph: Graph) -> set[Node]:
    """Inductor would store each view of an expression by itself, so that they would not alias."""
    output = graph.output_node()
    results = tree_leaves(output.args)
    visible = {results[i] for i in output.meta.get("user_visible_output_idxs", ())}
    owners = collections.Counter(owner_of(node) for node in visible if is_tensor(node))
    return {owner for owner, count in owners.items() if count > 1}


class _Storages:
    """The storages of one graph that are written, addressed by `as_strided`, returned twice or
    offloaded."""

    def __init__(self, graph: Graph) -> None:
        self.writes = {node: found for node in graph.nodes if (found := written_operands(node))}
        self.written = {owner_of(tensor) for found in self.writes.values() for tensor in found}
        windows = graph.find_nodes(op="call_function", target=torch.ops.aten.as_strided.default)
        self.pinned = self.written | {owner_of(window) for window in windows}
        self.pinned |= set() if V.graph.is_backward else _returned_twice(graph)
        # A copy in host memory has its source's strides, which Inductor would mend on the CPU.
        self.pinned |= {owner_of(copy.args[0]) for copy in offload.copies_out(graph)}
        # A scatter keeps the gaps of its base, and a subgraph insists on its operands' strides.
        for call in graph.nodes:
            if isinstance(call.target, torch._ops.HigherOrderOperator):
                owners = map(owner_of, call.all_input_nodes)
                self.pinned |= {owner for owner in owners if owner.target in offsets.SCATTERS}
        # By owner. A view as a dtype of another width is a buffer of its own to Inductor.
        self._buffers: dict[Node, OrderedSet[str]] = collections.defaultdict(OrderedSet)

    def lower(self, graph: GraphLowering, node: Node, run_node: Any) -> Any:
        for tensor in self.writes.get(node, ()):
            for name in self._buffers[owner_of(tensor)]:
                graph.mark_buffer_mutated(name)
        first = len(graph.operations)
        result = run_node(graph, node)
        with (
            ir.IRNode.current_origins(OrderedSet([node])),
            graph.set_current_node(node),
            V.set_current_node(node),
        ):
            if node in self.writes:
                self._declare(graph, node, graph.operations[first:])
            if not (is_tensor(node) and isinstance(result, ir.TensorBox)):
                return result
            owner = owner_of(node)
            if owner is node and node.op == "call_function":
                result = self._separate(graph, node, result)
                if node in self.pinned:
                    result = offsets.stored_like(result, node.meta["val"])
            if owner in self.written and isinstance(buffer := _buffer(result), ir.Buffer):
                self._buffers[owner].add(buffer.get_name())
        return result

    def _declare(self, graph: GraphLowering, node: Node, operations: list[Any]) -> None:
        """Tells the scheduler what `invoke_subgraph` writes, which Inductor does not."""
        for call in operations:
            if isinstance(call, ir.InvokeSubgraph):
                call.mutation_outputs = [
                    ir.MutationOutput(ir.NoneLayout(device=call.get_device()), graph.env[t], call)
                    for t in self.writes[node]
                ]

    def _separate(self, graph: GraphLowering, node: Node, result: Any) -> Any:
        """Copies a result that would share a buffer with an operand, if either is written."""
        written, buffer = node in self.written, _buffer(result)
        operands = [operand for operand in node.all_input_nodes if is_tensor(operand)]
        shared = any(
            (written or owner_of(operand) in self.written) and _buffer(graph.env[operand]) is buffer
            for operand in operands
        )
        # The parts of a concatenation are computed inside it, and other users read them there.
        if written and isinstance(buffer, ir.ConcatKernel):
            shared = any(len(owner_of(operand).users) > 1 for operand in operands)
        if shared:
            result = lowering.clone(result)
            graph.register_users_of(result)
        return result


@contextlib.contextmanager
def lowering_writes() -> Iterator[None]:
    run_node, call_function = patches.original("run_node"), patches.original("call_function")
    graphs: dict[Graph, _Storages] = {}

    def careful(graph: GraphLowering, node: Node) -> Any:
        if (offset := offsets.known_offset(graph, node)) is not None:
            return offset
        if node.graph not in graphs:
            graphs[node.graph] = _Storages(node.graph)
        graph.garbage_collect_values = False  # as_strided looks up the owner of its storage
        storages = graphs[node.graph]
        return storages.lower(graph, node, run_node) if storages.pinned else run_node(graph, node)

    def call(graph: GraphLowering, op: Any, args: Any, kwargs: Any) -> Any:
        ours = offsets.LOWERINGS.get(op)
        return ours(*args, **kwargs) if ours else call_function(graph, op, args, kwargs)

    with patches.patched(run_node=careful, call_function=call), mended_scheduler():
        yield

"""Follows one step: which graphs it calls, what they hold, and if asked, how much memory it takes.

A step begins with the first compiled call that will have a backward, and ends when a backward that
does not retain its graph returns.
"""

import collections
import contextlib
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._dynamo import compiled_autograd
from torch.utils._pytree import tree_leaves

from graphopt.torch.limit.allocator import Meter, Storages
from graphopt.torch.limit.plans import Moment

_CALL = "graphopt_call"  # in an autograd node's metadata


class _Call:
    """Lives as long as the call's autograd node does."""

    def __init__(self, graph: Any) -> None:
        self.graph = graph


def _node_of(outputs: Any, first: int) -> Any:
    """The autograd node of a compiled call. An output that is a view has others on top of it."""
    pending = [getattr(output, "grad_fn", None) for output in outputs]
    for node in pending:
        if node is not None and first <= node._sequence_nr() < 2**63:
            if hasattr(node, "_forward_cls"):
                return node
            pending += [following for following, _ in node.next_functions]
    return None


def _nodes(roots: Sequence[Any]) -> set[Any]:
    seen = set()
    pending = [getattr(root, "grad_fn", None) or getattr(root, "node", None) for root in roots]
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [following for following, _ in node.next_functions]
    return seen


class Timeline:
    """moments: with a meter, the most bytes in use during each stretch."""

    def __init__(self, meter: Meter | None) -> None:
        self.meter = meter
        self.start = meter.now if meter else 0
        self.calls: collections.Counter[Any] = collections.Counter()
        self.held: collections.Counter[Any] = collections.Counter()  # calls, until the backward
        self.moments: list[Moment] = []
        self.leaves: list[torch.Tensor] = []
        self.depth = 0  # of the backwards that are running
        self._pending: collections.Counter[Any] = collections.Counter()
        self._running: Any = None
        self._alive: list[weakref.ref[_Call]] = []
        self._first_inputs, self._outputs = Storages(), Storages()

    @property
    def abandoned(self) -> bool:
        """No backward can come any more."""
        return not self.depth and not any(call() for call in reversed(self._alive))

    def base(self, meter: Meter, earlier_gradients: int, gradients: int) -> int:
        """The bytes in use that are not the step's, once it has ended.

        Eager code may have run before the first call, and an output may outlive the backward.
        Either alone would show as a difference between the start and the end, but they can cancel.
        """
        before = self.start - earlier_gradients - self._first_inputs.bytes(meter.device, freed=True)
        return min(before, meter.now - gradients - self._outputs.bytes(meter.device, freed=False))

    def _cut(self, forward: Any = None) -> None:
        """`forward` is the graph whose forward has just run."""
        if self.meter:
            running = forward or self._running
            others = self._pending - collections.Counter([running])
            self.moments.append(Moment(self.meter.take(), others, running, forward is not None))

    def forward(self, graph: Any, compiled: Any, args: Sequence[Any]) -> Any:
        self._cut()
        if self.meter and not self.calls:
            self._first_inputs.add(args)
        first = torch.autograd._get_sequence_nr()
        # Under a checkpoint, hooks drop what is saved. The backward then calls the graph again.
        dropped = not self.depth and torch._C._autograd._top_saved_tensors_default_hooks(True)
        self._pending[graph] += not dropped
        self.held[graph] += not (dropped or self.depth)
        self.calls[graph] += 1
        try:
            with self.following():
                outputs = compiled(*args)
        finally:
            self._cut(None if dropped or self.depth else graph)
        results = tree_leaves(outputs)
        if self.meter:
            self._outputs.add(results, unless_in=args)
        if node := _node_of(results, first):
            node.metadata[_CALL] = call = _Call(graph)
            self._alive.append(weakref.ref(call))
        return outputs

    def following(self) -> contextlib.AbstractContextManager[None]:
        return self.meter.following() if self.meter else contextlib.nullcontext()

    def begin_backward(self, roots: Sequence[Any]) -> list[Any]:
        """Returns the handles of its hooks."""
        self._cut()
        self.depth += 1
        if not self.meter:
            return []
        if compiled_autograd.compiled_autograd_enabled:  # one graph, which would trace our hooks
            self._running = next(iter(reversed(self.calls)), None)
            return []
        handles: list[Any] = []
        for node in _nodes(roots):
            call = node.metadata.get(_CALL) if hasattr(node, "_forward_cls") else None
            if call:
                handles += self._around(node, call.graph, self.meter)
            elif hasattr(node, "variable"):
                self.leaves.append(node.variable)
            else:
                handles.append(node.register_hook(torch.compiler.disable(self._after_eager)))
        return handles

    def _after_eager(self, *_: object) -> None:
        if self.meter:
            self.meter.sample()

    def _around(self, node: Any, graph: Any, meter: Meter) -> Iterator[Any]:
        def before(_: object) -> None:
            self._cut()
            self._running = graph
            meter.follow()

        def after(*_: object) -> None:
            meter.leave()
            self._cut()
            self._running = None
            self._pending -= collections.Counter([graph])

        yield node.register_prehook(torch.compiler.disable(before))
        yield node.register_hook(torch.compiler.disable(after))

    def end_backward(self, handles: list[Any]) -> None:
        for handle in handles:
            handle.remove()
        self._cut()
        self.depth -= 1
        self._running = None

"""Follows one step: which graphs it calls, what they hold, and if asked, how much memory it takes.

A step begins with the first compiled call that will have a backward, and ends when a backward that
does not retain its graph returns. Calls that then still await their backward, as a GAN's generator
does after the discriminator's, are part of the next step too.
"""

import collections
import contextlib
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._dynamo import compiled_autograd
from torch.utils import checkpoint
from torch.utils._pytree import tree_leaves

from graphopt.torch.limit.allocator import Meter, Storages
from graphopt.torch.limit.graphs import Call
from graphopt.torch.limit.plans import Moment

_CALL = "graphopt_call"  # in an autograd node's metadata


class OpenCall:
    """Lives as long as the call's autograd node does."""

    def __init__(self, call: Call, node: Any, holds: bool) -> None:
        self.call, self._node = call, weakref.ref(node)
        self.holds = holds  # what it saved, unlike a call under a checkpoint
        self.counted_in: collections.Counter[Any] | None = None

    def __del__(self) -> None:
        if self.counted_in is not None:
            self.counted_in -= collections.Counter([self.call.graph])

    def is_waiting(self) -> bool:
        """Whether its backward can still run."""
        try:
            return getattr(self._node(), "_raw_saved_tensors", None) is not None
        except RuntimeError:
            return False


OpenCalls = list[weakref.ref[OpenCall]]


def still_waiting(calls: OpenCalls) -> list[OpenCall]:
    return [call for reference in calls if (call := reference()) and call.is_waiting()]


def _saved_by(calls: list[OpenCall]) -> int:
    return sum(each.call.plan().saved for each in calls if each.holds)


def _node_of(outputs: Any, first: int) -> Any:
    """The autograd node of a compiled call. An output that is a view has others on top of it."""
    pending = [getattr(output, "grad_fn", None) for output in outputs]
    for node in pending:
        if node is not None and first <= node._sequence_nr() < 2**63:
            if hasattr(node, "_forward_cls"):
                return node
            pending += [following for following, _ in node.next_functions]
    return None


def _is_checkpointed() -> bool:
    """Then hooks drop what is saved, and the backward calls the graph again. Others may keep it."""
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)
    return bool(hooks) and getattr(hooks[0], "__module__", None) == checkpoint.__name__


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

    def __init__(self, meter: Meter | None, earlier: list[OpenCall]) -> None:
        self.meter = meter
        self.start = meter.now - _saved_by(earlier) if meter else 0
        self.calls: collections.Counter[Any] = collections.Counter()
        self.held: collections.Counter[Any] = collections.Counter()  # calls, until the backward
        self.moments: list[Moment] = []
        self.leaves: list[torch.Tensor] = []
        self.depth = 0  # of the backwards that are running
        self._pending: collections.Counter[Any] = collections.Counter()
        self._running: Any = None
        self._alive: OpenCalls = []
        self._earlier: OpenCalls = list(map(weakref.ref, earlier))
        self._first_inputs, self._outputs = Storages(), Storages()
        for each in earlier:
            self.calls[each.call.graph] += 0
            self._hold(each.call.graph, each.holds)
            each.counted_in = self._pending if each.holds else None

    def _hold(self, graph: Any, holds: bool) -> None:
        self._pending[graph] += holds
        self.held[graph] += holds and not self.depth

    def holding(self, graph: Any) -> int:
        """How many of its calls hold what they saved."""
        return self._pending[graph]

    def waiting(self) -> list[OpenCall]:
        return still_waiting(self._earlier + self._alive)

    @property
    def has_lost_a_call(self) -> bool:
        """The first one's graph is freed. If backwards only retain theirs, an iteration is over."""
        return not (self._alive and self._alive[0]())

    @property
    def abandoned(self) -> bool:
        """No backward can come any more."""
        return not self.depth and not any(call() for call in reversed(self._alive))

    def bases(self, meter: Meter, earlier_gradients: int, gradients: int) -> tuple[int, int]:
        """The bytes in use that are not the step's, as seen at its start and at its end.

        Eager code may have run before the first call, and an output may outlive the backward.
        Either alone would show as a difference between the start and the end, but they can cancel.
        """
        before = self.start - earlier_gradients - self._first_inputs.bytes(meter.device, freed=True)
        left = (
            gradients + self._outputs.bytes(meter.device, freed=False) + _saved_by(self.waiting())
        )
        return before, meter.now - left

    def _cut(self, forward: Any = None) -> None:
        """`forward` is the graph whose forward has just run."""
        if self.meter:
            running = forward or self._running
            others = self._pending - collections.Counter([running])
            self.moments.append(Moment(self.meter.take(), others, running, forward is not None))

    def forward(self, call: Call, compiled: Any, args: Sequence[Any]) -> Any:
        graph = call.graph
        self._cut()
        if self.meter and not self.calls.total():
            self._first_inputs.add(args)
        first = torch.autograd._get_sequence_nr()
        dropped = not self.depth and _is_checkpointed()
        self._hold(graph, not dropped)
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
            node.metadata[_CALL] = opened = OpenCall(call, node, not (dropped or self.depth))
            opened.counted_in = self._pending if opened.holds else None
            self._alive.append(weakref.ref(opened))
        return outputs

    def following(self) -> contextlib.AbstractContextManager[None]:
        return self.meter.following() if self.meter else contextlib.nullcontext()

    def begin_backward(self, roots: Sequence[Any], retains: bool) -> list[Any]:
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
            if call and call.call.graph in self.calls:
                handles += self._around(node, call, self.meter, retains)
            elif hasattr(node, "variable"):
                self.leaves.append(node.variable)
            else:
                handles.append(node.register_hook(torch.compiler.disable(self._after_eager)))
        return handles

    def _after_eager(self, *_: object) -> None:
        if self.meter:
            self.meter.sample()

    def _around(self, node: Any, opened: OpenCall, meter: Meter, retains: bool) -> Iterator[Any]:
        graph = opened.call.graph

        def before(_: object) -> None:
            self._cut()
            self._running = graph
            meter.follow()

        def after(*_: object) -> None:
            meter.leave()
            self._cut()
            self._running = None
            if not (retains and opened.holds):
                opened.counted_in = None
                self._pending -= collections.Counter([graph])

        yield node.register_prehook(torch.compiler.disable(before))
        yield node.register_hook(torch.compiler.disable(after))

    def end_backward(self, handles: list[Any]) -> None:
        for handle in handles:
            handle.remove()
        self._cut()
        self.depth -= 1
        self._running = None

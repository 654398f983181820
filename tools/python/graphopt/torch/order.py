"""Makes Inductor keep to the order of a plan that was chosen for its peak.

A kernel that fuses with a later one waits for that one's inputs, and so do its readers:

    plan:   a = f(g); conv_backward(a); x = conv(...); b = f(g, x); conv_backward(b)
    fused:  x = conv(...); a, b = f(g), f(g, x); conv_backward(a); conv_backward(b)

Now `a`, `b` and `x` are alive together. So a fusion is refused if it would swap two library calls,
or put off a reduction, whose large inputs would wait with it. Two adjacent calls may be swapped in
a backward that stays far enough below the plan's peak.

Likewise `mm(a, b) + c` becomes one addmm in the place of the sum. With tied embeddings that would
hold the logits' gradient through the whole backward, so it too may pass no library call.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from torch._inductor.virtualized import V
from torch.utils.flop_counter import flop_registry

from graphopt import patches


def _written(*nodes: Any) -> int:
    return sum(dep.numbytes_hint() for node in nodes for dep in node.read_writes.writes)


class _Windows:
    """Numbers the library calls, and finds between which two each operation has to run."""

    def __init__(self, nodes: list[Any], spare: int, strictly: bool) -> None:
        self._calls: list[Any] = []
        self._spare = spare
        self._after: dict[str, int] = {}
        self._before: dict[str, int] = {}
        self._reductions: dict[str, int] = {}  # the next library call of each
        calls = self._calls
        for node in nodes:
            earlier = reversed(range(len(calls)))
            last = next((i for i in earlier if calls[i].get_name() in node.ancestors), -1)
            after = len(calls) - 1 if strictly else last
            self._after.update(dict.fromkeys(node.get_operation_names(), after))
            if node.is_extern():
                calls.append(node)
            elif node.is_reduction():
                self._reductions.update(dict.fromkeys(node.get_operation_names(), len(calls)))
        for number in reversed(range(len(calls))):
            self._before.update(dict.fromkeys(calls[number].ancestors, number))
        self._before |= self._reductions

    def overlap(self, first: Any, second: Any) -> bool:
        names = [*first.get_operation_names(), *second.get_operation_names()]
        after = max(self._after.get(name, -1) for name in names)
        before = min(self._before.get(name, len(self._calls)) for name in names)
        if after != before + 1 or not self._spare or self._reductions.keys() & names:
            return after < before
        return _written(second, *self._calls[before : after + 1]) <= self._spare


def _passes_a_library_call(match: Any) -> bool:
    node, last = min(match.nodes), max(match.nodes)
    while node is not last:
        node = node.next
        if node is not last and getattr(node.target, "overloadpacket", None) in flop_registry:
            return True
    return False


@contextlib.contextmanager
def keeping_order(spare: Callable[[], int] = int, strictly: bool = False) -> Iterator[None]:
    """`spare` tells how far the backward stays below the peak. `strictly`, no op is brought
    forward past a library call, as a value that is computed twice would be, to join its twin."""
    fuse_nodes, theirs = patches.original("fuse_nodes"), patches.original("can_fuse")

    def fuse_in_order(scheduler: Any, nodes: list[Any]) -> Any:
        windows = _Windows(nodes, spare() if V.graph.is_backward else 0, strictly)

        def can_fuse(scheduler: Any, first: Any, second: Any, *args: Any, **kwargs: Any) -> bool:
            return windows.overlap(first, second) and theirs(
                scheduler, first, second, *args, **kwargs
            )

        with patches.patched(can_fuse=can_fuse):
            return fuse_nodes(scheduler, nodes)

    unfused = patches.original("prefers_mm")

    def prefers_mm(match: Any) -> bool:
        return _passes_a_library_call(match) or unfused(match)

    with patches.patched(fuse_nodes=fuse_in_order, prefers_mm=prefers_mm):
        yield

"""Mends faults of Inductor's scheduler in PyTorch 2.11 that graphopt's graphs bring out."""

from contextlib import AbstractContextManager
from typing import Any

from torch._inductor.dependencies import MemoryDep
from torch._inductor.utils import sympy_product
from torch._inductor.virtualized import V
from torch.utils._ordered_set import OrderedSet

from graphopt import patches


def _unless_foreach(place: str) -> Any:
    """PyTorch raises when it rearranges a foreach kernel, which has no loop of its own."""

    def score(scheduler: Any, first: Any, second: Any) -> Any:
        if first.is_foreach() or second.is_foreach():
            return -1
        return patches.original(place)(scheduler, first, second)

    return score


def _reshape_loop(node: Any, *args: Any, **kwargs: Any) -> None:
    """PyTorch keeps only what the loop's body reads, and forgets the order of writes."""
    before = {dep.name for dep in node.read_writes.reads}
    orders = OrderedSet(dep for dep in node.read_writes.reads if not isinstance(dep, MemoryDep))
    patches.original("reshape_loop")(node, *args, **kwargs)
    if before != {dep.name for dep in node.read_writes.reads} or orders - node.read_writes.reads:
        node.set_read_writes(node.read_writes.rename(node.mutation_renames).with_read(orders))


def _split_loops(node: Any, pointwise: Any, *args: Any, **kwargs: Any) -> Any:
    """PyTorch compares these sizes as written, so that `a * (b - c)` is not `a * b - a * c`."""
    own = sympy_product(node._body.sizes[0])
    same = V.graph.sizevars.statically_known_equals(own, pointwise)
    return patches.original("split_loops")(node, own if same else pointwise, *args, **kwargs)


def mended_scheduler() -> AbstractContextManager[None]:
    return patches.patched(
        invert_indexing=_unless_foreach("invert_indexing"),
        reorder_loops=_unless_foreach("reorder_loops"),
        reshape_loop=_reshape_loop,
        split_loops=_split_loops,
    )

"""A graph's dynamic sizes, and the guards that keep a plan to the sizes at which it fits."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch._dynamo.guards import install_guard
from torch._dynamo.source import GlobalStateSource
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import ShapeGuardPythonPrinter
from torch.utils._pytree import tree_leaves

from graphopt.torch.limit.plans import Sizes


def volume(sizes: Sizes) -> int:
    return math.prod(max(1, value) for _, value in sizes)


def nested(module: GraphModule) -> list[GraphModule]:
    """The module, and the bodies of its higher-order ops."""
    return [inner for inner in module.modules() if isinstance(inner, GraphModule)]


def _examples(module: GraphModule) -> list[Any]:
    nodes = (node for inner in nested(module) for node in inner.graph.nodes)
    return tree_leaves([node.meta.get("example_value") for node in nodes])


class Symbols:
    """The inputs of one of Dynamo's graphs that its tensors' sizes depend on."""

    def __init__(self, module: GraphModule, inputs: Sequence[Any]) -> None:
        given = {
            value.node.expr: (position, value)
            for position, value in enumerate(inputs)
            if isinstance(value, torch.SymInt) and value.node.expr.is_Symbol
        }
        tensors = [value for value in _examples(module) if isinstance(value, torch.Tensor)]
        counts = {t.numel().node.expr for t in tensors if isinstance(t.numel(), torch.SymInt)}
        # Memory grows no faster than the fastest of these.
        self._counts = {
            count.as_content_primitive()[1]
            for count in counts
            if count.free_symbols and count.free_symbols <= given.keys()
        }
        used = set().union(*(count.free_symbols for count in counts)) & given.keys()
        self._inputs = {symbol: given[symbol] for symbol in sorted(used, key=str)}
        self._positions = [(str(symbol), at) for symbol, (at, _) in self._inputs.items()]

    def of_call(self, args: Sequence[Any]) -> Sizes:
        return tuple((symbol, args[position]) for symbol, position in self._positions)

    def traced(self) -> Sizes:
        return tuple((str(s), int(value.node.hint)) for s, (_, value) in self._inputs.items())

    def _at(self, count: Any, sizes: Sizes) -> int:
        values = dict(sizes)
        return int(count.xreplace({s: sympy.Integer(values[str(s)]) for s in self._inputs}))

    def growth(self, sizes: Sizes, base: Sizes) -> float:
        """By how much the tensors grow from `base` to `sizes`, at most."""
        ratios = (self._at(count, sizes) / max(1, self._at(count, base)) for count in self._counts)
        return max(ratios, default=1)

    def guard(self, base: Sizes, growth: float) -> None:
        """Has Dynamo compile again once a tensor grows by more than that. This is not one of the
        shape environment's guards, which may not narrow a range given to `mark_dynamic`."""
        if not self._counts:
            return
        known = next(iter(self._inputs.values()))[1].node.shape_env.var_to_sources
        sources = {s: [x for x in known[s] if not x.is_ephemeral()] for s in self._inputs}
        printer = ShapeGuardPythonPrinter(sources, lambda source: source.name, sources)
        tests = [
            f"{printer.doprint(count)} <= {int(self._at(count, base) * growth)}"
            for count in sorted(self._counts, key=str)
            if all(sources[symbol] for symbol in count.free_symbols)
        ]
        reasons = [f"{test}  # graphopt's plan fits max_peak" for test in tests]
        if tests:
            _install(lambda guards: guards.add_python_lambda_leaf_guard_to_root(tests, reasons))


def guard_on(condition: Callable[[], bool], reason: str) -> None:
    """Has Dynamo compile again when the condition fails."""
    _install(
        lambda guards: guards.guard_manager.root.add_lambda_guard(
            lambda _: condition(), [reason], None
        )
    )


def _install(add: Callable[[Any], None]) -> None:
    install_guard(GlobalStateSource().make_guard(lambda guards, _: add(guards)))

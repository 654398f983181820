"""`graphopt equiv` and `graphopt diff` on FX graphs."""

import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

from torch.fx import Graph, GraphModule

from graphopt.fx.encode import encode
from graphopt.library import Error, Module, OptionValue, Status

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class Verdict:
    """True if the graphs are equivalent. `message` says why not, and what was assumed."""

    status: Status  # OK, FINDING or UNDECIDED
    message: str

    def __bool__(self) -> bool:
        return self.status == Status.OK


def _text(graph: GraphModule | Graph | str) -> str:
    if isinstance(graph, Graph):
        owner = graph.owning_module
        graph = owner if owner and owner.graph is graph else GraphModule(owner or {}, graph)
    return graph if isinstance(graph, str) else encode(graph).text()


def equiv(
    before: GraphModule | Graph | str, after: GraphModule | Graph | str, **options: OptionValue
) -> Verdict:
    """Whether two graphs behave alike. Only `before` needs meta["val"]."""
    with Module(options) as module:
        module.read(_text(before), "before")
        return Verdict(module.equiv(_text(after), "after"), module.diagnostics().rstrip())


def diff(a: GraphModule | Graph | str, b: GraphModule | Graph | str) -> str:
    """How two graphs differ, whatever their nodes are named. Empty if they do not."""
    with Module() as module:
        module.read(_text(a), "before")
        return module.diff(_text(b), "after")


def checked(fx_pass: Callable[P, R]) -> Callable[P, R]:
    """Checks a pass each time it runs: raises Error if it is wrong, and warns if that is undecided.

    The pass takes a GraphModule or a Graph, and changes it or returns the new one, or a PassResult.
    """

    def graphs(*values: Any) -> list[GraphModule | Graph]:
        return [value for value in values if isinstance(value, GraphModule | Graph)]

    @functools.wraps(fx_pass)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        name = getattr(fx_pass, "__qualname__", type(fx_pass).__name__)
        if not (given := graphs(*args, *kwargs.values())):
            raise TypeError(f"{name} was given no GraphModule or Graph")
        before = _text(given[0])
        result = fx_pass(*args, **kwargs)
        after = _text(graphs(result, getattr(result, "graph_module", None), given[0])[0])
        if not (verdict := equiv(before, after)):
            details = f"{verdict.message}\n{diff(before, after)}"
            if verdict.status == Status.FINDING:
                raise Error(f"{name} changed the graph's behaviour:\n{details}", verdict.status)
            warnings.warn(
                f"{name} made a change that is not proved right:\n{details}", stacklevel=2
            )
        return result

    return run

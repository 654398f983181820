"""What is known of each of Dynamo's graphs, and of each compile of it."""

import collections
import dataclasses
import hashlib
import json
from collections.abc import Collection, Sequence
from pathlib import Path
from types import CodeType
from typing import Any

import torch
from torch._dynamo import pgo
from torch._inductor.runtime.cache_dir_utils import cache_dir
from torch.fx import GraphModule

from graphopt.torch.limit.plans import Joint, Plan, Request, Sizes
from graphopt.torch.limit.sizes import Symbols, nested, volume

# How much a tensor may grow before the leanest plan is chosen anew.
LEAN_GROWTH = 4


@dataclasses.dataclass(eq=False)
class Graph:
    """One graph, however often Dynamo traces it."""

    plan: Plan | None = None  # None for the leanest
    sizes: Sizes = ()  # the largest so far, for which `plan` is made
    growth: float = LEAN_GROWTH  # of its tensors beyond those sizes, at which `plan` still fits
    room: int = 0  # for how many calls that hold what they saved, under `plan`
    outgrown: int = 0  # how many times
    request: Request | None = None  # of its last compile
    joint: Joint = dataclasses.field(init=False)  # set by a compile, if it has a backward
    frames: set[CodeType] = dataclasses.field(default_factory=set)

    def meet(self, symbols: Symbols) -> bool:
        """Notes the sizes that it is being traced at. Returns whether they outgrow its plan."""
        sizes = symbols.traced()
        if self.plan and symbols.growth(sizes, self.sizes) <= self.growth:
            return False
        if volume(sizes) > volume(self.sizes) or not self.sizes:
            self.sizes = sizes
        elif symbols.growth(sizes, self.sizes) > self.growth:  # such as fewer but longer rows
            self.sizes = tuple(map(max, sizes, self.sizes))
        self.outgrown += self.plan is not None
        self.plan, self.growth = None, LEAN_GROWTH
        return True

    def plans(self, room: int = 0) -> list[Plan]:
        return self.joint.plans(self.sizes, room)

    def current(self) -> Plan:
        """The plan that its code has, or will have."""
        if self.plan or not self.request:
            return self.plan or self.plans()[0]
        return self.joint.leanest(self.sizes, self.request)

    def keeps(self, plan: Plan, exactly: bool) -> bool:
        """Whether its code has that plan already or, unless `exactly`, had it at other sizes."""
        if self.plan or not self.request:
            return plan == self.plan
        is_lean = plan == self.joint.leanest(self.sizes, self.request)
        return is_lean and (self.request.sizes == self.sizes or not exactly)

    def adopt(self, plan: Plan | None, growth: float) -> None:
        """Drops its frames' compiled code, which Dynamo's recompile limit then forgets."""
        self.plan, self.growth = plan, growth
        while self.frames:
            torch._dynamo.eval_frame.reset_code(self.frames.pop())


def keep_static(graphs: Collection[Graph]) -> None:
    """Of a step's graphs that are about to be compiled again. Where several static ones come from
    one function, Dynamo has seen its sizes vary, and would trace a new, dynamic graph."""
    for frame, count in collections.Counter(f for graph in graphs for f in graph.frames).items():
        if count > 1 and not any(graph.sizes for graph in graphs if frame in graph.frames):
            seen, place = pgo.get_code_state(), (frame.co_filename, frame.co_firstlineno)
            for code in [code for code in seen if (code.filename, code.firstlineno) == place]:
                del seen[code]


@dataclasses.dataclass
class Call:
    """One call of a graph, under the plan that it was compiled for."""

    graph: Graph
    request: Request
    sizes: Sizes
    is_measurable: bool  # what it allocates shows in the allocator, and is the same each time

    @property
    def is_largest(self) -> bool:
        return volume(self.sizes) >= 0.97 * volume(self.graph.sizes)

    def is_current(self, accumulates: bool) -> bool:
        """Whether a new call would run the same code."""
        return (self.request.plan, self.request.accumulates) == (self.graph.plan, accumulates)

    def plan(self) -> Plan:
        """What the plan is predicted to take at this call's sizes."""
        if not (plan := self.request.plan):
            return self.graph.joint.leanest(self.sizes, self.request)
        saved, peak, host = (int(n / self.scale()) for n in (plan.saved, plan.peak, plan.offloaded))
        return Plan(saved, peak, plan.seconds, host)

    def scale(self) -> float:
        """How much more it would take at the graph's largest sizes."""
        if self.request.plan:
            return max(1, volume(self.request.sizes) / volume(self.sizes))
        largest = self.graph.joint.leanest(self.graph.sizes, self.request)
        return max(1, largest.peak / max(1, self.plan().peak))


def identify(module: GraphModule) -> str:
    """The same for the same code on the same types, whatever the values of its dynamic sizes."""
    values = [n.meta.get("example_value") for n in module.graph.find_nodes(op="placeholder")]
    tensors = [(v.shape, v.dtype, v.device, v.requires_grad) for v in values if torch.is_tensor(v)]
    modes = [torch.is_autocast_enabled(device) for device in ("cpu", "cuda")]
    facts = ([graph.code for graph in nested(module)], tensors, torch.is_grad_enabled(), modes)
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def takes_activations(inputs: Sequence[Any]) -> bool:
    tensors = (value for value in inputs if isinstance(value, torch.Tensor))
    return any(t.requires_grad and not isinstance(t, torch.nn.Parameter) for t in tensors)


def inline_regions(module: GraphModule) -> None:
    """Makes each `nested_compile_region` a plain call, so that one plan covers all its calls."""
    for inner in nested(module):
        graph = inner.graph
        calls = graph.find_nodes(op="call_function", target=torch.ops.higher_order.invoke_subgraph)
        for call in calls:
            attr = call.args[0]
            if getattr(inner, attr.target).meta.get("nested_region_config"):
                continue
            with graph.inserting_before(call):
                plain = graph.call_module(attr.target, tuple(call.args[2:]))
            call.replace_all_uses_with(plain, propagate_meta=True)
            graph.erase_node(call)
            if not attr.users:
                graph.erase_node(attr)
        if calls:
            inner.recompile()


def note_path(settings: str, name: str, request: Request) -> Path:
    """Where a joint graph waits for a process that finds its halves in the cache."""
    key = hashlib.sha256(repr((settings, name, request)).encode()).hexdigest()
    return Path(cache_dir(), "graphopt", f"joint-{key}.json")


def read_note(path: Path) -> Joint | None:
    return Joint(**json.loads(path.read_text())) if path.exists() else None

"""A graph's plans, and the choice among them for a whole step. The library makes both."""

import collections
import ctypes
import dataclasses
import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from graphopt.library import Module, OptionValue, _library

Sizes = tuple[tuple[str, int], ...]  # the value of each symbol

# A graph that takes less than this share of the limit is not worth a second compile.
NEGLIGIBLE = 1 / 128
WORTH = 0.98  # offloading that misses the limit too must bring the peak down to this share
_HOST = "offloaded_bytes"
BLOCKS = 8  # how many calls of an inner graph the leanest plan reckons with


class Plan(NamedTuple):
    saved: int
    peak: int
    seconds: float  # of recomputation and waiting for copies, beyond the default plan's
    offloaded: int = 0
    inputs: int = 0  # of those bytes, the graph's inputs: `saved` and `peak` are less by them
    room: int = 0  # the `max_offload` under which it was found
    chunks: str = "0"  # its chunked form, which spares the search of all others


@dataclasses.dataclass(frozen=True)
class Request:
    """What one compile is asked for. It is part of the key of PyTorch's caches."""

    plan: Plan | None  # None for the leanest
    sizes: Sizes
    limit: int
    accumulates: bool
    is_inner: bool  # it takes activations, so a step may call it for each of many blocks
    retains: bool = False  # a backward has retained its graph, so none may overwrite what is saved


@dataclasses.dataclass
class Joint:
    """What the partitioner was given. It is kept beside PyTorch's caches, to plan again from."""

    graph: str  # JSON
    passes: str
    options: dict[str, OptionValue]
    symbols: list[str]
    is_estimate: bool  # some sizes depend on the data
    room: int = 0  # the host memory that a step may pin
    prefers_host: bool = False  # the user gave `max_offload`, to be used where it is faster
    activations: list[str] = dataclasses.field(default_factory=list)  # inputs that may be offloaded
    held: dict[str, Any] = dataclasses.field(default_factory=dict)  # at the chosen plan's peak

    def __post_init__(self) -> None:
        self._plans: dict[tuple[Sizes, int, bool], list[Plan]] = {}
        self._free: dict[Sizes, float] = {}  # what the first plan recomputes

    def hints(self, sizes: Sizes) -> list[str]:
        """The user's own come last, and so win."""
        theirs = self.options.get("hint", [])
        ours = [f"{symbol}={value}" for symbol, value in sizes if symbol in self.symbols]
        return ours + (list(theirs) if isinstance(theirs, list | tuple) else [str(theirs)])

    def plans(self, sizes: Sizes, room: int = 0) -> list[Plan]:
        """First the plan that applies without `max_peak`, and then those that need less. Each call
        may offload `room` bytes."""
        plans = self._frontier(sizes, 0, False)
        for inputs in {False, bool(self.activations)} if room else ():
            plans = plans + [
                p for p in self._frontier(sizes, room, inputs) if 0 < p.offloaded <= room
            ]
        return plans

    def host_options(self, room: int, inputs: bool) -> dict[str, OptionValue]:
        given: dict[str, OptionValue] = {"offload": self.activations} if inputs else {}
        return given | ({"max-offload": room} if room else {})

    def _frontier(self, sizes: Sizes, room: int, inputs: bool) -> list[Plan]:
        if (key := (sizes, room, inputs)) in self._plans:
            return self._plans[key]
        options: dict[str, Any] = {"hint": self.hints(sizes), "frontier": True, "check": False}
        with Module(self.options | options | self.host_options(room, inputs)) as module:
            module.read(self.graph)
            module.run(self.passes)
            report = module.report()
        chosen, frontier = report["partition"], report["frontier"]
        found = []
        if not (room or inputs):
            self._free[sizes] = chosen.get("limit", frontier["default"])["recomputed_seconds"]
            found = [Plan(chosen["saved_bytes"], chosen["peak_bytes"], 0, chosen.get(_HOST, 0))]
        first = (found or self.plans(sizes))[0]
        most = chosen.get("limit", {}).get("max_saved") or float("inf")
        for p in frontier["plans"]:
            given = p.get("offloaded_input_bytes", 0) if inputs else 0
            saved, peak = p["saved_bytes"] - given, p["peak_bytes"] - given
            seconds = max(1e-9, p["recomputed_seconds"] - self._free[sizes])
            is_needed = (saved < first.saved or peak < first.peak) and bool(given) == inputs
            if is_needed and p["saved_bytes"] <= most:
                host = p.get(_HOST, 0)
                found.append(Plan(saved, peak, seconds, host, given, room, p.get("chunks", "0")))
        self._plans[key] = found
        return found

    def leanest(self, sizes: Sizes, request: Request) -> Plan:
        """The safest plan while the rest of the step is unknown: little saved, at a low peak."""
        plans, limit = self.plans(sizes), request.limit
        if plans[0].peak <= limit * NEGLIGIBLE:
            return plans[0]
        if (lowest := min(plan.peak for plan in plans)) > limit:
            more = self.plans(sizes, self.room)
            plans = more if min(p.peak for p in more) <= max(limit, WORTH * lowest) else plans
        elif self.prefers_host and self.room and self.activations:
            plans = plans + self._frontier(sizes, 0, True)
        ceiling = max(1.01 * min(plan.peak for plan in plans), limit / 2)
        low = [plan for plan in plans if plan.peak <= ceiling]
        calls = BLOCKS if request.is_inner else 1
        # The last few bytes take long chains of recomputation, whose peaks are harder to predict.
        least = min(calls * plan.saved + plan.peak for plan in low)
        enough = least + 0.03 * abs(least)
        return min((p for p in low if calls * p.saved + p.peak <= enough), key=lambda p: p.seconds)

    def text(self) -> str:
        return json.dumps(dataclasses.asdict(self), default=str)


@dataclasses.dataclass
class Job:
    """One compile. `joint` is set if the partitioner runs, which a hit in a cache skips."""

    request: Request
    joint: Joint | None = None

    def spare(self) -> int:
        """How far the chosen plan's backward stays below its peak."""
        held = self.joint.held if self.joint else {}
        return int(held.get("bytes", 0) - held.get("backward_bytes", 0))

    def options_for(self, joint: Joint) -> dict[str, OptionValue]:
        """Those with which the partitioner gives the plan that was asked for."""
        sizes, self.joint = self.request.sizes, joint
        plan = self.request.plan or joint.leanest(sizes, self.request)
        saved, peak = plan.saved + plan.inputs, plan.peak + plan.inputs
        limits: dict[str, OptionValue] = {"max-saved": saved, "max-peak": peak, "closest": True}
        limits |= joint.host_options(plan.room, plan.inputs > 0) | {"chunks": plan.chunks}
        return joint.options | {"hint": joint.hints(sizes)} | (limits if plan.seconds else {})


class Moment(NamedTuple):
    """A stretch of a step. Graphs are known by any keys."""

    bytes: int
    pending: collections.Counter[Any]  # calls that hold what they saved, besides the running one
    running: Any  # the graph whose forward or backward runs, or None
    is_forward: bool = False

    def planned(self, plans: Mapping[Any, Plan]) -> int:
        """The bytes that depend on the plans."""
        saved = sum(count * plans[graph].saved for graph, count in self.pending.items())
        return saved + (plans[self.running].peak if self.running else 0)


def share(
    limit: int, plans: Mapping[Any, list[Plan]], calls: Mapping[Any, int], moments: Sequence[Moment]
) -> tuple[dict[Any, Plan], int]:
    """A plan for each graph, and the step's peak. `Moment.bytes` are those that no plan changes."""
    graphs = list(plans)
    rows = [(p.saved, p.peak, round(p.seconds * 1e9) * calls[g]) for g in graphs for p in plans[g]]
    table = [
        (m.bytes, graphs.index(m.running) if m.running else -1, *(m.pending[g] for g in graphs))
        for m in moments
    ]
    starts = [0, *itertools.accumulate(len(plans[graph]) for graph in graphs)]
    chosen = _array(ctypes.c_size_t, starts[:-1])
    share_limit = _library().graphopt_share_limit
    share_limit.restype = ctypes.c_int64
    peak = share_limit(
        ctypes.c_int64(limit),
        ctypes.c_size_t(len(graphs)),
        _array(ctypes.c_size_t, starts),
        _array(ctypes.c_int64, list(itertools.chain(*rows))),
        ctypes.c_size_t(len(table)),
        _array(ctypes.c_int64, list(itertools.chain(*table))),
        chosen,
    )
    return {
        g: plans[g][row - start] for g, row, start in zip(graphs, chosen, starts, strict=False)
    }, peak


def _array(kind: Any, items: list[int]) -> Any:
    return (kind * len(items))(*items)


def parse_size(size: OptionValue) -> int:
    """Bytes, as the library reads them."""
    nodes = [{"name": "output", "op": "output", "args": []}]
    graph = {"slot": "main", "kind": "joint", "name": "g", "num_fwd_outputs": 0, "nodes": nodes}
    with Module({"max-peak": size}) as module:
        module.read(json.dumps({"format": "graphopt", "version": 1, "graphs": [graph]}))
        module.run("partition")
        return int(module.report()["partition"]["limit"]["max_peak"])

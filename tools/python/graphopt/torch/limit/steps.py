"""Keeps what measured steps have shown, and chooses each graph's plan from it."""

import collections
import dataclasses
import itertools
from collections.abc import Mapping

from graphopt.torch.limit import host
from graphopt.torch.limit.graphs import Call, Graph, keep_static
from graphopt.torch.limit.plans import Moment, Plan

AIM = 0.975  # the share of the limit that a plan may take before it has been measured
CONTENT = 0.92  # a measured plan that takes this share stays
MOST_GAINS = 2  # how often a step that fits is planned again, to recompute less
PATIENCE = 4  # for how many steps one that was not measured is expected back

# A kind of step: how often it calls each graph, and whether it finds gradients from an earlier one.
# The count is 0 if the step only takes over a call that awaits its backward.
Kind = tuple[frozenset[tuple[Graph, int]], bool]


@dataclasses.dataclass
class Outcome:
    peak: int  # predicted, for the plans that now apply
    changed: bool
    offloaded: int  # the most that they hold in host memory


class Steps:
    def __init__(self) -> None:
        self._moments: dict[Kind, list[Moment]] = {}  # with only the bytes that no plan changes
        self._measured: set[Kind] = set()  # under the plans that now apply
        self._scaled: set[Graph] = set()  # measured, but below its largest sizes
        self._expected: dict[Kind, int] = {}
        self._unplanned: set[Kind] = set()  # measured, while another was expected
        self._count = 0  # of the steps that have ended
        self._last: dict[Kind, int] = {}  # when each came last
        self._due: set[int] = set()  # when one that has not been measured should be back
        self._lean: dict[Kind, tuple[int, dict[Graph, Plan]]] = {}  # its peak at the leanest plans
        self._gains: collections.Counter[Kind] = collections.Counter()

    def wants_measuring(self, call: Call) -> bool:
        """Asked at a step's first call."""
        is_due = bool(self._expected) or self._count + 1 in self._due
        return is_due or (call.graph in self._scaled and call.is_largest)

    def forget(self, graph: Graph) -> None:
        for kind in [kind for kind in self._moments if graph in dict(kind[0])]:
            self._measured.discard(kind)
            del self._moments[kind], self._gains[kind]
            self._lean.pop(kind, None)

    def passed(self, kind: Kind) -> None:
        """Notes that a step has ended, measured or not."""
        self._count += 1
        self._due.discard(self._count)
        self._expected = {other: left - 1 for other, left in self._expected.items() if left > 1}
        if self._unplanned and not self._expected.keys() - {kind}:  # they have waited in vain
            self._measured -= self._unplanned
            self._unplanned.clear()
        if kind in self._measured or any(_covers(other, kind) for other in self._measured):
            self._expected.pop(kind, None)
        else:
            self._expected[kind] = PATIENCE
            if kind in self._last:
                self._due.add(2 * self._count - self._last[kind])
        self._last[kind] = self._count

    def record(
        self, kind: Kind, moments: list[Moment], calls: Mapping[Graph, Call], extra: int, fits: bool
    ) -> bool:
        """Returns whether the step has shown anything new. `extra` bytes are held throughout."""
        ran = {graph: call.plan() for graph, call in calls.items()}
        scale = max(call.scale() for call in calls.values())
        is_exact = scale < 1.03
        if kind in self._measured and not (is_exact and self._scaled & calls.keys()):
            return False
        self._measured.add(kind)
        self._scaled = self._scaled - calls.keys() if is_exact else self._scaled | calls.keys()
        # A chosen plan is known only at the largest sizes, and not all of it shrinks with them. So
        # a short batch that fits says less than the measurement from which the plan was chosen.
        if fits and not is_exact and kind in self._moments:
            return False
        # The prediction may be somewhat high. Far more means that the measurement missed something.
        slack = 0.1 if is_exact and all(call.is_measurable for call in calls.values()) else 0

        def fixed(moment: Moment) -> Moment:
            planned = moment.planned(ran)
            rest = moment.bytes - planned
            if not moment.is_forward:  # a forward may well stay far below its plan's peak
                rest = max(rest, int(-slack * planned))
            return moment._replace(bytes=int(rest * scale) + extra)

        self._moments[kind] = list(map(fixed, moments))
        return True

    def _around(self, kind: Kind) -> list[Kind]:
        """The measured kinds that shared graphs link to this one; none while another is due."""
        graphs, groups = set(dict(kind[0])), {frozenset(dict(c)) for c, _ in self._moments}
        while linked := {group for group in groups if group & graphs}:
            graphs, groups = graphs.union(*linked), groups - linked
        if any(
            graphs & dict(other[0]).keys() for other in self._expected if other not in self._moments
        ):
            return []
        return [
            (counts, present)
            for counts, present in self._moments
            if graphs & dict(counts).keys() and (present or (counts, True) not in self._moments)
        ]

    def plan(self, kind: Kind, measured: int, limit: int) -> Outcome | None:
        """Gives the graphs their plans. None if that has to wait for another kind of step."""
        if not (kinds := self._around(kind)):
            self._unplanned.add(kind)
            return None
        self._unplanned = {other for other in self._unplanned if not self._around(other)}
        counts = collections.Counter[Graph]()
        for graph, count in itertools.chain.from_iterable(counts for counts, _ in kinds):
            counts[graph] += count or 1  # a step may run only its backward
        moments = [moment for other in kinds for moment in self._moments[other]]
        outcome = self._choose(kind, kinds, counts, moments, measured, limit)
        for graph in counts:
            held = max(moment.pending[graph] + (moment.running is graph) for moment in moments)
            more = max(0, limit - outcome.peak) // max(1, graph.current().saved)
            graph.room = max(1, held) + more
        return outcome

    def _choose(
        self,
        kind: Kind,
        kinds: list[Kind],
        counts: Mapping[Graph, int],
        moments: list[Moment],
        measured: int,
        limit: int,
    ) -> Outcome:
        # Each time that the sizes outgrow a plan, the next leaves more room, so that this ends.
        room = 1 + 0.015 * (2.6 ** max(graph.outgrown for graph in counts) - 1)
        aim = int(limit * AIM / room)
        chosen, peak = host.choose(aim, int(limit / room), counts, moments)
        is_lean = any(graph.plan is None for graph in counts)
        now = {graph: graph.current() for graph in counts}
        if all(graph.plan is None for graph in counts):
            self._lean[kind] = measured, now
        lean_peak, lean = self._lean.get(kind, (measured, {}))
        if max(limit, lean_peak) < min(measured, peak) and lean.keys() == now.keys():
            chosen, peak = lean, lean_peak  # the predictions miss something that a plan changes
        current = max(moment.bytes + moment.planned(now) for moment in moments)
        is_lowest = limit < peak and max(current, measured) <= 1.005 * peak
        if is_lowest and _cost(now, counts) <= 1.05 * _cost(chosen, counts):  # not worth a compile
            return Outcome(current, False, host.held(now, moments))
        if measured > limit:
            self._gains[kind] = MOST_GAINS
        elif not is_lean:
            is_content = current >= CONTENT * limit / room or self._gains[kind] >= MOST_GAINS
            if current <= limit and (is_content or _cost(chosen, counts) >= _cost(now, counts)):
                return Outcome(current, False, host.held(now, moments))
            self._gains[kind] += 1
        changed = [graph for graph in counts if not graph.keeps(chosen[graph], measured > limit)]
        if changed:
            keep_static(counts)
            self._measured.difference_update(kinds)
        for graph in counts if changed else ():
            if graph in changed or (graph.plan and graph.sizes):  # its guards have changed too
                graph.adopt(chosen[graph], max(1, limit * AIM / max(1, peak)))
        return Outcome(peak, bool(changed), host.held(chosen, moments))


def _covers(larger: Kind, kind: Kind) -> bool:
    """Whether a plan for the one fits the other."""
    most, counts = dict(larger[0]), dict(kind[0])
    is_within = all(0 < count <= most.get(graph, 0) for graph, count in counts.items())
    return is_within and counts.keys() == most.keys() and larger[1] >= kind[1]


def _cost(plans: Mapping[Graph, Plan], counts: Mapping[Graph, int]) -> float:
    return sum(plan.seconds * counts[graph] for graph, plan in plans.items())

"""Decides whether a step offloads, and shares the host's memory among its graphs."""

from collections.abc import Mapping, Sequence
from typing import Any

from graphopt import pinned
from graphopt.torch.limit.graphs import Graph
from graphopt.torch.limit.plans import WORTH, Moment, Plan, share


def _most(sizes: Mapping[Any, int], moments: Sequence[Moment]) -> int:
    """At the worst moment, if each call that awaits its backward holds its graph's size."""
    return max(
        sum(count * sizes[graph] for graph, count in m.pending.items()) + sizes.get(m.running, 0)
        for m in moments
    )


def held(plans: Mapping[Graph, Plan], moments: Sequence[Moment]) -> int:
    return _most({graph: plan.offloaded for graph, plan in plans.items()}, moments)


def _rooms(graphs: list[Graph], moments: Sequence[Moment]) -> dict[Graph, int]:
    """What one call of each may offload: a part of the cap, by how much it saves by default."""
    weights = {graph: 1 + graph.plans()[0].saved if graph.joint.room else 0 for graph in graphs}
    total = max(1, _most(weights, moments))
    return {graph: pinned.pool.cap * weight // total for graph, weight in weights.items()}


def choose(
    aim: int, limit: int, calls: Mapping[Graph, int], moments: Sequence[Moment]
) -> tuple[dict[Graph, Plan], int]:
    """As `share`. Unless the user has asked for it, it offloads only if `limit` needs that."""
    chosen, peak = share(aim, {graph: graph.plans() for graph in calls}, calls, moments)
    joints = [graph.joint for graph in calls if graph.joint.room]
    is_free = not any(plan.seconds for plan in chosen.values())
    may_be_faster = any(joint.prefers_host for joint in joints) and not is_free
    if not joints or (peak <= limit and not may_be_faster):
        return chosen, peak
    plans = {graph: graph.plans(room) for graph, room in _rooms(list(calls), moments).items()}
    offloading = share(aim, plans, calls, moments)
    return offloading if offloading[1] <= max(limit, WORTH * peak) else (chosen, peak)

"""What the user is told about a limit."""

from collections.abc import Mapping
from typing import Any

from graphopt.torch.limit.plans import Moment, Plan

_CLASSES = ("saved", "recomputed", "gradients", "outputs", "temporaries")


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024 or unit == "GiB":
            break
        count /= 1024
    return f"{count:.4g} {unit}"


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds > 0.999 else f"{round(seconds * 1e3, 3):.3g} ms"


def inside(held: Mapping[str, Any]) -> str:
    """What a graph holds at its peak, from its report."""
    classes = ", ".join(f"{size(held[name])} {name}" for name in _CLASSES if held.get(name))
    largest = [f"{t['node']} ({size(t['bytes'])})" for t in held.get("largest", ())[:3]]
    return f"{classes}; the largest are {', '.join(largest)}"


def holders(moment: Moment, plans: Mapping[Any, Plan], earlier_gradients: int) -> str:
    """`moment.bytes` includes what the plans hold."""
    own = plans[moment.running].peak if moment.running else 0
    saved = moment.planned(plans) - own
    rest = moment.bytes - own - saved - earlier_gradients
    parts = {
        f"in one running graph ({inside(moment.running.joint.held)})" if own else "": own,
        f"saved by {moment.pending.total()} calls of compiled graphs": saved,
        "in gradients of an earlier micro-batch": earlier_gradients,
        "in other graphs' gradients and inputs, eager code and workspaces": rest,
    }
    ordered = sorted(parts.items(), key=lambda part: -part[1])
    return "; ".join(f"{size(count)} {what}" for what, count in ordered if count > 0)


def out_of_reach(limit: int, peak: int, how: str, what: str) -> str:
    return (
        f"max_peak of {size(limit)} is out of reach: the lowest plan is {how} to peak at "
        f"{size(peak)}, with {what} [limit-out-of-reach]"
    )


def summary(limit: int, measured: int, seconds: float, offloaded: int, outcome: Any) -> str:
    line = (
        f"graphopt: max_peak {size(limit)}: the step peaks at {size(measured)}, and recomputes for "
        f"about {duration(seconds)}"
    )
    line += f"; it offloads {size(offloaded)} to host memory" if offloaded else ""
    if outcome.changed:
        line += f"; compiling again for {size(outcome.peak)}"
        line += f", with {size(outcome.offloaded)} offloaded" if outcome.offloaded else ""
    return line

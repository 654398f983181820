"""Makes a program smaller and plainer for as long as it shows the same fault."""

import contextlib
import dataclasses
import re
import signal
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch.fx import Node

from graphopt.triage.compare import Fault
from graphopt.triage.inputs import Recorded
from graphopt.triage.program import Program, Settings, op_name

T = TypeVar("T")
# Makes a candidate, and keeps it if it shows the fault.
Attempt = Callable[[Callable[[], Any]], bool]

_FEW = 8  # whole numbers, which read better spelt out than drawn
_MOST_BYPASSED = 40
_WRITES = re.compile(r"_$|_\.|^(setitem|i(add|sub|mul|\w+div|mod|pow|and|x?or|\wshift|matmul))$")


class _Endless(BaseException):
    """An edit has taken away what ends a loop."""


@contextlib.contextmanager
def limited(seconds: float) -> Iterator[None]:
    """Raises TimeoutError after that much CPU time, unless it is 0."""

    def stop(*_: Any) -> None:
        raise _Endless

    signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds, 1)
    try:
        yield
    except _Endless:
        raise TimeoutError("it does not end") from None
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def bisect_away(items: Callable[[], Sequence[T]], keep: Callable[[list[T]], bool]) -> None:
    """Delta debugging: drops halves, then quarters and so on, from the end, until none can go."""
    run = (len(items()) + 1) // 2
    while run and items():
        progress, end = False, len(items())
        while end > 0:
            current = list(items())
            start = max(0, min(end, len(current)) - run)
            if keep(current[:start] + current[end:]):
                progress = True
                if len(items()) <= run > 1:  # halves again, which are the cheapest to compile
                    break
            end = start
        if run == 1 and not progress:
            return
        run = max(1, min((run + 1) // 2, (len(items()) + 1) // 2))


def _may_write(node: Node) -> bool:
    """Or switch a mode. A wrong answer only costs a trial."""
    op = isinstance(node.target, torch._ops.OperatorBase | torch._ops.OpOverloadPacket)
    return bool(
        _WRITES.search(op_name(node))
        or node.meta.get("example_value") is None
        or {"out", "inplace"} & node.kwargs.keys()
        or (op and not str(node.target).startswith("aten."))
    )


def _needed(program: Program, outputs: list[Any]) -> list[Node]:
    """The steps that these outputs come from, and those that may be there to write."""
    needed = set(outputs)
    for node in reversed(program.steps()):
        if node in needed or _may_write(node):
            needed.update([node, *node.all_input_nodes])
    return [node for node in program.steps() if node in needed]


def _seeded(program: Program, chosen: Collection[int]) -> Program:
    """With random numbers, which a reproducer need not spell out, in the chosen inputs too."""
    items = {i: item for i, item in enumerate(program.inputs) if isinstance(item, Recorded)}
    drawn = {id(item.memory): item.memory for i, item in items.items() if item.code or i in chosen}
    inputs = list(program.inputs)
    with torch.random.fork_rng(devices=()):
        torch.manual_seed(0)
        made = {
            key: _random_like(drawn[key])
            for key in dict.fromkeys(id(item.memory) for item in items.values())
            if key in drawn
        }
    for i, item in items.items():
        if found := made.get(id(item.memory)):
            inputs[i] = dataclasses.replace(item, code=found[0], memory=found[1])
    return dataclasses.replace(program, inputs=inputs)


def _random_like(memory: torch.Tensor) -> tuple[str, torch.Tensor] | None:
    count = (memory.numel(),)
    if memory.is_floating_point() and memory.itemsize > 1:
        draw = torch.rand if bool((memory >= 0).all()) else torch.randn
        return f"torch.{draw.__name__}({{}})", draw(count, dtype=torch.float32).to(memory)
    if memory.numel() <= _FEW or memory.is_floating_point() or memory.is_complex():
        return None
    low, high = int(memory.min()), min(int(memory.max()) + 1, 2**63 - 1)
    return f"torch.randint({low}, {high}, {{}})", torch.randint(low, high, count).to(memory)


def _compact(program: Program) -> Program:
    """With each input contiguous, in memory of its own."""

    def own(item: Any) -> Any:
        if not isinstance(item, Recorded):
            return item
        dense = item.view(item.memory).clone(memory_format=torch.contiguous_format)
        return dataclasses.replace(item, memory=dense.view(-1), stride=dense.stride(), offset=0)

    return dataclasses.replace(program, inputs=[own(item) for item in program.inputs])


def _without_gradients(program: Program) -> Program:
    inputs = [
        dataclasses.replace(item, requires_grad=False, leaf=True)
        if isinstance(item, Recorded)
        else item
        for item in program.inputs
    ]
    modes = dataclasses.replace(program.modes, grad=True, inference=False)
    return dataclasses.replace(program, inputs=inputs, modes=modes)


def _with_leaves(program: Program) -> Program:
    inputs = [
        dataclasses.replace(item, leaf=True) if isinstance(item, Recorded) else item
        for item in program.inputs
    ]
    return dataclasses.replace(program, inputs=inputs)


def shrink_program(
    best: Callable[[], Program], attempt: Attempt, fault: Callable[[], Fault]
) -> None:
    tried: set[tuple[str, ...]] = set()

    def keep(steps: list[Node], outputs: list[Any] | None = None) -> bool:
        key = tuple(map(str, [*steps, "gives", *(["all"] if outputs is None else outputs)]))
        if not steps or key in tried or (steps, outputs) == (best().steps(), best().outputs()):
            return False
        tried.add(key)
        return attempt(lambda: best().part(steps, outputs))

    def keep_outputs(outputs: list[Any]) -> bool:
        return keep(_needed(best(), outputs), outputs)

    def bypassed(position: int) -> Program:
        with limited(5):  # the step may be what ends a while_loop
            return best().bypassed(position)

    def tensors() -> list[Recorded]:
        return [item for item in best().inputs if isinstance(item, Recorded)]

    outputs, places = best().outputs(), fault().places
    if fault().kind in ("values", "aliasing"):
        outputs = [node for i, node in enumerate(outputs) if ("output", i) in places]
    keep_outputs(outputs)
    modes = best().modes
    if fault().kind != "gradients" and (any(t.requires_grad for t in tensors()) or not modes.grad):
        attempt(lambda: _without_gradients(best()))  # which spares compiling a backward
    size = None
    while size != (size := len(best().steps())):
        if len(best().outputs()) > 1:
            bisect_away(lambda: best().outputs(), keep_outputs)
        bisect_away(lambda: best().steps(), keep)
    # What recorded values cannot stand for: a link in a chain of views, or a step of a subgraph.
    position = min(len(best().all_steps()), _MOST_BYPASSED)
    while (position := min(position, len(best().all_steps())) - 1) >= 0:
        if len(best().all_steps()) > 1:
            attempt(lambda: bypassed(position))
    settings = best().settings
    if settings.options or settings.configs:
        plain = Settings(settings.backend, dynamic=settings.dynamic)
        attempt(lambda: dataclasses.replace(best(), settings=plain))
    if best().modes.autocast:
        modes = dataclasses.replace(best().modes, autocast=())
        attempt(lambda: dataclasses.replace(best(), modes=modes))
    if any(not item.leaf for item in tensors()):
        attempt(lambda: _with_leaves(best()))
    shared = len({id(item.memory) for item in tensors()}) < len(tensors())
    if shared or not all(item.is_whole() for item in tensors()):
        attempt(lambda: _compact(best()))
    sizes = {i: t.memory.numel() for i, t in enumerate(best().inputs) if isinstance(t, Recorded)}
    if any(sizes.values()) and not attempt(lambda: _seeded(best(), sizes)) and 1 < len(sizes) < 16:
        for i in (i for i, size in sizes.items() if size > _FEW):
            attempt(lambda i=i: _seeded(best(), [i]))  # type: ignore[misc]

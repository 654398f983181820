"""Makes a program smaller and plainer for as long as it shows the same fault."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch.fx import Node

from graphopt.triage.inputs import Recorded
from graphopt.triage.program import Program, Settings

T = TypeVar("T")
# Makes a candidate, and keeps it if it shows the fault.
Attempt = Callable[[Callable[[], Any]], bool]

MOST_LITERALS = 64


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


def _needed(program: Program, outputs: list[Any]) -> list[Node]:
    """The steps that these outputs come from, and those that may be there to write."""
    needed = set(outputs)
    for node in reversed(program.steps()):
        if node in needed or not node.users:
            needed.update([node, *node.all_input_nodes])
    return [node for node in program.steps() if node in needed]


def _seeded(program: Program) -> Program:
    """With random numbers for recorded ones, which a reproducer need not spell out."""
    made: dict[int, Any] = {}
    inputs = []
    with torch.random.fork_rng(devices=()):
        torch.manual_seed(0)
        for item in program.inputs:
            if isinstance(item, Recorded) and id(item.memory) not in made:
                made[id(item.memory)] = _random_like(item.memory)
            if isinstance(item, Recorded) and made[id(item.memory)]:
                code, memory = made[id(item.memory)]
                item = dataclasses.replace(item, memory=memory, code=code)
            inputs.append(item)
    return dataclasses.replace(program, inputs=inputs)


def _random_like(memory: torch.Tensor) -> tuple[str, torch.Tensor] | None:
    count = (memory.numel(),)
    if memory.is_floating_point() and memory.itemsize > 1:
        draw = torch.rand if bool((memory >= 0).all()) else torch.randn
        return f"torch.{draw.__name__}({{}})", draw(count, dtype=torch.float32).to(memory)
    if memory.numel() <= MOST_LITERALS or memory.is_floating_point() or memory.is_complex():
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


def shrink_program(best: Callable[[], Program], attempt: Attempt, kind: str) -> None:
    def keep_steps(steps: list[Node]) -> bool:
        return bool(steps) and attempt(lambda: best().part(steps))

    def keep_outputs(outputs: list[Any]) -> bool:
        return attempt(lambda: best().part(_needed(best(), outputs), outputs))

    def tensors() -> list[Recorded]:
        return [item for item in best().inputs if isinstance(item, Recorded)]

    if kind != "gradients" and (any(t.requires_grad for t in tensors()) or not best().modes.grad):
        attempt(lambda: _without_gradients(best()))  # which spares compiling a backward
    bisect_away(lambda: best().steps(), keep_steps)
    if len(best().outputs()) > 1:
        bisect_away(lambda: best().outputs(), keep_outputs)
    settings = best().settings
    if settings.options or settings.configs:
        plain = Settings(settings.backend, dynamic=settings.dynamic)
        attempt(lambda: dataclasses.replace(best(), settings=plain))
    shared = len({id(item.memory) for item in tensors()}) < len(tensors())
    if shared or not all(item.is_whole() for item in tensors()):
        attempt(lambda: _compact(best()))
    if any(item.memory.numel() for item in tensors()):
        attempt(lambda: _seeded(best()))

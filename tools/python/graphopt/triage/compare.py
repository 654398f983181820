"""Runs a function and its compiled form on the same arguments, and says how they differ."""

import contextlib
import re
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from graphopt.triage import rounding
from graphopt.triage.inputs import Modes, is_plain, materialize, storage_id

DISTURBED_RUNS = 6

Function = Callable[..., Any]
Place = tuple[str, int]  # "output", "input" or "gradient", and a position


@dataclass(frozen=True)
class Fault:
    kind: str  # "raises", "values", "aliasing" or "gradients"
    words: str
    places: tuple[Place, ...] = ()
    tolerance: tuple[float, float] | None = None  # relative and absolute, for inexact values

    def is_like(self, other: "Fault | None") -> bool:
        if other is None or other.kind != self.kind:
            return False
        return self.kind != "raises" or _gist(self.words) == _gist(other.words)


def _gist(message: str) -> list[str]:
    """Its first words, without the numbers and names that change as a graph shrinks."""
    return re.findall(r"\b[A-Za-z]+\b", re.sub(r"'[^']*'|\[.*?\]|\(.*?\)", "", message))[:6]


def raised(error: BaseException) -> Fault:
    while inner := getattr(error, "inner_exception", None):
        error = inner
    lines = str(error).strip().splitlines() or [""]
    words = lines[0]
    if len(lines) > 1 and "Explanation: " in lines[1]:  # Dynamo's first line only names the kind
        words = f"{words}: {lines[1].partition('Explanation: ')[2]}"
    if fake := re.search(r"fake tensors: \w+ (.*?)\(\*.*: got \w+\(.(.*).\)", words):
        words = f"{fake[2]}, from {re.sub(r' at 0x[0-9a-f]+', '', fake[1])} on fake tensors"
    if not words and error.__traceback__:  # as for a bare assert
        words = f"in {traceback.extract_tb(error.__traceback__)[-1].name}"
    return Fault("raises", f"{type(error).__name__}: {words[:300]}")


@dataclass
class Observation:
    values: dict[Place, Any] = field(default_factory=dict)
    storages: dict[Place, int] = field(default_factory=dict)
    outputs: list[Any] = field(default_factory=list)  # which keeps their storages' ids taken
    switched: bool = False  # the function left grad mode or autocast changed


def _backward(seen: Observation, results: list[Any], leaves: list[Tensor | None]) -> None:
    ends = [t for t in results if isinstance(t, Tensor) and t.requires_grad and t.grad_fn]
    wanted = {i: leaf for i, leaf in enumerate(leaves) if leaf is not None}
    found: Any = [None] * len(wanted)
    if ends and wanted:
        weights = [tangent(end) for end in ends]
        found = torch.autograd.grad(ends, list(wanted.values()), weights, allow_unused=True)
    for (i, leaf), gradient in zip(wanted.items(), found, strict=True):
        gradient = torch.zeros_like(leaf) if gradient is None else gradient
        seen.values["gradient", i] = gradient.to_dense()


def tangent(output: Tensor) -> Tensor:
    """Not constant, since a softmax or a normalization would pass no gradient for that."""
    return torch.arange(output.numel()).cos().view(output.shape).to(output)


def observe(function: Function, recorded: list[Any], modes: Modes, backward: bool) -> Observation:
    seen = Observation()
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    with torch.random.fork_rng(devices), Modes(True, False, (), modes.default_dtype).entered():
        with torch.inference_mode(modes.inference):
            arguments, leaves = materialize(recorded)
        torch.manual_seed(0)
        with modes.entered():
            seen.outputs = outputs = pytree.tree_leaves(function(*arguments))
            seen.switched = Modes.current() != modes
        for kind, values in ("output", outputs), ("input", arguments):
            for i, value in enumerate(values):
                if is_plain(value):
                    seen.values[kind, i] = value.detach().clone()
                    if value.numel():
                        seen.storages[kind, i] = storage_id(value)
                elif isinstance(value, int | float):
                    exact = isinstance(value, int)
                    seen.values[kind, i] = torch.tensor(value, dtype=None if exact else torch.float)
        if backward:
            _backward(seen, outputs + arguments, leaves)
        if devices:
            torch.cuda.synchronize()  # a kernel's bad access is raised only now
    return seen


def _name(place: Place) -> str:
    kind, i = place
    return {"output": "output {}", "input": "input {} after the call"}.get(
        kind, "the gradient of input {}"
    ).format(i)


def _aliasing(want: Observation, got: Observation) -> Fault | None:
    firsts: tuple[dict[int, Place], dict[int, Place]] = {}, {}
    for place in sorted(want.storages.keys() & got.storages.keys()):
        eager = firsts[0].setdefault(want.storages[place], place)
        compiled = firsts[1].setdefault(got.storages[place], place)
        if eager != compiled:
            shares = compiled != place and want.storages[compiled] != want.storages[place]
            other = compiled if shares else eager
            verb = "shares" if shares else "does not share"
            words = f"{_name(place)} {verb} its memory with {other[0]} {other[1]}, unlike in eager"
            return Fault("aliasing", words, (place, other))
    return None


class Oracle:
    """Eager's answer for one call. It raises if eager does."""

    def __init__(
        self,
        function: Function,
        recorded: list[Any],
        modes: Modes,
        precise: Callable[[], Observation] | None = None,
    ) -> None:
        self._recorded, self._modes = recorded, modes
        self._function, self._precise = function, precise
        self._disturbed: list[Observation] = []
        self.backward = modes.grad
        try:
            self.want = self._run(function)
        except (RuntimeError, NotImplementedError):  # the script may never run the backward
            self.backward = False
            self.want = self._run(function)

    def _run(self, function: Function, backward: bool = True) -> Observation:
        return observe(function, self._recorded, self._modes, backward and self.backward)

    def _disturbed_values(self, place: Place) -> list[Tensor]:
        for seed in range(len(self._disturbed), DISTURBED_RUNS + 1):
            try:
                with rounding.Disturbed(seed):
                    self._disturbed.append(self._run(self._function))
            except Exception:  # not every higher-order op runs under a dispatch mode
                break
        return [seen.values[place] for seen in self._disturbed]

    def _is_more_precise(self, place: Place, got: Tensor, allowed: float) -> bool:
        """Whether float64 agrees with it, as when eager overflows between two fused ops."""
        with contextlib.suppress(Exception):
            if self._precise and rounding.is_inexact(got):
                exact = self._precise().values[place].to(got.dtype)
                return bool(rounding.excess(exact, got).max() <= allowed)
        return False

    def _value_faults(self, seen: Observation, kind: str) -> Iterator[Fault]:
        for place, want in self.want.values.items():
            got = seen.values.get(place)
            if (place[0] == "gradient") != (kind == "gradients"):
                continue
            if got is None or (got.shape, got.dtype) != (want.shape, want.dtype):
                found = "missing" if got is None else f"{got.dtype} {list(got.shape)}"
                words = f"{_name(place)} is {found}, not {want.dtype} {list(want.shape)}"
                yield Fault(kind, words, (place,))
            elif not rounding.is_close(want, got):
                allowed = rounding.beyond_rounding(want, got, self._disturbed_values(place))
                if allowed is not None and not self._is_more_precise(place, got, allowed):
                    yield _wrong_values(kind, place, want, got, allowed)

    def faults(self, compiled: Function) -> Iterator[Fault]:
        """The gravest first."""
        try:
            seen = self._run(compiled)
        except Exception as error:
            yield raised(error)
            return
        yield from self._value_faults(seen, "values")
        if fault := _aliasing(self.want, seen):
            yield fault
        yield from self._value_faults(seen, "gradients")
        if (place := self._repeated(compiled, seen)) and not self._repeated(
            self._function, self.want
        ):
            yield Fault("aliasing", f"{_name(place)} is the same memory in every call", (place,))

    def _repeated(self, function: Function, first: Observation) -> Place | None:
        """An output that a second call returns again. CUDA graphs are allowed to."""
        again = set(self._run(function, False).storages.values())
        on_cpu = (place for place in first.storages if first.values[place].is_cpu)
        return next((p for p in on_cpu if p[0] == "output" and first.storages[p] in again), None)


def _wrong_values(kind: str, place: Place, want: Tensor, got: Tensor, allowed: float) -> Fault:
    off = rounding.excess(want, got).flatten()
    worst = int(off.argmax())
    a, b = (t.flatten()[worst].item() for t in (got, want))
    inexact = rounding.is_inexact(want)
    example = f"{a:.6g} where eager has {b:.6g}" if inexact else f"{a} where eager has {b}"
    words = f"{_name(place)} is wrong in {int((off > allowed).sum())} of {want.numel()} elements"
    tolerance = (rounding.relative_tolerance(want.dtype), allowed) if inexact else None
    return Fault(kind, f"{words}: {example}", (place,), tolerance)

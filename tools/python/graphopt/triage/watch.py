"""Stands in for the script's backend. It checks every call of every graph on copies of its inputs.

The script gets eager's results, so that it goes on exactly as it does without a compiler.
"""

import contextlib
import functools
import pkgutil
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._dynamo import exc
from torch._guards import TracingContext
from torch.fx import GraphModule

from graphopt import patches
from graphopt.triage import journal, ladder
from graphopt.triage.compare import Fault, raised
from graphopt.triage.inputs import Modes, Recorder
from graphopt.triage.program import Program, Settings
from graphopt.triage.reproducer import is_literal

_CONFIGS = "torch._inductor", "torch._dynamo", "torch._functorch"
# Dynamo answers these by tracing again, or by leaving the frame to eager.
_FOR_DYNAMO = exc.RestartAnalysis, exc.SkipFrame, *exc.exceptions_allowed_to_be_fallback


class Found(BaseException):
    """Ends the script at its first fault."""

    first: "Found | None" = None  # in case the script catches everything

    def __init__(
        self, fault: Fault, program: Program | None, where: str, graphs_are_eager: bool = False
    ) -> None:
        self.fault, self.program, self.where = fault, program, where
        self.graphs_are_eager = graphs_are_eager  # so that only Dynamo can be at fault
        Found.first = Found.first or self


def _configs() -> dict[str, dict[str, Any]]:
    configs = {name: pkgutil.resolve_name(f"{name}.config") for name in _CONFIGS}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # some are deprecated
        return {name: {key: getattr(c, key) for key in c._config} for name, c in configs.items()}


def plain_checkpoints() -> contextlib.AbstractContextManager[None]:
    """Dynamo leaves a checkpoint's random state to AOTAutograd, so its graph alone is no oracle."""
    traced = patches.original("checkpoint")

    def checkpoint(body: GraphModule, *args: Any, **kwargs: Any) -> Any:
        return traced(body, *args, **kwargs) if TracingContext.try_get() else body(*args)

    return patches.patched(checkpoint=checkpoint)


class Watcher:
    def __init__(self, say: Callable[[str], None]) -> None:
        self.graphs = self.calls = 0
        self.unchecked: set[str] = set()
        self._say = say
        self._defaults = _configs()
        # By graph: a call to check again, and whether that is because its draws differ.
        self._again: dict[int, tuple[Program, bool, str]] = {}

    def _settings(self, wrapper: Any) -> Settings:
        changed = {
            name: {
                k: v
                for k, v in config.items()
                if k in self._defaults[name] and _differs(v, self._defaults[name][k])
            }
            for name, config in _configs().items()
        }
        inductor = wrapper.compiler_name == "inductor"
        options = changed.pop("torch._inductor") | (wrapper.config if inductor else {})
        configs = {n: {k: v for k, v in c.items() if is_literal(v)} for n, c in changed.items()}
        known = wrapper.compiler_name in torch.compiler.list_backends(exclude_tags=())
        backend = wrapper.compiler_name if known else wrapper.compiler_fn
        return Settings(backend, options, {name: c for name, c in configs.items() if c})

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        def standing_in(name: str) -> Any:
            original = patches.original(name)

            def backend(wrapper: Any, graph: GraphModule, inputs: Any, **more: Any) -> Any:
                compile_graph = functools.partial(original, wrapper, **more)
                if wrapper.compiler_name == "eager" or "eager_backend" in _origin(wrapper):
                    return compile_graph(graph, inputs)
                return self._compile(compile_graph, graph, inputs, self._settings(wrapper))

            return backend

        names = "inductor_backend", "other_backend"
        with patches.patched(**{name: standing_in(name) for name in names}):
            yield

    def _compile(
        self, compile_graph: Any, graph: GraphModule, inputs: Any, settings: Settings
    ) -> Any:
        self.graphs += 1
        number, calls = self.graphs, 0
        self._say(f"compiling graph {number} ({len(graph.graph.nodes)} nodes)")
        blank = Program(graph, [], Modes.current(), settings).copied()
        failure = None
        try:
            with ladder.comparable():
                compiled = journal.check(lambda: compile_graph(graph, inputs), again=True)
        except _FOR_DYNAMO:
            self.graphs -= 1
            raise
        except Exception as error:
            failure = raised(error)

        def run(*arguments: Any) -> Any:
            nonlocal calls
            calls += 1
            where = f"call {calls} of graph {number}"
            try:
                recorder = Recorder()
                recorded = [recorder.record(argument) for argument in arguments]
                program = Program(blank.module, recorded, Modes.current(), settings)
                vars(program)["eager"] = blank.eager  # built once for all calls
                if failure:
                    raise Found(failure, program, where)
                self._check(number, program, compiled, where)
            except Exception as reason:
                if failure:
                    raise Found(failure, None, where) from None
                self.unchecked.add(f"graph {number} was not checked: {raised(reason).words}")
            return blank.eager(*arguments)

        return run

    def _check(self, number: int, program: Program, compiled: Any, where: str) -> None:
        if number in self._again and self._again[number][1]:
            return
        with ladder.comparable():
            oracle = program.oracle
            fault = ladder.first_fault(lambda: oracle.faults(compiled))
        self.calls += 1
        if fault and fault.kind == "values" and _draws_may_differ(program):
            self._again[number] = program, True, where
            self.unchecked.add(
                f"graph {number} draws other numbers than eager: one call was checked, "
                "without dropout"
            )
        elif fault:
            raise Found(fault, program, where)
        elif program.has_half_precision():
            self._again.setdefault(number, (program, False, where))

    def check_again(self) -> None:
        """Random draws, or the rounding of half precision, may have hidden a fault.

        This waits for the script's end, since compiling anew resets Dynamo.
        """
        for program, without_draws, where in self._again.values():
            try:
                program = program.specialized().without_dropout()
                draws = set(program.drawing_steps())
                program = program.part([node for node in program.steps() if node not in draws])
            except Exception:
                continue
            variants = [(program, "without dropout")] * without_draws
            if program.has_half_precision():
                variants.append((program.widened(torch.float32), "in float32"))
            for variant, how in variants:
                if variant.is_runnable():
                    self._say(f"checking {where} again {how}")
                    fault = ladder.check(variant, ladder.RUNGS[-1], None)
                    if fault and fault.kind != "raises":
                        raise Found(fault, variant, f"{where}, {how}")


def _differs(value: Any, default: Any) -> bool:
    return value is not default and (
        not is_literal(value) or not is_literal(default) or value != default
    )


def _origin(wrapper: Any) -> str:
    function = getattr(wrapper, "compiler_fn", None)
    return f"{getattr(function, '__module__', '')} {getattr(function, '__qualname__', '')}"


def _draws_may_differ(program: Program) -> bool:
    """Numbers are dealt out in the order of memory, and a compiler is free to choose the layout."""
    return any(node.all_input_nodes for node in program.drawing_steps())

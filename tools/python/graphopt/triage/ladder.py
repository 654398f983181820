"""The compiler's stages as backends, each doing more than the last, and the search for a pass."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import torch
from torch._functorch import config as functorch_config
from torch._functorch.aot_autograd import make_boxed_func
from torch._inductor import compile_fx
from torch._inductor import config as inductor_config

from graphopt import patches
from graphopt.triage import journal
from graphopt.triage.compare import Fault, raised


class Rung(NamedTuple):
    stage: str
    backend: str  # the first of PyTorch's that does as much
    op_by_op: bool = False  # Inductor's graph runs op by op, in place of its generated code
    passes: bool = True  # Inductor's passes run


RUNGS = [
    Rung("dynamo", "eager"),
    Rung("aot", "aot_eager_default_partitioner"),
    Rung("partition", "aot_eager"),  # which has the min-cut partitioner
    Rung("partition", "aot_eager_decomp_partition"),
    Rung("partition", "inductor", op_by_op=True, passes=False),  # which also keeps writes to inputs
    Rung("post-grad", "inductor", op_by_op=True),
    Rung("codegen", "inductor"),
]
# By stage: the subsystems of PyTorch's CompilerBisector that can be switched off step by step.
_SUBSYSTEMS = {
    "partition": ("decomposition",),
    "post-grad": ("pre_grad_passes", "joint_graph_passes", "post_grad_passes"),
    "codegen": ("lowerings",),
}


class Case(Protocol):
    """Something that shows a fault: a graph with its inputs, or a script."""

    def faults(self, backend: str) -> Iterator[Fault]: ...


def first_fault(faults: Callable[[], Iterator[Fault]], like: Fault | None = None) -> Fault | None:
    def find() -> Fault | None:
        return next((fault for fault in faults() if like is None or like.is_like(fault)), None)

    try:
        return journal.check(find)
    except journal.Crash as crash:
        fault = raised(crash)
        return fault if like is None or like.is_like(fault) else None


@contextlib.contextmanager
def comparable() -> Iterator[None]:
    """Inductor draws as eager does, and no cache answers for the compiler."""
    with (
        inductor_config.patch(
            fallback_random=True, fx_graph_cache=False, fx_graph_remote_cache=False
        ),
        functorch_config.patch(enable_autograd_cache=False, enable_remote_autograd_cache=False),
    ):
        yield


class _Optimized(Exception):
    """Ends a compilation once the post-grad passes have run."""


@contextlib.contextmanager
def _op_by_op_after_post_grad() -> Iterator[None]:
    passes, generate = patches.original("post_grad"), patches.original("compile_inner")

    def compile_inner(graph: Any, inputs: Any, **options: Any) -> Any:
        def stop_after_passes(inner: Any, *args: Any, **kwargs: Any) -> None:
            passes(inner, *args, **kwargs)
            if inner is graph:
                done.append(True)
                raise _Optimized

        done: list[bool] = []
        try:
            with patches.patched(post_grad=stop_after_passes):
                return generate(graph, inputs, **options)
        except Exception:
            if not done:
                raise
        graph.recompile()
        return make_boxed_func(graph.forward)

    def compile_graph(graph: Any, inputs: Any, **options: Any) -> Any:
        return whole(graph, inputs, **{**options, "inner_compile": compile_inner})

    whole = compile_fx.compile_fx
    with patches.patched(compile_fx=compile_graph):
        yield


def check(case: Case, rung: Rung, like: Fault | None) -> Fault | None:
    """What goes wrong when the compiler does that much, if it is like the given fault."""
    torch.compiler.reset()
    with comparable(), contextlib.ExitStack() as stack:
        if rung.op_by_op:
            stack.enter_context(_op_by_op_after_post_grad())
        if not rung.passes:
            others = getattr(*patches.locate("bisector"))

            def is_disabled(backend: str, subsystem: str, describe: Any = None) -> bool:
                return subsystem in _SUBSYSTEMS["post-grad"] or others(backend, subsystem, describe)

            stack.enter_context(patches.patched(bisector=is_disabled))
        return first_fault(lambda: case.faults(rung.backend), like)


def find_rung(case: Case, like: Fault, rungs: list[Rung]) -> tuple[Rung, Fault] | None:
    for rung in rungs:
        if fault := check(case, rung, like):
            return rung, fault
    return None


def find_step(case: Case, rung: Rung, like: Fault) -> str | None:
    """The pass, decomposition or lowering with which the fault appears, if it does with one."""
    stage = rung.stage

    def run(count: float) -> tuple[bool, list[str]]:
        def is_disabled(_backend: str, subsystem: str, describe: Any = None) -> bool:
            if subsystem not in _SUBSYSTEMS[stage]:
                return False
            steps.append(_describe_step(subsystem, describe() if describe else ""))
            return len(steps) > count

        steps: list[str] = []
        with patches.patched(bisector=is_disabled):
            return check(case, rung, like) is not None, steps

    def with_first(count: float) -> tuple[bool, list[str]]:
        """Whether it fails if only that many steps are taken, and all that were proposed."""
        return journal.check(lambda: run(count))

    with contextlib.suppress(journal.Crash):
        if stage not in _SUBSYSTEMS or with_first(0)[0]:
            return None
        fails, steps = with_first(float("inf"))
        good, bad, culprit = 0, len(steps) * fails, steps[-1] if steps and fails else None
        while bad - good > 1:
            fails, steps = with_first(middle := (good + bad) // 2)
            if fails:
                bad, culprit = middle, steps[min(middle, len(steps)) - 1]
            else:
                good = middle
        return culprit
    return None


def _describe_step(subsystem: str, name: str) -> str:
    if subsystem == "lowerings":
        return f"the lowering of {torch._inductor.virtualized.V.current_node.target}"
    if subsystem == "decomposition":
        op = name.removeprefix("<OpOverload(op='").removesuffix("')>").replace("', overload='", ".")
        return f"the decomposition of {op}"
    return f"the {subsystem.removesuffix('_passes').replace('_', '-')} pass {name}"

"""Stands around each compile, each call of a compiled graph and each backward."""

import collections
import contextlib
import functools
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch._dynamo.eval_frame import skip_code
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._inductor import config as inductor_config
from torch.fx import GraphModule

from graphopt import files, patches, pinned
from graphopt.library import OptionValue
from graphopt.torch.limit import accumulate, allocator, compiles, graphs, host, words
from graphopt.torch.limit.gradients import Batch, Parameters
from graphopt.torch.limit.graphs import Call, Graph
from graphopt.torch.limit.plans import NEGLIGIBLE, Job, Request, parse_size
from graphopt.torch.limit.sizes import Symbols, guard_on, volume
from graphopt.torch.limit.steps import AIM, Kind, Steps
from graphopt.torch.limit.timeline import OpenCalls, Timeline, still_waiting

if TYPE_CHECKING:
    from graphopt.torch.session import Session

WASTE = 0.15  # the share of free memory that "auto" leaves to the allocator's fragments
WORKSPACES = 80 << 20  # the most that libraries allocate in the first step, and then keep
BATCH = 0.05  # of the limit, at most: larger inputs are taken for frozen weights


class Limit:
    def __init__(self, session: "Session", size: OptionValue, reserved: OptionValue) -> None:
        self._session = session
        self._is_auto, self._reserved = size == "auto", parse_size(reserved)
        self.bytes = 0 if self._is_auto else parse_size(size) - self._reserved
        self._compiles = compiles.count  # when the last step ended
        self._device = torch.device("cpu")
        self._graphs: dict[tuple[str, bool], Graph] = collections.defaultdict(Graph)
        self._steps, self._parameters = Steps(), Parameters()
        self._first_base = 0  # the bytes in use before the first compile
        self._richest = 0  # the last step's predicted peak, had it recomputed nothing
        self._told = 0  # the highest peak that was printed since the last compile
        self._accumulates = self._has_warned = self._retains = False
        self._waiting: OpenCalls = []  # for their backward, when the last step ended
        # Of the step that is running:
        self._timeline: Timeline | None = None
        self._calls: dict[Graph, Call] = {}
        self._batch, self._earlier_gradients = Batch(), 0

    def compile(
        self, module: GraphModule, inputs: Sequence[Any], build: Callable[[Job | None], Any]
    ) -> Any:
        compiles.count += 1
        self._told = 0
        if not isinstance(module, GraphModule):  # compiled autograd's, in a wrapper
            return self._followed(build(None))
        self._parameters.add(inputs)
        if not self._richest:  # no step has ended yet
            self._look_at_device(inputs)
        graphs.inline_regions(module)
        name, symbols, accumulates = (
            graphs.identify(module),
            Symbols(module, inputs),
            self.accumulates(),
        )
        graph = self._graphs[name, accumulates]
        if graph.meet(symbols):
            self._steps.forget(graph)
        # What is free differs from run to run, and must not keep the caches from hitting.
        limit = 1 << self.bytes.bit_length() - 1 if self._is_auto else self.bytes
        is_inner = graphs.takes_activations(inputs)
        limit = 0 if graph.plan else limit
        job = Job(Request(graph.plan, graph.sizes, limit, accumulates, is_inner, self._retains))
        # PyTorch goes by a graph's first backward, which after a new plan may be any of a step's.
        with patches.patched(**({"donations": lambda *_: []} if self._retains else {})):
            compiled = build(job)
        note = graphs.note_path(self._session.uuid(), name, job.request)
        if job.joint:
            with contextlib.suppress(OSError):
                files.write_whole(note, job.joint.text())
        if not (joint := job.joint or graphs.read_note(note)):
            return self._followed(compiled)
        graph.joint, graph.request = joint, job.request
        if torch._guards.CompileContext.try_get():
            graph.frames.add(InstructionTranslator.current_tx().f_code)
            symbols.guard(graph.sizes, graph.growth)
            guard_on(lambda: self.accumulates() == accumulates, "graphopt: gradients accumulate")
        lean = None if graph.plan else joint.leanest(graph.sizes, job.request)
        if lean and lean.peak > 1.06 * self.bytes:
            self._miss(lean.peak, "predicted", words.inside(joint.held))
        is_measurable = not (joint.is_estimate or inductor_config.triton.cudagraphs)

        @functools.wraps(compiled)
        def counted(*args: Any) -> Any:
            if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE):  # DDP's dry run
                return compiled(*args)
            call = Call(graph, job.request, symbols.of_call(args), is_measurable)
            return self._enter(call, args).forward(call, compiled, args)

        return counted

    def _look_at_device(self, inputs: Sequence[Any]) -> None:
        devices = [value.device for value in inputs if isinstance(value, torch.Tensor)]
        device = next((d for d in devices if d.type not in ("cpu", "meta")), self._device)
        if device != self._device or not self._graphs:
            self._device, self._first_base = device, allocator.Meter(device).now
        if self._is_auto:
            self._take_free_memory(0, 0)

    def _take_free_memory(self, in_step: int, since_first: int) -> None:
        """Adam's state is twice the parameters, and is not there before the first update."""
        state = max(0, 2 * self._parameters.bytes() - since_first)
        free = allocator.free_bytes(self._device) + in_step - state - self._reserved
        self.bytes = max(1, int(free * (1 - WASTE)))

    def _followed(self, compiled: Any) -> Any:
        """For a graph with no plans, such as compiled autograd's."""

        @functools.wraps(compiled)
        def followed(*args: Any) -> Any:
            with self._timeline.following() if self._timeline else contextlib.nullcontext():
                return compiled(*args)

        return followed

    def accumulates(self) -> bool:
        """Whether gradients are added to `.grad` as they are made. Decided between steps."""
        if not self._accumulates and (not self._timeline or self._timeline.abandoned):
            held = self._parameters.gradient_bytes(plain_only=True)
            self._accumulates = (
                held > self.bytes * NEGLIGIBLE
                and (self._richest or self.bytes) + held > self.bytes * AIM
                and not (
                    torch._dynamo.config.compiled_autograd or inductor_config.triton.cudagraphs
                )
            )
        return self._accumulates

    def _enter(self, call: Call, args: Sequence[Any]) -> Timeline:
        graph = call.graph
        if not graph.plan:
            self._parameters.add(args)
            if volume(call.sizes) > 1.02 * volume(graph.sizes):
                graph.sizes = call.sizes
                self._steps.forget(graph)
        if not self._timeline or self._timeline.abandoned:
            self._timeline = self._begin_step(call)
        if self._timeline.meter:
            self._batch.add(args)
        if graph.plan and not self._timeline.depth and self._timeline.holding(graph) >= graph.room:
            graph.adopt(None, graphs.LEAN_GROWTH)  # for the calls after this one
        self._note(call)
        return self._timeline

    def _begin_step(self, first: Call) -> Timeline:
        earlier = still_waiting(self._waiting)
        measures = (
            self._steps.wants_measuring(first)
            and compiles.count == self._compiles
            and all(each.call.is_current(self._accumulates) for each in earlier)
        )
        self._calls, self._earlier_gradients = {}, self._parameters.gradient_bytes()
        self._batch = Batch()
        for each in earlier:
            self._note(each.call)
        return Timeline(allocator.Meter(self._device) if measures else None, earlier)

    def _note(self, call: Call) -> None:
        largest = self._calls.setdefault(call.graph, call)
        if volume(call.sizes) > volume(largest.sizes):
            self._calls[call.graph] = call

    @contextlib.contextmanager
    def watching_backwards(self) -> Iterator[None]:
        engine = patches.original("backward")
        begin, end = map(torch.compiler.disable, (self._begin_backward, self._end_backward))

        def backward(*args: Any, **kwargs: Any) -> Any:
            roots, _, retains, _, inputs = args[:5]
            adds = kwargs.get("accumulate_grad", False) and not inputs
            timeline, handles = begin(roots, adds, retains)
            is_done = False
            try:
                gradients = engine(*args, **kwargs)
                is_done = True
                return gradients
            finally:
                end(timeline, handles, is_done, retains)

        skip_code(backward.__code__)
        with patches.patched(backward=backward):
            yield

    def _begin_backward(
        self, roots: Any, adds: bool, retains: bool
    ) -> tuple[Timeline | None, list[Any]]:
        accumulate.adds_to_grad.append(adds)
        # A compile runs backwards of its own, on fake tensors.
        if self._session.job or torch._guards.TracingContext.try_get():
            return None, []
        self._retains |= retains and bool(self._timeline or self._waiting)
        if not self._timeline:
            if not (earlier := still_waiting(self._waiting)):
                return None, []
            self._timeline = self._begin_step(earlier[0].call)
        return self._timeline, self._timeline.begin_backward(roots, retains)

    def _end_backward(
        self, timeline: Timeline | None, handles: list[Any], is_done: bool, retains: bool
    ) -> None:
        accumulate.adds_to_grad.pop()
        if not timeline:
            return
        timeline.end_backward(handles)
        if not timeline.depth and (timeline.has_lost_a_call or not (retains and is_done)):
            self._timeline, self._waiting = None, list(map(weakref.ref, timeline.waiting()))
            if is_done:
                self._finish(timeline)

    def _finish(self, timeline: Timeline) -> None:
        kind = (frozenset(timeline.calls.items()), self._earlier_gradients > 0)
        is_clean, self._compiles = compiles.count == self._compiles, compiles.count
        if not is_clean:  # compiling and tuning allocate too, so it cannot be measured
            self._parameters.add_shards()
            self._predict(timeline)
        elif timeline.meter:
            self._judge(timeline, timeline.meter, kind)
        self._steps.passed(kind)

    def _predict(self, timeline: Timeline) -> None:
        def peak_of(plans: dict[Graph, Any]) -> int:
            saved = sum(plans[graph].saved * count for graph, count in timeline.held.items())
            return int(saved + max(plan.peak - plan.saved for plan in plans.values()))

        plans = {graph: call.plan() for graph, call in self._calls.items()}
        peak = peak_of(plans)
        self._richest = peak_of({graph: graph.plans()[0] for graph in plans})
        if not (calls := [plans[graph] for graph in timeline.calls.elements()]):
            return
        figures = [{"saved_bytes": plan.saved, "peak_bytes": plan.peak} for plan in calls]
        saved = sum(plan.saved for plan in calls)
        self._session.note_step({"saved_bytes": saved, "peak_bytes": peak, "graphs": figures})
        # Where offloading may yet help, the measured step decides.
        is_final = not any(call.request.plan or g.joint.room for g, call in self._calls.items())
        if peak > 1.1 * self.bytes and is_final:
            self._miss(
                peak, "predicted", f"{words.size(saved)} saved by {len(calls)} compiled calls"
            )

    def _judge(self, timeline: Timeline, meter: allocator.Meter, kind: Kind) -> None:
        self._parameters.add(timeline.leaves)
        earlier, gradients = self._earlier_gradients, self._parameters.gradient_bytes()
        before, after = timeline.bases(meter, earlier, gradients)
        base = min(before, after)
        since_first = max(0, base - self._first_base)
        if self._device.type != "cpu":
            base -= min(since_first, WORKSPACES)
            base -= min(self._batch.bytes(self._device), int(BATCH * self.bytes))
        if self._is_auto:
            self._take_free_memory(meter.now - base, since_first)
        moments = [
            moment._replace(bytes=moment.bytes - base - earlier) for moment in timeline.moments
        ]
        worst = max(moments, key=lambda moment: moment.bytes)
        measured = worst.bytes + earlier
        is_profiled = self._device.type == "cpu" and torch.autograd._profiler_enabled()
        if is_profiled and measured - (after - base) <= self.bytes < measured:
            return  # the profiler's records take the same memory, and may be all that is over
        extra = gradients if self._accumulates else earlier
        if not self._steps.record(kind, moments, self._calls, extra, measured <= self.bytes):
            return
        ran = {graph: call.plan() for graph, call in self._calls.items()}
        seconds = sum(ran[graph].seconds * (count or 1) for graph, count in timeline.calls.items())
        outcome = self._steps.plan(kind, measured, self.bytes)
        figures = {
            "max_peak": self.bytes,
            "measured_peak_bytes": measured,
            "recomputed_seconds": seconds,
            "offloaded_bytes": (offloaded := host.held(ran, moments)),
        }
        self._session.note_step((self._session.step or {}) | figures)
        if outcome and (outcome.changed or measured > self._told):
            self._told = measured
            print(words.summary(self.bytes, measured, seconds, offloaded, outcome), file=sys.stderr)
        if outcome and outcome.offloaded < offloaded / 2:
            pinned.pool.trim()
        if outcome and min(measured, outcome.peak) > self.bytes:
            self._miss(
                measured, "measured", words.holders(worst._replace(bytes=measured), ran, earlier)
            )

    def _miss(self, peak: int, how: str, holders: str) -> None:
        if self._session.strict or not self._has_warned:
            self._has_warned = True
            self._session.miss(words.out_of_reach(self.bytes, peak, how, holders))

"""Installs a session in torch.compile.

Inductor's settings take the partitioner and the graph passes.
`graphopt.patches` lists what has no setting.
"""

import contextlib
import functools
import hashlib
from collections.abc import Callable, Iterator
from typing import Any

from torch._dynamo.convert_frame import compile_lock
from torch._functorch import config as functorch_config
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._inductor import compile_fx, config, custom_graph_pass
from torch._inductor.custom_graph_pass import CustomGraphPass, CustomPartitionerFn
from torch._inductor.fx_passes import reinplace
from torch._inductor.utils import get_donated_idxs
from torch.fx import Graph, GraphModule

from graphopt import patches
from graphopt.fx import recording_writes
from graphopt.fx.encode import DONATED
from graphopt.kernels.overlap import merging_overlaps
from graphopt.kernels.writes import declaring_writes
from graphopt.offload import has_copies
from graphopt.torch import aliasing, embedding, offsets, padding, passes, rowwise, slices, windows
from graphopt.torch.limit import compiles
from graphopt.torch.limit.plans import Job
from graphopt.torch.lowering import lowering_writes
from graphopt.torch.order import keeping_order
from graphopt.torch.session import Session, warn
from graphopt.torch.steps import StepCounter

# A pass of this class is told `is_inference`. PyTorch 2.11 has none, and tells no pass.
_INFERENCE_AWARE: Any = getattr(custom_graph_pass, "CustomInferenceAwareGraphPass", CustomGraphPass)


class _Hook:
    """`theirs` is what the setting held before."""

    def __init__(self, session: Session, theirs: Any) -> None:
        self.session = session
        self.theirs: Any = theirs.theirs if isinstance(theirs, _Hook) else theirs

    def __deepcopy__(self, _: object) -> "_Hook":
        return self

    def _their_hooks(self) -> list[Any]:
        hooks = self.theirs if isinstance(self.theirs, list | tuple) else [self.theirs]
        return [hook for hook in hooks if hook is not None]

    def uuid(self) -> str | None:
        """None, which turns PyTorch's caches off, if a hook of the user's has none."""
        theirs = [hook.uuid() if hasattr(hook, "uuid") else None for hook in self._their_hooks()]
        if None in theirs:
            return None
        parts = (self.session.uuid(), theirs, get_donated_idxs() or [])
        return hashlib.sha256(repr(parts).encode()).hexdigest()


class Partitioner(_Hook, CustomPartitionerFn):
    def __call__(self, joint: GraphModule, inputs: Any, **kwargs: Any) -> Any:
        theirs = self.theirs or min_cut_rematerialization_partition
        return passes.partition(
            self.session,
            joint,
            kwargs["num_fwd_outputs"],
            kwargs.get("static_lifetime_input_indices") or [],
            lambda: theirs(joint, inputs, **kwargs),
            is_body=not inputs,
        )


class _GraphPass(_Hook, CustomGraphPass):
    """Runs the user's passes, then ours."""

    def __call__(self, graph: Graph, **mode: bool) -> None:
        for hook in self._their_hooks():
            hook(graph, **(mode if isinstance(hook, _INFERENCE_AWARE) else {}))
        self.run(graph)

    def run(self, graph: Graph) -> None:
        raise NotImplementedError


class _BeforeJointPasses(_GraphPass):
    def run(self, graph: Graph) -> None:
        offsets.remember_offsets(graph)
        passes.prepare(self.session, graph)
        aliasing.remember(graph)


class _AfterJointPasses(_GraphPass):
    def run(self, graph: Graph) -> None:
        aliasing.restore(graph)
        if self.session.limit or self.session.options.get("chunk-rows"):
            widths = rowwise.wide_sizes(graph)
            rowwise.respell(graph, widths)
            slices.lift_slices(graph, widths)
            padding.share_padding(graph)


class _BeforePostGradPasses(_GraphPass, _INFERENCE_AWARE):
    def run(self, graph: Graph) -> None:
        offsets.restore_offsets(graph)
        passes.remove_clones(self.session, graph)


_HOOKS: dict[str, type[_Hook]] = {
    "custom_partitioner_fn": Partitioner,
    "joint_custom_pre_pass": _BeforeJointPasses,
    "joint_custom_post_pass": _AfterJointPasses,
    "post_grad_custom_pre_pass": _BeforePostGradPasses,
}
# The second drops the clone of an input's dtype view, so that a custom op writes the input.
_DISABLED = ("REMOVE_NOOP_OPS", "FIX_AUTO_FUNCTIONALIZED_DTYPE_VIEWS")


def _settings(session: Session) -> contextlib.AbstractContextManager[None]:
    settings: dict[str, Any] = {
        name: hook(session, getattr(config, name)) for name, hook in _HOOKS.items()
    }
    missing = [name for name in _DISABLED if name not in config.disabled_passes.upper()]
    settings["disabled_passes"] = ",".join([config.disabled_passes, *missing]).strip(",")
    if session.limit:
        # Inductor holds on to a dead buffer for later reuse whenever its own estimate of the peak
        # allows, and that estimate can be too high.
        settings["allow_buffer_reuse"] = False
        # Compiled autograd passes a planned backward off as a graph for inference.
        settings["reorder_for_locality"] = False
    return config.patch(settings)


@contextlib.contextmanager
def _compiling(session: Session, job: Job | None) -> Iterator[None]:
    """Settings belong to a thread, and a backward may be compiled on another, or after the session
    has ended. So each compile applies them again."""

    def ours(updater: Any, graph: Graph, **kwargs: Any) -> None:
        theirs = functools.partial(reinplace.reinplace_inplaceable_ops, updater, graph, **kwargs)
        passes.reinplace(session, graph, theirs)
        # This pass cannot see that a copy takes time, and would wait for each right away.
        if has_copies(graph):
            late.enter_context(config.patch(reorder_for_peak_memory=False))

    with (
        compile_lock,
        contextlib.ExitStack() as late,
        _settings(session),
        patches.patched(reinplace=ours),
        offsets.tracing_true_offsets(),
        lowering_writes(),
        declaring_writes(),
        merging_overlaps(),
        keeping_order(lambda: job.spare() if job else 0)
        if session.limit
        else contextlib.nullcontext(),
    ):
        outer, session.job = session.job, job
        try:
            yield
        finally:
            session.job = outer


def _noting_joints(partition: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(partition)
    def noting(joint: GraphModule, inputs: Any, **kwargs: Any) -> Any:
        joint.meta[passes.JOINT] = {"num_fwd_outputs": kwargs["num_fwd_outputs"]}
        return partition(joint, inputs, **kwargs)

    return noting


def _noting_donations(session: Session, job: Job | None, compiler: Any) -> Callable[..., Any]:
    def noting(backward: GraphModule, inputs: Any) -> Any:
        # PyTorch withdraws them for retain_graph=True, or refuses the second run.
        donated = set(get_donated_idxs() or ())
        for position, node in enumerate(backward.graph.find_nodes(op="placeholder")):
            node.meta[DONATED] = position in donated
        compiles.count += 1
        with _compiling(session, job):
            return compiler(backward, inputs)

    return noting


@contextlib.contextmanager
def installed(session: Session) -> Iterator[None]:
    original = patches.original("aot_module")
    counter = StepCounter(session)

    def aot_module(module: GraphModule, inputs: Any, **kwargs: Any) -> Any:
        if kwargs.get("partition_fn") is not compile_fx.partition_fn:  # another backend
            return original(module, inputs, **kwargs)
        if window := windows.lost_window(module):
            warn(
                f"a graph runs uncompiled: {window.name} reaches outside an input that is written, "
                "which PyTorch traces wrongly. Pass a tensor that covers the window as the input."
            )
            return module.forward
        if session.limit:
            kwargs["decompositions"] = embedding.with_lean_embedding(kwargs["decompositions"])

        def build(job: Job | None, compiler: Any = original) -> Any:
            kwargs["partition_fn"] = _noting_joints(kwargs["partition_fn"])
            kwargs["bw_compiler"] = _noting_donations(session, job, kwargs["bw_compiler"])
            # A hit in AOTAutograd's cache would leave nothing to report.
            uncached = {"enable_autograd_cache": False} if session.report_dir else {}
            with _compiling(session, job), recording_writes(), functorch_config.patch(uncached):
                return compiler(module, inputs, **kwargs)

        if session.limit:
            return session.limit.compile(module, inputs, build)
        return build(None, functools.partial(counter.compile, original))

    with (
        _settings(session),
        patches.patched(aot_module=aot_module),
        session.limit.watching_backwards() if session.limit else contextlib.nullcontext(),
    ):
        yield

"""What stands in for each of PyTorch's passes, and which of graphopt's it runs."""

import functools
from collections.abc import Callable

import torch
from torch._inductor import config as inductor_config
from torch._inductor.fx_passes import post_grad
from torch._inductor.fx_passes import reinplace as inductor_reinplace
from torch.fx import Graph, GraphModule, Node

from graphopt.fx import Encoded
from graphopt.fx.decode import replace_in_place
from graphopt.fx.halves import decode_halves
from graphopt.fx.lowered import mark_clones
from graphopt.library import OptionValue
from graphopt.torch.chunks import lower_loops
from graphopt.torch.limit.accumulate import deliver_early
from graphopt.torch.limit.plans import Joint
from graphopt.torch.partitioner import activation_inputs, host_room, partition_options
from graphopt.torch.session import Session

JOINT = "graphopt_joint"  # in a joint graph's meta: the details that `encode` needs

_FOR_INDUCTOR: dict[str, OptionValue] = {
    "for-inductor": True,
    "memory-model": "inductor",
    "subgraphs": False,  # PyTorch hands each one over by itself
}
# Those of the ops in Inductor's tables that `reinplace` writes in place too.
_REINPLACED = {
    *("cond", "while_loop", "invoke_subgraph", "triton_kernel_wrapper_functional"),
    *("aten.index_put", "aten._unsafe_index_put", "aten._scaled_addmm", "aten._foreach_copy"),
    *(f"aten._philox_{name}" for name in ("uniform", "uniform.Tensor", "normal", "randint")),
    *(f"aten._foreach_{name}.List" for name in ("add", "mul", "div")),
    *(f"aten._foreach_{name}.Scalar" for name in ("add", "mul", "div", "addcmul", "addcdiv")),
    *("_c10d_functional.all_reduce", "_c10d_functional.all_reduce_coalesced"),
}
_REINPLACER_SETTINGS = ("reinplace_whenever_possible", "reinplace_scatter_chain_threshold")


def _rewrite(
    session: Session,
    stage: str,
    graph: Graph,
    passes: str,
    fallback: Callable[[], object],
    **options: OptionValue,
) -> None:
    module = graph.owning_module
    apply = functools.partial(replace_in_place, module)
    defaults = _FOR_INDUCTOR | {key.replace("_", "-"): value for key, value in options.items()}
    details = module.meta.get(JOINT, {})
    session.run(
        stage, module, passes, apply, fallback, lambda _: defaults | session.options, **details
    )


def prepare(session: Session, graph: Graph) -> None:
    """Runs on a joint or inference graph as traced, before Inductor's patterns."""
    repair = "repair-invalid," if JOINT in graph.owning_module.meta else ""
    passes = f"narrow-writes,{repair}remove-clones"
    _rewrite(session, "prepare", graph, passes, lambda: post_grad.remove_noop_ops(graph))


def remove_clones(session: Session, graph: Graph) -> None:
    """Runs on each half or inference graph, before Inductor's patterns."""
    fallback = post_grad.remove_noop_ops
    _rewrite(session, "remove-clones", graph, "remove-clones", lambda: fallback(graph))


def _only_pytorch_reinplaces(node: Node) -> bool:
    """Whether Inductor's reinplacer has a rewrite for the node, and graphopt has none."""
    op, wrappers = node.target, torch.ops.higher_order
    if op in (wrappers.auto_functionalized_v2, wrappers.with_effects):
        op = node.args[1 if op is wrappers.with_effects else 0]
    if isinstance(op, torch._ops.HigherOrderOperator):
        writes = node.target is wrappers.auto_functionalized_v2 or "tensors_to_clone" in node.kwargs
        return writes and op.name() not in _REINPLACED
    theirs = (
        op in inductor_reinplace.inplaceable_ops or op in inductor_reinplace.inplaceable_foreach_ops
    )
    return theirs and str(op).removesuffix(".default") not in _REINPLACED


def reinplace(session: Session, graph: Graph, fallback: Callable[[], object]) -> None:
    """Runs where Inductor's reinplacing would: the passes before it assume that nothing mutates."""
    asked = any(getattr(inductor_config, name, 0) > 0 for name in _REINPLACER_SETTINGS)
    if asked or any(map(_only_pytorch_reinplaces, graph.nodes)):
        fallback()
        return
    # Only inputs that PyTorch has donated are flagged, so any of them may be overwritten.
    _rewrite(
        session, "reinplace", graph, "reinplace", fallback, lower=True, overwrite_saved="always"
    )
    mark_clones(graph)


def partition(
    session: Session,
    joint: GraphModule,
    num_fwd_outputs: int,
    static_inputs: list[int],
    fallback: Callable[[], tuple[GraphModule, GraphModule]],
    is_body: bool,
) -> tuple[GraphModule, GraphModule]:
    """`is_body`: it is that of a higher-order op, and the graph around it comes later."""
    passes, job = "narrow-writes,chunk,partition", session.job

    def options(encoded: Encoded) -> dict[str, OptionValue]:
        theirs = partition_options(joint, encoded.is_annotated, session.has_limit, session.strict)
        given = _FOR_INDUCTOR | theirs | session.options
        if not job or is_body:
            return given | ({"memory-budget": 0} if job else {})
        symbols = list(encoded.types.symbols)
        is_estimate = encoded.binds_symbols
        return job.options_for(
            Joint(
                *(encoded.text(), passes, given, symbols, is_estimate),
                room=host_room(joint),
                prefers_host=session.max_offload is not None,
                activations=activation_inputs(joint, static_inputs),
            )
        )

    if job and job.request.accumulates and not is_body:
        deliver_early(joint, num_fwd_outputs, static_inputs)
    earlier = session.last
    halves = session.run(
        "partition",
        joint,
        passes,
        lambda answer: decode_halves(joint, lower_loops(answer), static_inputs),
        fallback,
        options,
        num_fwd_outputs=num_fwd_outputs,
        static_inputs=static_inputs,
    )
    if job and job.joint and session.last and session.last is not earlier:
        job.joint.held = session.last["partition"]["peak"]
    elif job:  # PyTorch's partitioner took over, so there are no plans to choose from
        job.joint = None
    for half in halves:
        half.meta.pop(JOINT, None)
    return halves

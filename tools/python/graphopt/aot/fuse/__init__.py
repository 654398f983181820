"""Replaces the graphs that would run by what Inductor makes of them: launches and library calls.

load.py turns a graph into FX, Inductor compiles that, and record.py runs the Python that Inductor
wrote on fake tensors, noting each call. So the result is an ordinary graph, whose kernels are
compiled like a user's.
"""

import collections
import contextlib
import json
from collections.abc import Iterator
from typing import Any

import torch
from torch._inductor import config
from torch._inductor.codecache import PyCodeCache
from torch._inductor.compile_fx import compile_fx_inner
from torch._inductor.virtualized import V
from torch.fx import GraphModule
from torch.utils.flop_counter import flop_registry

from graphopt import library, patches
from graphopt.fx.encode import storage_of
from graphopt.torch.lowering import lowering_writes
from graphopt.torch.order import keeping_order

from ..table import CompileError, compile_kernels
from ..variants import Json
from . import attention, libraries, small, tuning
from .load import Loader
from .record import Recorder, Tables

_SETTINGS = {
    "allow_buffer_reuse": False,  # the workspace is planned from true lifetimes
    "alignment_asserts": False,
    "cpp_wrapper": False,
    "fx_graph_cache": False,  # a hit would add no guards
    "fx_graph_remote_cache": False,
    "fx_wrapper": False,
    "graph_partition": False,
    "scalar_asserts": False,  # they become checks before the first launch
    "size_asserts": True,
    "triton.cudagraphs": False,
}


def _canonical(module: Json) -> Json:
    """Verified, and with the types that graphopt can infer."""
    try:
        with library.Module() as reader:
            reader.read(json.dumps(module), "graph")
            return dict(json.loads("".join(reader.emit("json").values())))
    except library.Error as error:
        raise CompileError(str(error)) from error


def _recomputes_library_calls(forward: Json, backward: Json) -> bool:
    """Whether the halves were planned for a memory limit, and not for speed alone."""
    costly = {str(op) for op in flop_registry}
    ran = {node["name"] for node in forward["nodes"] if node["op"].rpartition(".")[0] in costly}
    calls = (node for node in backward["nodes"] if node["op"] != "input")
    return any(node.get("origin", node["name"]) in ran for node in calls)


@contextlib.contextmanager
def _compiling(loader: Loader, donated: list[int]) -> Iterator[None]:
    with (
        config.patch(_SETTINGS),
        # It would guard on whether the sizes are large, and nothing can compile again for the rest.
        config.patch({"triton.mix_order_reduction": False} if loader.symbols else {}),
        patches.patched(donated_inputs=lambda: donated),
        lowering_writes(),
        torch.no_grad(),
        torch._guards.tracing(torch._guards.TracingContext(loader.mode)),
        V.set_fake_mode(loader.mode),
    ):
        yield


def _wrapper(module: GraphModule, inputs: list[Any], kind: str, visible: int) -> dict[str, Any]:
    """The globals of Inductor's Python. Only the first `visible` outputs keep their strides."""
    output = module.graph.output_node()
    output.meta["user_visible_output_idxs"] = [
        index for index, value in enumerate(output.args[0][:visible]) if value is not None
    ]
    compiled: Any = compile_fx_inner(
        module, inputs, is_backward=kind == "backward", is_inference=kind == "plain"
    )
    return next(vars(m) for m in reversed(PyCodeCache.modules) if m.key == compiled.cache_key)


def _donated(inputs: list[Any], seen: list[Any], saved: list[Any]) -> list[int]:
    """The backward's inputs that it may overwrite: saved tensors that nothing else can reach."""
    users = collections.Counter(map(storage_of, (*seen, *saved)))
    mine = {storage for storage in map(storage_of, saved) if storage and users[storage] == 1}
    return [position for position, value in enumerate(inputs) if storage_of(value) in mine]


def _fuse_graphs(module: Json, graphs: list[Json], tables: Tables) -> list[Json]:
    loader, recorders = Loader(module), []
    rewrites = libraries.REWRITES | attention.REWRITES | small.REWRITES
    seen: list[Any] = []
    saved: dict[str, Any] = {}
    for graph in graphs:
        traced, entries, inputs = loader.trace(graph)
        # Inductor has chosen the strides of what the forward saves.
        inputs = [
            saved[entry["name"]] if entry.get("role") == "saved" else value
            for entry, value in zip(entries, inputs, strict=True)
        ]
        outputs = graph["nodes"][-1].get("args", [])
        visible = graph["num_fwd_outputs"] if graph["slot"] == "forward" else len(outputs)
        with _compiling(loader, _donated(inputs, seen, list(saved.values()))):
            scope = _wrapper(traced, list(inputs), graph["kind"], visible)
        recorders.append(Recorder(tables, loader.mode, graph, rewrites))
        results = recorders[-1].run(scope, entries, inputs)
        seen = [*inputs, *recorders[-1].constants, *results[:visible]]
        saved = dict(zip((name[1:] for name in outputs[visible:]), results[visible:], strict=True))
    recorders[0].require(loader.guards())
    return [recorder.graph() for recorder in recorders]


def fuse(module: Json, **options: Any) -> Json:
    """The fused form of `module`, a parsed JSON file. `options` are those of `compile_kernels`.

    It keeps the original, from which it can be fused again.
    """
    arch = tuning.architecture()
    module = _canonical(module.get("unfused", module))
    halves = [graph for graph in module["graphs"] if graph["slot"] in ("forward", "backward")]
    graphs = halves or [graph for graph in module["graphs"] if graph["slot"] == "main"]
    tables = Tables(module)
    in_order = halves and _recomputes_library_calls(*halves)
    try:
        with keeping_order(strictly=True) if in_order else contextlib.nullcontext():
            fused = _fuse_graphs(module, graphs, tables)
    except CompileError:
        raise
    except Exception as error:  # PyTorch and Triton raise many kinds
        raise CompileError(f"cannot fuse it: {type(error).__name__}: {error}") from error
    kept = [graph for graph in module["graphs"] if halves and graph not in halves]
    members = {"fused": True, **tables.members(), "graphs": kept + fused, "unfused": module}
    result = {key: value for key, value in module.items() if key != "reinplaced"} | members
    compile_kernels(result, [arch], **options)
    # The configs suit this GPU alone, so another must not run the PTX.
    for form in (form for kernel in result["kernels"] for form in kernel["compiled"]):
        for built in form["configs"]:
            built.pop("ptx", None)
            built["portable"] = False
    return result

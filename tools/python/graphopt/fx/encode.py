"""An FX GraphModule as graphopt's JSON."""

import base64
import collections
import ctypes
import hashlib
import json
import operator
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake
from torch.fx import GraphModule, Node
from torch.utils._python_dispatch import _disable_current_modes

from graphopt import files, kernels
from graphopt.fx.sources import dotted, source_of
from graphopt.fx.types import Table, Types
from graphopt.fx.values import Json, Values
from graphopt.fx.writes import WAS_IN_PLACE

DONATED = "graphopt_donated"
LARGEST_CONSTANT = 16 << 20  # bytes; a larger one keeps only its type and a digest

_FLAGS = {
    DONATED: "donated",
    "has_backward_hook": "backward_hook",
    "saved_tensor_with_no_vc_check": "unchecked",
    WAS_IN_PLACE: "was_in_place",
}
# graphopt does not offload; keeping the value is the nearest thing.
_POLICIES = {"MUST_CPU_OFFLOAD": "must_save", "PREFER_CPU_OFFLOAD": "prefer_save"}
_dumps = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def storage_of(value: object) -> int | None:
    """Equal for tensors that share a storage."""
    if isinstance(value, torch.Tensor) and torch._C._has_storage(value):
        return int(torch._C._storage_id(value))
    return None


def constant_elements(tensor: torch.Tensor) -> dict[str, str]:
    """The members of an attr that say what a constant holds."""
    if is_fake(tensor) or tensor.is_meta or tensor.layout is not torch.strided:
        return {}
    with _disable_current_modes():
        dense = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
        raw = (ctypes.c_char * dense.nbytes).from_address(dense.data_ptr())
    if dense.nbytes > LARGEST_CONSTANT:
        return {"digest": "sha256:" + hashlib.sha256(raw).hexdigest()}
    return {"data": base64.b64encode(raw).decode()}


class Encoded:
    """A module's JSON, with what it takes to turn graphopt's answer back into FX."""

    def __init__(self, with_data: bool) -> None:
        self.types = Types()
        self.values = Values(self.types)
        self.graphs: list[Json] = []  # subgraphs, then the main one
        self.bodies: dict[str, GraphModule] = {}  # the subgraphs, by their names in `graphs`
        self.entries: dict[Node, Json] = {}
        self._with_data = with_data
        self._sources, self._modules, self._kernels = Table(), Table(), Table()
        self._traces: dict[tuple[str, bool], int | None] = {}
        self._paths: dict[str, str] = {}
        self._subgraphs: dict[int, str] = {}

    @property
    def main(self) -> Json:
        return self.graphs[-1]

    def document(self) -> dict[str, Json]:
        compile_id = torch._guards.CompileContext.current_compile_id()
        members = {
            "format": "graphopt",
            "version": 1,
            "torch": str(torch.__version__),
            "compile_id": None if compile_id is None else str(compile_id),
            "rank": files.rank(),
            "symbols": list(self.types.symbols.values()),
            "ops": self.values.declarations,
            "types": self.types.entries,
            "sources": self._sources.entries,
            "modules": self._modules.entries,
            "kernels": self._kernels.entries,
            "graphs": self.graphs,
        }
        return {name: value for name, value in members.items() if value not in (None, [])}

    def compact(self) -> str:
        """The JSON on one line, which is quickest."""
        return _dumps(self.document())

    def text(self) -> str:
        """The JSON with one node or table entry per line."""

        def lines(items: Any) -> str:
            return "[\n" + ",\n".join(items) + "\n]"

        def graph(entry: Json) -> str:
            head = _dumps({name: value for name, value in entry.items() if name != "nodes"})
            return f'{head[:-1]},"nodes":{lines(map(_dumps, entry["nodes"]))}}}'

        def member(name: str, value: Json) -> str:
            if not isinstance(value, list):
                return f'"{name}":{_dumps(value)}'
            return f'"{name}":{lines(map(graph if name == "graphs" else _dumps, value))}'

        return "{\n" + ",\n".join(member(*item) for item in self.document().items()) + "\n}\n"

    def add_graph(self, module: GraphModule, head: dict[str, Json]) -> None:
        inputs, body = [], []
        storages = collections.defaultdict(list)
        for node in module.graph.nodes:
            if node.op == "output":
                outputs = node.args[0]
                if not isinstance(outputs, list | tuple):
                    head, outputs = {**head, "single_output": True}, [outputs]
                args = self.values.encode(list(outputs))
                body.append({"name": node.name, "op": "output", "args": args})
                continue
            if node.op == "placeholder":
                entry = self._input(node)
                inputs.append(entry)
            else:
                entry = self._attr(module, node) if node.op == "get_attr" else self._call(node)
                body.append(entry)
            self.entries[node] = entry
            self._describe(node, entry)
            if entry["op"] in ("input", "attr") and (storage := storage_of(node.meta.get("val"))):
                storages[storage].append(entry)
        for number, sharers in enumerate((s for s in storages.values() if len(s) > 1), 1):
            for entry in sharers:
                entry["storage"] = number
        self.graphs.append({**head, "nodes": inputs + body})

    def _input(self, node: Node) -> Json:
        entry: Json = {"name": node.name, "op": "input"}
        if type(node.meta.get("desc")).__name__.endswith("TokenAOTInput"):
            entry["flags"] = ["token"]
        if type(node.meta.get("val")).__name__ == "BackwardState":
            entry["role"] = "backward_state"
        elif "tangents" in node.target and "tangents" not in node.name:
            entry["role"] = "tangent"
        return entry

    def _attr(self, module: GraphModule, node: Node) -> Json:
        entry = {"name": node.name, "op": "attr", "target": node.target}
        value = operator.attrgetter(node.target)(module)
        if isinstance(value, GraphModule):
            entry["subgraph"] = self._subgraph(value, node.target)
            return entry
        entry["type"] = self.types.index(node.meta.get("val", value))
        if self._with_data and isinstance(value, torch.Tensor):
            entry |= constant_elements(value)
        return entry

    def _subgraph(self, module: GraphModule, target: str) -> str:
        if id(module) not in self._subgraphs:
            name = target.replace(".", "_")
            while name in self.bodies:
                name += f"_{len(self._subgraphs)}"
            self._subgraphs[id(module)], self.bodies[name] = name, module
            self.add_graph(module, {"slot": "subgraph", "kind": "plain", "name": name})
        return self._subgraphs[id(module)]

    def _call(self, node: Node) -> Json:
        if node.op == "call_function":
            op = self.values.encode_op(node.target)
        else:
            op = f"{node.op.removeprefix('call_')}.{node.target}"
        entry: Json = {"name": node.name, "op": op}
        value = self.values.encode
        if args := node._args:
            entry["args"] = self.values.encode_items(args)
        if kwargs := node._kwargs:
            entry["kwargs"] = {name: value(item) for name, item in kwargs.items()}
            if kernels.is_kernel_launch(node):
                kernel = kernels.kernel_entry(node, value)
                entry["kernel"] = self._kernels.add(_dumps(kernel), kernel)
        return entry

    def _describe(self, node: Node, entry: Json) -> None:
        meta = node.meta
        if "val" in meta and node.op != "get_attr":
            entry["type"] = self.types.index(meta["val"], node._kwargs.get("pin_memory") is True)
        tag = meta.get("partitioner_tag")
        if (source := self._source(meta.get("stack_trace"), tag)) is not None:
            entry["source"] = source
        if path := self._module(meta.get("nn_module_stack") or meta.get("fwd_nn_module_stack")):
            entry["module"] = self._modules.add(path, path)
        if tag:
            entry["tag"] = tag
        if (policy := meta.get("recompute")) is not None:
            entry["policy"] = _POLICIES.get(policy.name, policy.name.lower())
        if meta.get("ac_graph_id") is not None:
            entry["region"] = meta["ac_graph_id"]
        if not meta.keys().isdisjoint(_FLAGS):
            for key, flag in _FLAGS.items():
                if meta.get(key):
                    entry.setdefault("flags", []).append(flag)
        if (custom := meta.get("custom")) and (placement := _placement(custom)):
            entry["placement"] = placement
        if bindings := meta.get("unbacked_bindings"):
            entry["binds"] = _bound_symbols(bindings)

    def _source(self, trace: str | None, tag: str | None) -> int | None:
        if not trace:
            return None
        key = (trace, tag is not None and tag.endswith("backward"))
        if key not in self._traces:
            source = source_of(trace)
            if source and key[1]:
                source["backward"] = True
            self._traces[key] = self._sources.add(_dumps(source), source) if source else None
        return self._traces[key]

    def _module(self, stack: dict[str, tuple[str, Any]] | None) -> str | None:
        if not stack:
            return None
        access = next(reversed(stack.values()))[0]
        if access not in self._paths:
            self._paths[access] = dotted(access)
        return self._paths[access]


def _placement(custom: Mapping[str, Any]) -> dict[str, Json]:
    """The stream and memory pool that a node runs in, where they are not the default ones."""
    found = {key: custom.get(key) for key in ("mempool", "mempool_device")}
    found["stream"] = custom.get("stream") or None
    return {key: str(value) for key, value in found.items() if value is not None}


def _bound_symbols(bindings: Mapping[Any, Any]) -> list[str]:
    """Under the names that types use: retracing renames data-dependent symbols."""
    mode = torch._guards.detect_fake_mode()
    renamed = mode.shape_env.unbacked_renamings if mode and mode.shape_env else {}
    return [str(renamed.get(symbol, symbol)) for symbol in bindings]


def _overwritten_inputs(module: GraphModule) -> set[str]:
    """The inputs whose new values are outputs, which the caller copies in after the forward."""

    def whole(description: Any) -> Any:
        while hasattr(description, "base"):  # a part of a tensor subclass
            description = description.base
        return description

    outputs = module.graph.output_node().meta.get("desc") or ()
    mutated = [whole(out).mutated_input for out in outputs if hasattr(whole(out), "mutated_input")]
    inputs = module.graph.find_nodes(op="placeholder") if mutated else ()
    return {node.name for node in inputs if whole(node.meta.get("desc")) in mutated}


def encode(
    module: GraphModule,
    *,
    num_fwd_outputs: int | None = None,
    static_inputs: Collection[int] = (),
    input_names: Mapping[str, str] | None = None,
    with_data: bool = True,
) -> Encoded:
    """Translates a graph whose nodes carry meta["val"]. `.text()` of the result is the file.

    With `num_fwd_outputs` it is a joint graph. `static_inputs` are the positions of parameters and
    buffers. `input_names` maps placeholders to their names in the program.
    """
    encoded = Encoded(with_data)
    head: dict[str, Json] = {"slot": "main", "kind": "plain", "name": "GraphModule"}
    if num_fwd_outputs is not None:
        head.update(kind="joint", num_fwd_outputs=num_fwd_outputs)
    encoded.add_graph(module, head)
    static, overwritten = set(static_inputs), _overwritten_inputs(module)
    for position, entry in enumerate(encoded.main["nodes"]):
        if entry["op"] != "input":
            break
        if position in static:
            entry["flags"] = ["static", *entry.get("flags", [])]
        if entry["name"] in overwritten:
            entry.setdefault("flags", []).append("overwritten")
        if input_names and entry["name"] in input_names:
            entry["target"] = input_names[entry["name"]]
    return encoded

"""An FX GraphModule as graphopt's JSON."""

import base64
import collections
import ctypes
import hashlib
import operator
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch._functorch import config as functorch_config
from torch._subclasses.fake_tensor import is_fake
from torch.fx import Graph, GraphModule, Node
from torch.utils._python_dispatch import _disable_current_modes

from graphopt import files, kernels
from graphopt.fx.sources import dotted, source_of
from graphopt.fx.types import Table, Types
from graphopt.fx.values import Json, Values, dumps
from graphopt.fx.writes import WAS_IN_PLACE

DONATED = "graphopt_donated"
LARGEST_CONSTANT = 16 << 20  # bytes; a larger one keeps only its type and a digest

_FLAGS = {
    DONATED: "donated",
    "has_backward_hook": "backward_hook",
    "saved_tensor_with_no_vc_check": "unchecked",
    WAS_IN_PLACE: "was_in_place",
}
# The keys of a node's meta that few nodes have.
_RARE = frozenset(
    (
        *_FLAGS,
        "memory_budget",
        "custom",
        "unbacked_bindings",
        "recompute",
        "should_offload",
        "ac_graph_id",
    )
)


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
    """A module's JSON, with what it takes to turn graphopt's answer back into FX.

    Nodes are written straight to text, a line each: objects in between would double the time.
    """

    def __init__(self, with_data: bool) -> None:
        self.types = Types()
        self.values = Values(self.types)
        self.graphs: list[Json] = []  # subgraphs, then the main one
        self.bodies: dict[str, GraphModule] = {}  # the subgraphs, by their names in `graphs`
        self.body_names: dict[Node, str] = {}  # by the attrs that hold them
        # In the JSON's order, by the name of their subgraph or by None.
        self.nodes: dict[str | None, list[Node]] = {}
        self.binds_symbols = False  # some size depends on the data
        self.is_annotated = False  # some node has a budget, a stream or the like
        self._with_data = with_data
        self._sources, self._modules, self._kernels = Table(), Table(), Table()
        self._traces: dict[tuple[str | None, str | None], str] = {}
        self._paths: dict[str, str] = {}
        self._subgraphs: dict[int, str] = {}

    @property
    def main(self) -> Json:
        return self.graphs[-1]

    def text(self) -> str:
        """The JSON with one node or table entry per line."""

        def lines(items: Any) -> str:
            return "[\n" + ",\n".join(items) + "\n]"

        def graph(entry: Json) -> str:
            head = dumps({name: value for name, value in entry.items() if name != "nodes"})
            return f'{head[:-1]},"nodes":{lines(entry["nodes"])}}}'

        def member(name: str, value: Json) -> str:
            if not isinstance(value, list):
                return f'"{name}":{dumps(value)}'
            return f'"{name}":{lines(map(graph if name == "graphs" else dumps, value))}'

        return "{\n" + ",\n".join(member(*item) for item in self._document().items()) + "\n}\n"

    def _document(self) -> dict[str, Json]:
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

    def add_graph(self, module: GraphModule, head: Json, given: Mapping[Node, Json]) -> None:
        """`given` has members of the inputs that their nodes do not tell."""
        graph, lines = module.graph, []
        storages = _shared_storages(graph)
        nodes, inputs = list(graph.nodes), graph.find_nodes(op="placeholder")
        if nodes[: len(inputs)] != inputs:
            nodes.sort(key=lambda node: node.op != "placeholder")
        ops, items_text = self.values.op_names, self.values.items_text
        for node in nodes:
            name, kind = node.name, node.op
            if kind == "call_function" and (args := node._args) and not node._kwargs:
                op = ops.get(id(node.target)) or self.values.encode_op(node.target)
                call = f'{{"name":"{name}","op":"{op}","args":[{items_text(args)}]'
                lines.append(self._line(node.meta, call))
            elif kind == "output":
                outputs = node.args[0]
                if not isinstance(outputs, list | tuple):
                    head, outputs = {**head, "single_output": True}, [outputs]
                lines.append(f'{{"name":"{name}","op":"output","args":[{items_text(outputs)}]}}')
            elif kind == "placeholder":
                members = _input(node, given.get(node, {})) | storages.get(node, {})
                lines.append(self._line(node.meta, f'{{"name":"{name}","op":"input"', members))
            elif kind == "get_attr":
                members = self._attr(module, node) | storages.get(node, {})
                meta = {key: item for key, item in node.meta.items() if key != "val"}
                lines.append(self._line(meta, f'{{"name":"{name}","op":"attr"', members))
            else:
                call, members = self._call(node)
                pinned = node._kwargs.get("pin_memory") is True
                lines.append(self._line(node.meta, call, members, pinned))
        self.graphs.append({**head, "nodes": lines})
        self.nodes[head["name"] if head["slot"] == "subgraph" else None] = nodes

    def _attr(self, module: GraphModule, node: Node) -> Json:
        entry = {"target": node.target}
        value = operator.attrgetter(node.target)(module)
        if isinstance(value, GraphModule):
            entry["subgraph"] = self.body_names[node] = self._subgraph(value, node.target)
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
            self.add_graph(module, {"slot": "subgraph", "kind": "plain", "name": name}, {})
        return self._subgraphs[id(module)]

    def _call(self, node: Node) -> tuple[str, Json]:
        """The start of its line, and any further members."""
        values = self.values
        if node.op == "call_function":
            op = values.encode_op(node.target)
        else:
            op = dumps(f"{node.op.removeprefix('call_')}.{node.target}")[1:-1]
        call = f'{{"name":"{node.name}","op":"{op}"'
        if args := node._args:
            call = f'{call},"args":[{values.items_text(args)}]'
        if not (kwargs := node._kwargs):
            return call, None
        call = f'{call},"kwargs":{{{values.keywords_text(kwargs)}}}'
        if not kernels.is_kernel_launch(node):
            return call, None
        kernel = kernels.kernel_entry(node, values.encode)
        return call, {"kernel": self._kernels.add(dumps(kernel), kernel)}

    def _line(self, meta: Json, start: str, members: Json = None, pinned: bool = False) -> str:
        typed = self.types.member(meta["val"], pinned) if "val" in meta else ""
        stack = meta.get("nn_module_stack") or meta.get("fwd_nn_module_stack")
        access = next(reversed(stack.values()))[0] if stack else ""
        key = (meta.get("stack_trace"), meta.get("partitioner_tag"))
        try:
            source, module = self._traces[key], self._paths[access]
        except KeyError:
            source, module = self._source_and_tag(*key), self._module(access)
        if not _RARE.isdisjoint(meta):
            module += _checkpointing(meta)
            members = self._with_rare_members(meta, dict(members or ()))
        end = f",{dumps(members)[1:]}" if members else "}"
        return f"{start}{typed}{source}{module}{end}"

    def _with_rare_members(self, meta: Mapping[str, Any], members: Json) -> Json:
        self.is_annotated |= "custom" in meta or "memory_budget" in meta
        if flags := [flag for key, flag in _FLAGS.items() if meta.get(key)]:
            members["flags"] = members.get("flags", []) + flags
        if (custom := meta.get("custom")) and (placement := _placement(custom)):
            members["placement"] = placement
        if bindings := meta.get("unbacked_bindings"):
            members["binds"] = _bound_symbols(bindings)
            self.binds_symbols = True
        return members

    def _source_and_tag(self, trace: str | None, tag: str | None) -> str:
        if (known := self._traces.get((trace, tag))) is not None:
            return known
        members = f',"tag":{dumps(tag)}' if tag else ""
        if source := source_of(trace) if trace else None:
            source |= {"backward": True} if tag and tag.endswith("backward") else {}
            members = f',"source":{self._sources.add(dumps(source), source)}{members}'
        return self._traces.setdefault((trace, tag), members)

    def _module(self, access: str) -> str:
        if access not in self._paths:
            path = dotted(access)
            self._paths[access] = f',"module":{self._modules.add(path, path)}' if path else ""
        return self._paths[access]


def _checkpointing(meta: Mapping[str, Any]) -> str:
    members = ""
    if (policy := meta.get("recompute")) is not None:
        members = f',"policy":"{policy.name.lower()}"'
    elif meta.get("should_offload") and functorch_config.enable_activation_offloading:
        members = ',"policy":"prefer_cpu_offload"'
    region = meta.get("ac_graph_id")
    return members if region is None else f'{members},"region":{region}'


def _input(node: Node, given: Json) -> Json:
    members = dict(given)
    if type(node.meta.get("desc")).__name__.endswith("TokenAOTInput"):
        members["flags"] = [*members.get("flags", ()), "token"]
    if type(node.meta.get("val")).__name__ == "BackwardState":
        members["role"] = "backward_state"
    elif "tangents" in node.target and "tangents" not in node.name:
        members["role"] = "tangent"
    return members


def _shared_storages(graph: Graph) -> dict[Node, Json]:
    """The "storage" member of each input and attr that shares its memory with another."""
    storages = collections.defaultdict(list)
    for node in (*graph.find_nodes(op="placeholder"), *graph.find_nodes(op="get_attr")):
        if storage := storage_of(node.meta.get("val")):
            storages[storage].append(node)
    shared = enumerate((nodes for nodes in storages.values() if len(nodes) > 1), 1)
    return {node: {"storage": number} for number, nodes in shared for node in nodes}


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
    static, overwritten = set(static_inputs), _overwritten_inputs(module)
    given: dict[Node, Json] = {}
    for position, node in enumerate(module.graph.find_nodes(op="placeholder")):
        members = given[node] = {}
        if flags := ["static"] * (position in static) + ["overwritten"] * (
            node.name in overwritten
        ):
            members["flags"] = flags
        if input_names and node.name in input_names:
            members["target"] = input_names[node.name]
    with torch._C.DisableTorchFunctionSubclass():  # looking for it doubles the cost of each getter
        encoded.add_graph(module, head, given)
    return encoded

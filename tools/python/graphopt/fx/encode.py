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
TYPE_MEMBER = ',"type":'  # in a node's line it follows the arguments, as it does in graphopt's

_FLAGS = {
    DONATED: "donated",
    "has_backward_hook": "backward_hook",
    "saved_tensor_with_no_vc_check": "unchecked",
    WAS_IN_PLACE: "was_in_place",
}
_RARE = frozenset((*_FLAGS, "custom", "unbacked_bindings"))  # keys of a node's meta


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
        self.calls: dict[Graph, dict[str, Node]] = {}  # by their lines, up to TYPE_MEMBER
        self.nodes: dict[Graph, dict[str, Node]] = {}  # by name
        self.binds_symbols = False  # some size depends on the data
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
        inputs, body = [], []
        storages = _shared_storages(module.graph)
        calls = self.calls[module.graph] = {}
        nodes = self.nodes[module.graph] = {}
        for node in module.graph.nodes:
            nodes[node.name], kind = node, node.op
            if kind == "output":
                outputs = node.args[0]
                if not isinstance(outputs, list | tuple):
                    head, outputs = {**head, "single_output": True}, [outputs]
                args = self.values.items_text(outputs)
                body.append(f'{{"name":"{node.name}","op":"output","args":[{args}]}}')
            elif kind == "placeholder":
                members = _input(node, given.get(node, {})) | storages.get(node, {})
                inputs.append(self._line(node, f'{{"name":"{node.name}","op":"input"', members))
            elif kind == "get_attr":
                members = self._attr(module, node) | storages.get(node, {})
                body.append(self._line(node, f'{{"name":"{node.name}","op":"attr"', members))
            else:
                call, members = self._call(node)
                body.append(self._line(node, call, members))
                if kind == "call_function":
                    calls[call] = node
        self.graphs.append({**head, "nodes": inputs + body})

    def _attr(self, module: GraphModule, node: Node) -> Json:
        entry = {"target": node.target}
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

    def _line(self, node: Node, line: str, members: Json) -> str:
        meta = node.meta
        if "val" in meta and node.op != "get_attr":
            index = self.types.index(meta["val"], node._kwargs.get("pin_memory") is True)
            line = f"{line}{TYPE_MEMBER}{index}"
        key = (meta.get("stack_trace"), meta.get("partitioner_tag"))
        if (source := self._traces.get(key)) is None:
            source = self._traces[key] = self._source_and_tag(*key)
        line += source
        if stack := meta.get("nn_module_stack") or meta.get("fwd_nn_module_stack"):
            access = stack[next(reversed(stack))][0]
            line += self._paths.get(access) or self._module(access)
        if (policy := meta.get("recompute")) is not None:
            line += f',"policy":"{policy.name.lower()}"'
        elif meta.get("should_offload") and functorch_config.enable_activation_offloading:
            line += ',"policy":"prefer_cpu_offload"'
        if (region := meta.get("ac_graph_id")) is not None:
            line += f',"region":{region}'
        if not _RARE.isdisjoint(meta):
            members = self._with_rare_members(meta, dict(members or ()))
        return f"{line},{dumps(members)[1:]}" if members else line + "}"

    def _with_rare_members(self, meta: Mapping[str, Any], members: Json) -> Json:
        if flags := [flag for key, flag in _FLAGS.items() if meta.get(key)]:
            members["flags"] = members.get("flags", []) + flags
        if (custom := meta.get("custom")) and (placement := _placement(custom)):
            members["placement"] = placement
        if bindings := meta.get("unbacked_bindings"):
            members["binds"] = _bound_symbols(bindings)
            self.binds_symbols = True
        return members

    def _source_and_tag(self, trace: str | None, tag: str | None) -> str:
        members = f',"tag":{dumps(tag)}' if tag else ""
        if not (source := source_of(trace) if trace else None):
            return members
        if tag and tag.endswith("backward"):
            source["backward"] = True
        return f',"source":{self._sources.add(dumps(source), source)}{members}'

    def _module(self, access: str) -> str:
        if access not in self._paths:
            path = dotted(access)
            self._paths[access] = f',"module":{self._modules.add(path, path)}' if path else ""
        return self._paths[access]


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
    encoded.add_graph(module, head, given)
    return encoded

"""graphopt's answer as FX again.

Names identify nodes across passes, so a node that survives gets back its target and all of its
metadata. Only new nodes, and views whose base has changed, are run on fake tensors. A subgraph that
is new or has changed becomes a new GraphModule; the old one is never edited.
"""

import ast
import contextlib
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import is_fake
from torch.fx import Graph, GraphModule, Node, map_arg
from torch.utils._pytree import tree_map_only
from torch.utils.flop_counter import flop_registry

from graphopt.fx.answer import Answer
from graphopt.fx.copier import Copier
from graphopt.fx.encode import storage_of
from graphopt.fx.lowered import adapt_arguments, adapt_metadata
from graphopt.fx.values import Json

# What a node that graphopt made takes from the one it serves.
_INHERITED = (
    "stack_trace",
    "nn_module_stack",
    "fwd_nn_module_stack",
    "source_fn_stack",
    "from_node",
    "seq_nr",
    "custom",
    "partitioner_tag",
    "autograd_backward",
)
_ARITHMETIC: dict[Any, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "FloorDiv": operator.floordiv,
    "Max": torch.sym_max,
    "Min": torch.sym_min,
}


def _value(node: Node) -> Any:
    return node.meta.get("val")


def _storages(values: Iterable[Any]) -> Iterator[int]:
    for value in values:
        if isinstance(value, list | tuple | dict):
            yield from _storages(value.values() if isinstance(value, dict) else value)
        elif storage := storage_of(value):
            yield storage


def _same_operands(new: Node, old: Node) -> bool:
    ours, theirs = new._input_nodes, old._input_nodes
    return len(ours) == len(theirs) and all(
        map(operator.is_, map(_value, ours), map(_value, theirs))
    )


@functools.cache
def _always_allocates(op: Any) -> bool:
    """A few ops return an operand although their schemas do not say so."""
    is_known = torch.Tag.pointwise in op.tags or op.overloadpacket in flop_registry
    return is_known and not (op.is_view or op._schema.is_mutable)


def _is_view(node: Node) -> bool:
    op = node.target
    if isinstance(op, torch._ops.OpOverload) and _always_allocates(op):
        return False
    own = set(_storages([_value(node)]))
    return not own.isdisjoint(_storages(map(_value, node._input_nodes)))


def by_name(module: GraphModule) -> dict[str, Node]:
    nodes = list(module.graph.nodes)
    return dict(zip(map(operator.attrgetter("name"), nodes), nodes, strict=True))


class Decoder:
    """Builds one graph of an answer, from the nodes of `module`, which `originals` has by name."""

    def __init__(self, module: GraphModule, answer: Answer, originals: Mapping[str, Node]) -> None:
        self.graph = Graph()
        self.nodes: dict[str, Node] = {}
        self._module, self._answer, self._encoded = module, answer, answer.encoded
        self._originals = originals
        self.stand_ins: dict[Node, Node] = {}  # by original
        self._copier = Copier(self.graph, self.stand_ins)
        self._revalued: set[Node] = set()  # originals whose stand-ins have another fake value

    def build(self, graph: Json, earlier: Mapping[str, Node] | None = None) -> Graph:
        """`earlier` is the forward's nodes, which describe a backward's inputs."""
        order, earlier = self._answer.originals(graph), earlier or {}
        nodes, stand_ins, revalued = self.nodes, self.stand_ins, self._revalued
        copy = self._copier.call
        *entries, output = graph["nodes"]
        for entry in entries:
            if type(entry) is not int:
                self._enter(entry["name"], self._make(entry, earlier))
                continue
            name = (original := order[entry]).name
            is_same = not revalued or revalued.isdisjoint(original._input_nodes)
            # The old graph is not used again, so the first copy takes over its metadata.
            meta = original.meta.copy() if name in earlier else original.meta
            if is_same and original.op == "call_function" and (node := copy(original, meta)):
                nodes[name] = stand_ins[original] = node
            else:
                self._enter(name, self._make_again(original, earlier))
        if type(output) is int:
            results = map_arg(order[output].args[0], stand_ins.__getitem__)
        else:
            results = self._decode(output.get("args", []))
            results = results[0] if graph.get("single_output") else results
        self.graph.output(results if graph.get("single_output") else tuple(results))
        return self.graph

    def _enter(self, name: str, node: Node) -> None:
        self.nodes[name] = node
        if original := self._originals.get(name):
            self.stand_ins[original] = node
            if _value(node) is not _value(original):
                self._revalued.add(original)

    def _make(self, entry: Json, earlier: Mapping[str, Node]) -> Node:
        name, op = entry["name"], entry["op"]
        if op == "input":
            return self._input(name, earlier.get(name) or self._original(entry))
        if op == "attr":
            return self._attr(name, entry.get("subgraph"), lambda: self._original(entry))
        return self._call(entry)

    def _make_again(self, original: Node, earlier: Mapping[str, Node]) -> Node:
        name = original.name
        if original.op == "placeholder":
            return self._input(name, earlier.get(name, original))
        if original.op == "get_attr":
            return self._attr(name, self._encoded.body_names.get(original), lambda: original)
        operands = map_arg((original.args, original.kwargs), self.stand_ins.__getitem__)
        return self._call_again(name, original, *operands)

    def _input(self, name: str, source: Node) -> Node:
        node = self._copier.input(source) if source.name == name else None
        return node or self._repeat("placeholder", name, name, source)

    def _attr(self, name: str, body: str | None, original: Callable[[], Node]) -> Node:
        if body and body in self._answer.changed_bodies:
            return self.graph.create_node("get_attr", self._attach_body(body), name=name)
        return self._repeat("get_attr", original().target, name, original())

    def _original(self, entry: Json) -> Node:
        return self._originals.get(entry["name"]) or self._originals[entry["origin"]]

    def _attach_body(self, name: str) -> str:
        """Makes a changed subgraph an attribute of the module, and returns that attribute."""
        built = self._answer.built_bodies
        if name not in built:
            # A new subgraph is made of its caller's nodes.
            old = self._encoded.bodies.get(name)
            root = self._module if old is None else old
            originals = self._originals if old is None else by_name(old)
            graph = Decoder(root, self._answer, originals).build(self._answer.changed_bodies[name])
            built[name] = GraphModule(root, graph)
            if old is not None:
                built[name].meta.update(old.meta)
                graph.output_node().meta = dict(old.graph.output_node().meta)
        target = name
        while getattr(self._module, target, built[name]) is not built[name]:
            target += "_new"
        setattr(self._module, target, built[name])
        return target

    def _decode(self, value: Json) -> Any:
        return self._encoded.values.decode(value, self.nodes, self._size)

    def _repeat(self, kind: str, target: Any, name: str, source: Node) -> Node:
        node = self.graph.create_node(kind, target, name=name)
        node.meta.update(source.meta)
        return node

    def _call(self, entry: Json) -> Node:
        source = self._originals.get(entry["name"]) or self._originals.get(entry.get("origin"))
        args = tuple(self._decode(entry["args"])) if "args" in entry else ()
        kwargs = {key: self._decode(value) for key, value in entry.get("kwargs", {}).items()}
        if source and source.op in ("call_method", "call_module"):
            kind, target = source.op, source.target
        else:
            kind, target = "call_function", self._encoded.values.decode_op(entry["op"])
        if source and source.target is target:
            return self._call_again(entry["name"], source, args, kwargs)
        args, kwargs = adapt_arguments(target, args, kwargs)
        node = self.graph.create_node(kind, target, args, kwargs, entry["name"])
        if source:
            node.meta = {key: source.meta[key] for key in _INHERITED if key in source.meta}
        if not (source and adapt_metadata(node, source)):
            self._run(node)
        return node

    def _call_again(self, name: str, source: Node, args: Any, kwargs: Any) -> Node:
        is_plain = source.op == "call_function" and name == source.name
        node = self._copier.call(source, source.meta.copy(), (args, kwargs)) if is_plain else None
        if not node:
            node = self._repeat(source.op, source.target, name, source)
            node._update_args_kwargs(args, kwargs)
        self._refresh(node, source, renamed=name != source.name)
        return node

    def _refresh(self, node: Node, source: Node, renamed: bool) -> None:
        """Keeps fake values truthful about aliasing: PyTorch donates buffers by them."""
        if node.target is operator.getitem:
            changed = node.args[1] != source.args[1] or not _same_operands(node, source)
            if changed and isinstance(_value(node.args[0]), list | tuple | dict):
                node.meta["val"] = _value(node.args[0])[node.args[1]]
        elif "tensors_to_clone" in node.kwargs:
            adapt_metadata(node, source)
        elif "unbacked_bindings" in source.meta:
            return
        elif renamed and not (_same_operands(node, source) and _same_constants(node, source)):
            node.meta.pop("eager_input_vals", None)
            self._run(node)
        elif not _same_operands(node, source) and _is_view(source):
            self._run(node)

    def _run(self, node: Node) -> None:
        args, kwargs = map_arg((node.args, node.kwargs), _value)
        mode = torch._guards.detect_fake_mode([args, kwargs])
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.no_grad())
            stack.enter_context(enable_python_dispatcher())
            if mode:
                stack.enter_context(mode)
            if mode and mode.shape_env:
                stack.enter_context(mode.shape_env.ignore_fresh_unbacked_symbols())
            value = node.target(*args, **kwargs)

        def faked(tensor: torch.Tensor) -> torch.Tensor:  # a generator's state comes back real
            return tensor if is_fake(tensor) else mode.from_tensor(tensor, static_shapes=True)

        node.meta["val"] = tree_map_only(torch.Tensor, faked, value) if mode else value
        node.meta.pop("tensor_meta", None)

    def _size(self, text: str) -> Any:
        """A node that computes a symbolic size."""
        scalars = (node for node in self.graph.nodes if isinstance(_value(node), torch.SymInt))
        known = {str(self._encoded.types.size(_value(node))): node for node in scalars}
        return known.get(text) or self._evaluate(ast.parse(text, mode="eval").body, known)

    def _read_size(self, symbol: str) -> Node:
        """A size that depends on the data comes into being as that of a tensor."""
        for tensor in self.graph.nodes:
            value = _value(tensor)
            for dim, size in enumerate(value.shape if isinstance(value, torch.Tensor) else ()):
                if str(self._encoded.types.size(size)) == symbol:
                    node = self.graph.call_function(torch.ops.aten.sym_size.int, (tensor, dim))
                    node.meta["val"] = size
                    return node
        raise KeyError(symbol)

    def _evaluate(self, tree: ast.expr, known: Mapping[str, Node]) -> Any:
        match tree:
            case ast.Constant(value):
                return value
            case ast.Name(symbol):
                return known.get(symbol) or self._read_size(symbol)
            case ast.UnaryOp(sign, operand):
                function, parts = _ARITHMETIC[type(sign)], [operand]
            case ast.BinOp(left, sign, right):
                function, parts = _ARITHMETIC[type(sign)], [left, right]
            case ast.Call(ast.Name(name), parts):
                function = _ARITHMETIC[name]
            case _:
                raise ValueError(f"cannot compute the size {ast.unparse(tree)}")
        operands = tuple(self._evaluate(part, known) for part in parts)
        if not any(isinstance(operand, Node) for operand in operands):
            return function(*operands)
        node = self.graph.call_function(function, operands)
        node.meta["val"] = function(*map_arg(operands, _value))
        return node


def _same_constants(new: Node, old: Node) -> bool:
    ours, theirs = (map_arg((n.args, n.kwargs), lambda _: None) for n in (new, old))
    return bool(ours == theirs)


def replace_in_place(module: GraphModule, answer: Answer) -> None:
    """Edits the module's graph into graphopt's answer. If decoding fails, it is untouched.

    Nodes that did not change stay the same objects, so Inductor does not trace them again.
    """
    if not answer.differs(answer.graphs["main"]):
        return
    decoder = Decoder(module, answer, by_name(module))
    wanted = decoder.build(answer.graphs["main"])
    graph = module.graph
    output = graph.output_node()
    leftovers = {node.name: node for node in graph.nodes if node is not output}
    placed: dict[Node, Node] = {}
    originals = {node: original for original, node in decoder.stand_ins.items()}
    added: set[Node] = set()  # not placed as their originals, so their users need new arguments
    for node in wanted.nodes:
        old = leftovers.get(node.name)
        is_copy = old is not None and node.meta is old.meta
        if is_copy and added.isdisjoint(node._input_nodes):
            placed[node] = leftovers.pop(node.name)
            output.prepend(placed[node])
            continue
        args, kwargs = map_arg((node.args, node.kwargs), placed.__getitem__)
        if node.op == "output":
            output.args = (list(args[0]),) if isinstance(output.args[0], list) else args
            continue
        if old and (old.op == "placeholder" or old.target == node.target):
            placed[node] = leftovers.pop(node.name)
            if node.op != "placeholder":
                old.args, old.kwargs, old.meta = args, kwargs, node.meta
            output.prepend(old)
        else:
            with graph.inserting_before(output):
                placed[node] = graph.node_copy(node, placed.__getitem__)
        if placed[node] is not originals.get(node):
            added.add(node)
    for node in reversed(leftovers.values()):
        graph.erase_node(node)

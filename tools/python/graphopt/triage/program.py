"""A graph of Dynamo's with recorded inputs, as the Python source that a reproducer will hold."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Interpreter, Node
from torch.fx.node import map_aggregate, map_arg

from graphopt.triage.compare import Fault, Observation, Oracle, observe
from graphopt.triage.inputs import Modes, Recorded, Recorder
from graphopt.triage.source import new_module, python_source

_SYMBOLIC = torch.SymInt, torch.SymFloat, torch.SymBool
_HALF = torch.float16, torch.bfloat16
_DROPOUT_RATE = {
    "dropout": 1,
    "scaled_dot_product_attention": 4,
    "multi_head_attention_forward": 10,
}


@dataclass(frozen=True)
class Settings:
    """How the script compiled the graph."""

    backend: Any = "inductor"
    options: dict[str, Any] = dataclasses.field(default_factory=dict)  # Inductor's
    configs: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)  # by module
    dynamic: bool = False


def _call(function: Any, *args: Any) -> Any:
    return function(*args)


def op_name(node: Node) -> str:
    return str(node.target) if node.op != "call_function" else node.target.__name__


@dataclass(frozen=True, eq=False)
class Program:
    module: GraphModule
    inputs: list[Any]
    modes: Modes
    settings: Settings

    def steps(self) -> list[Node]:
        return [node for node in self.module.graph.nodes if node.op.startswith("call_")]

    def outputs(self) -> list[Any]:
        return list(self.module.graph.output_node().args[0])

    @functools.cached_property
    def source(self) -> tuple[str, dict[str, Any]]:
        """The function `f`, and what it names besides `torch`."""
        return python_source(self.module)

    def function(self) -> Any:
        text, names = self.source
        scope = new_module(torch=torch, **names)
        exec(text, scope)
        return scope["f"]

    def compile_arguments(self, backend: str) -> dict[str, Any]:
        """For torch.compile, without those that it has by default."""
        backend = self.settings.backend if backend == "inductor" else backend
        arguments: dict[str, Any] = {} if backend == "inductor" else {"backend": backend}
        if self.settings.dynamic:
            arguments["dynamic"] = True
        if any(node.meta.get("unbacked_bindings") for node in self.steps()):
            arguments["fullgraph"] = True  # which captures item() and nonzero()
        if backend == "inductor" and self.settings.options:
            arguments["options"] = dict(self.settings.options)
        return arguments

    @functools.cached_property
    def eager(self) -> GraphModule:
        """With its regions as plain calls, which alone have a backward outside the compiler."""

        def edit(node: Node) -> None:
            if node.target is torch.ops.higher_order.invoke_subgraph:
                node.target, node.args = _call, (node.args[0], *node.args[2:])

        return self._rebuilt(edit).module

    def _precise(self) -> Observation:
        wide = self.widened(torch.float64)
        return observe(wide.eager, wide.inputs, wide.modes, self.oracle.backward)

    @functools.cached_property
    def oracle(self) -> Oracle:
        return Oracle(self.eager, self.inputs, self.modes, functools.cache(self._precise))

    def faults(self, backend: str) -> Iterator[Fault]:
        with (
            torch._dynamo.config.patch(self.settings.configs.get("torch._dynamo", {})),
            torch._functorch.config.patch(self.settings.configs.get("torch._functorch", {})),
        ):
            compiled = torch.compile(self.function(), **self.compile_arguments(backend))
            faults = list(self.oracle.faults(compiled))
        return iter(faults)

    def is_runnable(self) -> bool:
        try:
            return bool(self.oracle)
        except Exception:
            return False

    def _rebuilt(self, edit: Callable[[Node], None], **changes: Any) -> "Program":
        def copy_of(module: GraphModule) -> GraphModule:
            graph = Graph()
            graph.output(graph.graph_copy(module.graph, {}))
            for node in graph.nodes:
                edit(node)
            copy = GraphModule(module, graph)
            for name, child in module.named_children():
                if isinstance(child, GraphModule):
                    setattr(copy, name, copy_of(child))
            return copy

        return dataclasses.replace(self, module=copy_of(self.module), **changes)

    def all_steps(self) -> list[Node]:
        """With those of its subgraphs."""
        modules = (module for module in self.module.modules() if isinstance(module, GraphModule))
        return [n for module in modules for n in module.graph.nodes if n.op.startswith("call_")]

    def bypassed(self, position: int) -> "Program":
        """Without that one of `all_steps`, whose users take its first operand."""
        program = self.copied()
        node = program.all_steps()[position]
        if node.users:
            operand = node.all_input_nodes[0]
            if any(operand in user.all_input_nodes for user in node.users):
                raise ValueError("an op that gets one tensor twice has faults of its own")
            node.replace_all_uses_with(operand)
        module = node.graph.owning_module
        node.graph.erase_node(node)
        module.recompile()
        return program.part(program.steps(), program.outputs())

    def copied(self) -> "Program":
        return self._rebuilt(lambda _node: None)

    def has_half_precision(self) -> bool:
        values = (node.meta.get("example_value") for node in self.module.graph.nodes)
        return any(isinstance(value, Tensor) and value.dtype in _HALF for value in values)

    def widened(self, dtype: torch.dtype) -> "Program":
        """With that type for each narrower floating-point one."""
        narrow = [t for t in (*_HALF, torch.float32) if t.itemsize < dtype.itemsize]

        def widen(value: Any) -> Any:
            return dtype if isinstance(value, torch.dtype) and value in narrow else value

        def edit(node: Node) -> None:
            node.args, node.kwargs = map_aggregate((node.args, dict(node.kwargs)), widen)
            if node.op == "call_method" and node.target in ("half", "bfloat16", "float"):
                node.target, node.args = "to", (node.args[0], dtype)
            if node.op == "call_function" and op_name(node) == "_enter_autocast":
                node.update_arg(2, False)

        memories: dict[int, Tensor] = {}

        def convert(item: Any) -> Any:
            if not isinstance(item, Recorded) or item.dtype not in narrow:
                return item
            memory = memories.setdefault(id(item.memory), item.memory.to(dtype))
            return dataclasses.replace(item, memory=memory, dtype=dtype)

        default = widen(self.modes.default_dtype)
        modes = dataclasses.replace(self.modes, autocast=(), default_dtype=default)
        return self._rebuilt(edit, inputs=[convert(item) for item in self.inputs], modes=modes)

    def without_dropout(self) -> "Program":
        def edit(node: Node) -> None:
            name = op_name(node) if node.op == "call_function" else ""
            position = next((i for key, i in _DROPOUT_RATE.items() if key in name), None)
            if position is not None and position < len(node.args):
                node.update_arg(position, 0.0)
            elif position is not None:
                node.update_kwarg("p" if "dropout" in name else "dropout_p", 0.0)

        return self._rebuilt(edit)

    def drawing_steps(self) -> list[Node]:
        """The nodes that advance a random generator."""
        found = []

        def states() -> list[Tensor]:
            cuda = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
            return [torch.get_rng_state(), *cuda]

        def visit(node: Node, run: Callable[[], Any], _values: Any) -> Any:
            before, result = states(), run()
            if not all(map(torch.equal, before, states())):
                found.append(node)
            return result

        self._interpret(visit)
        return found

    def _interpret(self, visit: Callable[[Node, Callable[[], Any], dict[Node, Any]], Any]) -> None:
        class Visitor(Interpreter):
            def run_node(self, node: Node) -> Any:
                return visit(node, functools.partial(super().run_node, node), self.env)

        observe(
            Visitor(self.module, garbage_collect_values=False).run, self.inputs, self.modes, False
        )

    def specialized(self) -> "Program":
        """With this call's sizes and numbers as constants."""

        def is_number(node: Node) -> bool:
            value = node.meta.get("example_value")
            return isinstance(value, (*_SYMBOLIC, torch.Size))

        return self.part([node for node in self.steps() if not is_number(node)], constants=True)

    def with_sizes_of_tensors(self) -> "Program":
        """Dynamo passes a symbolic size as an argument of its own. This asks the tensor for it."""
        program = self.copied()
        graph = program.module.graph
        values = {n: n.meta.get("example_value") for n in graph.find_nodes(op="placeholder")}
        sizes = {
            str(size): (node, dim)
            for node, value in reversed(values.items())
            if isinstance(value, Tensor)
            for dim, size in enumerate(value.shape)
        }
        for node, value in values.items():
            if isinstance(value, torch.SymInt) and node.users and str(value) in sizes:
                with graph.inserting_after(list(values)[-1]):
                    node.replace_all_uses_with(graph.call_method("size", sizes[str(value)]))
        program.module.recompile()
        return program.part(program.steps())

    def part(
        self, steps: Collection[Node], outputs: list[Any] | None = None, constants: bool = False
    ) -> "Program":
        """Only these nodes. What they take from the others becomes an input, as it then was.

        Unless `outputs` are given, it returns all that the others, or the caller, took from them.
        """
        kept, graph, recorder = set(steps), Graph(), Recorder()
        new: dict[Node, Any] = {}
        inputs: list[Any] = []
        returnable: dict[Node, bool] = {}

        def add_input(node: Node, value: Any) -> Any:
            is_size = isinstance(value, int) and node.op == "placeholder" and not constants
            if not isinstance(value, Tensor) and not is_size:
                return value
            last = next(reversed(graph.find_nodes(op="placeholder")), None)
            with graph.inserting_after(last) if last else graph.inserting_before():
                made = graph.placeholder(node.name)
            made.target, made.meta = made.name, dict(node.meta)
            item = recorder.record(value)
            # A leaf is plainer, but cannot be written.
            if isinstance(item, Recorded) and node.op != "placeholder":
                written.append((len(inputs), value, 0 if value.is_inference() else value._version))
            inputs.append(item)
            return made

        def visit(node: Node, run: Callable[[], Any], values: dict[Node, Any]) -> Any:
            taken = node.all_input_nodes if node in kept else []
            is_item = node.target is operator.getitem and taken and taken[0] not in kept
            if is_item and isinstance(values[taken[0]], tuple | list):  # it stays with its tuple
                kept.remove(node)
                taken = []
            for operand in taken:
                if operand in new:
                    continue
                if isinstance(values[operand], torch.nn.Module):
                    new[operand] = graph.node_copy(operand)
                else:
                    new[operand] = map_aggregate(
                        values[operand], functools.partial(add_input, operand)
                    )
            if node in kept:
                new[node] = graph.node_copy(node, new.__getitem__)
            result = run()
            items = result if isinstance(result, tuple | list) else [result]
            returnable[node] = any(isinstance(item, Tensor) for item in items)
            return result

        written: list[tuple[int, Tensor, int]] = []
        self._interpret(visit)
        for position, tensor, version in written:
            if tensor.is_inference() or tensor._version == version:
                inputs[position] = dataclasses.replace(inputs[position], leaf=True)
        if outputs is None:
            order = [node for node in self.steps() if node in kept and returnable[node]]
            outputs = [node for node in order if not kept.issuperset(node.users)]
        returned = [n for n in outputs if n in kept or (n in new and n.op == "placeholder")]
        graph.output(tuple(map_arg(returned, new.__getitem__)))
        return dataclasses.replace(self, module=GraphModule(self.module, graph), inputs=inputs)

"""A file's graphs as FX on fake GPU tensors, in the form that Inductor takes."""

import functools
import math
import operator
from collections.abc import Iterator
from typing import Any

import sympy
import torch
import triton
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.fx_passes.replace_random import replace_random_passes
from torch._inductor.virtualized import V
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv, ValueRangesSLoc
from torch.utils._pytree import tree_map_only
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges

from graphopt.fx.types import Types
from graphopt.fx.values import Values
from graphopt.kernels import decode_constant, load_kernel

from ..table import CompileError
from ..variants import Json

# The stubs take every tensor in device memory, wherever it was traced.
DEVICE = torch.device("cuda", 0)

_DEFAULT_HINT = 4096
_SIZE_FUNCTIONS = {
    "Eq": operator.eq,
    "Ne": operator.ne,
    "Abs": abs,
    "ToFloat": torch.sym_float,
    "FloatTrueDiv": operator.truediv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "IntTrueDiv": operator.truediv,
    "CeilToInt": math.ceil,
    "FloorToInt": math.floor,
    "TruncToInt": math.trunc,
    "Max": lambda *sizes: functools.reduce(torch.sym_max, sizes),
    "Min": lambda *sizes: functools.reduce(torch.sym_min, sizes),
}


class _Values(Values):
    def decode_op(self, name: str) -> Any:
        if name.startswith("py.math."):
            return getattr(math, name.removeprefix("py.math."))
        return super().decode_op(name)


def _signature(*call: Any) -> str:
    """What decides the types of an op's results."""
    return repr(tree_map_only(torch.Tensor, lambda tensor: (tensor.dtype, tensor.shape), call))


class Loader:
    def __init__(self, module: Json) -> None:
        self._module = module
        self._sizes = ShapeEnv()
        self.mode = FakeTensorMode(shape_env=self._sizes, allow_non_fake_inputs=True)
        self._values = _Values(Types())
        self.symbols = {s["name"]: self._symbol(s) for s in module.get("symbols", [])}
        for guard in module.get("guards", []):
            self._assume(self._size(guard))
        self._kernels: dict[int, Json] = {}
        self._subgraphs = {g["name"]: g for g in module["graphs"] if g["slot"] == "subgraph"}
        self._constants: dict[int, Any] = {}  # by the `id` of their nodes
        self._node: Json = {}  # the one being traced
        self._custom_calls: dict[str, Json] = {}  # the first node with each `_signature`
        self._libraries = [self._declare(op["schema"]) for op in module.get("ops", [])]

    def _symbol(self, entry: Json) -> Any:
        """Under its own name, which is that of a member of `graph_sizes`."""
        symbol = sympy.Symbol(entry["name"], integer=True, positive=True)
        hint = entry.get("hint", _DEFAULT_HINT)
        self._sizes.add_backed_var_to_val(symbol, hint)
        self._sizes.var_to_range[symbol] = ValueRanges(min(2, hint), int_oo)
        place = self._sizes._get_sloc()
        self._sizes.var_to_range_sloc[symbol] = ValueRangesSLoc(place, place)
        self._sizes.var_to_sources[symbol] = [ConstantSource(entry["name"])]
        return self._sizes.create_symintnode(symbol, hint=hint)

    def _assume(self, condition: Any) -> None:
        if not condition:  # asking adds the guard
            raise CompileError(f"the sizes that it was traced at do not have {condition}")

    def guards(self) -> Iterator[Any]:
        """All that has been assumed of the sizes. PyTorch compiles for sizes of 2 and more."""
        sizes = self._sizes
        least = (symbol.node.expr >= min(2, symbol.node.hint) for symbol in self.symbols.values())
        asserted = (check for checks in sizes.deferred_runtime_asserts.values() for check in checks)
        conditions = (*least, *(guard.expr for guard in (*sizes.guards, *asserted)))
        return (c for c in dict.fromkeys(map(sizes.replace, conditions)) if c.free_symbols)

    def _size(self, size: int | str) -> Any:
        return eval(size, _SIZE_FUNCTIONS | self.symbols) if isinstance(size, str) else size

    def _example(self, index: int | None) -> Any:
        entry: Json = {"kind": "none"} if index is None else self._module["types"][index]
        match entry:
            case {"dtype": dtype, "sizes": sizes} if entry.get("special", "pinned") == "pinned":
                made = torch.empty(list(map(self._size, sizes)), dtype=getattr(torch, dtype))
                strides = list(map(self._size, entry.get("strides", made.stride())))
                offset = self._size(entry.get("offset", 0))
                if not offset:
                    return torch.empty_strided(made.shape, strides, dtype=made.dtype, device=DEVICE)
                last = sum((n - 1) * step for n, step in zip(made.shape, strides, strict=True))
                whole = made.new_empty([offset + last + 1], device=DEVICE)
                return whole.as_strided(made.shape, strides, offset).detach()
            case {"kind": "int", "value": value}:
                return self._size(value)
            case {"kind": "tuple", "items": items}:
                return tuple(map(self._example, items))
            case {"kind": "none"}:
                return None
        raise CompileError(f"cannot fuse {self._node['name']}, whose type is {entry}")

    def _declare(self, schema: str) -> Any:
        """Defines a custom op that this process lacks. Its results are as the file says."""
        namespace, _, rest = schema.partition("::")
        name = rest.partition("(")[0]
        if hasattr(getattr(torch.ops, namespace), name.partition(".")[0]):
            return None

        def results(*args: Any, **kwargs: Any) -> Any:
            node = self._custom_calls.setdefault(_signature(name, args, kwargs), self._node)
            made: Any = self._example(node.get("type")) if count else None
            if not (count and node["op"].startswith("higher_order.")):
                return made
            # A wrapper returns an effect token before the op's results, or its writes after them.
            first = int(node["op"].endswith("with_effects"))
            return made[first] if count == 1 else made[first : first + count]

        count = len(torch._C.parse_schema(schema).returns)
        library = torch.library.Library(namespace, "FRAGMENT")
        library.define(rest, tags=(torch.Tag.needs_exact_strides,))
        torch.library.register_fake(f"{namespace}::{name}", results, lib=library)
        return library

    def _kernel(self, index: int) -> Json:
        """The keywords by which a launch finds a user's kernel in PyTorch's tables."""
        if index not in self._kernels:
            entry = self._module["kernels"][index]
            kernel = load_kernel(entry)

            def decoded(values: Json) -> Json:
                return {name: decode_constant(value, kernel) for name, value in values.items()}

            configs = [
                triton.Config(
                    decoded(config.get("kwargs", {})),
                    **{key: v for key, v in config.items() if key.startswith(("num_", "maxnreg"))},
                )
                for config in entry["configs"]
            ]
            zeroed = entry["configs"][0].get("reset_to_zero")
            self._kernels[index] = {
                "kernel_idx": kernel_side_table.add_kernel(
                    triton.autotune(configs, key=[], reset_to_zero=zeroed)(kernel)
                ),
                "constant_args_idx": kernel_side_table.add_constant_args(
                    decoded(entry.get("constants", {}))
                ),
            }
        return self._kernels[index]

    def _call(self, node: Json, values: dict[str, Any]) -> Any:
        def decoded(value: Any) -> Any:
            value = self._values.decode(value, values, self._size)
            return tree_map_only(torch.device, lambda _: DEVICE, value)

        name, op = node["name"], node["op"]
        args = decoded(node.get("args", []))
        kwargs = {key: decoded(value) for key, value in node.get("kwargs", {}).items()}
        if op == "higher_order.invoke_subgraph":
            return self._run(args[0], *args[2:])
        if op == "aten._assert_scalar.default":
            return self._assume(args[0])
        if node.get("binds"):
            raise CompileError(f"cannot fuse {name}: it makes a size that depends on data")
        if any(isinstance(arg, dict) and "nodes" in arg for arg in args):
            raise CompileError(f"cannot fuse {name}: {op} runs a subgraph")
        target = self._values.decode_op(op)
        # Inductor moves ops about as if nothing were written, but for inputs at the very end.
        mutates = getattr(getattr(target, "_schema", None), "is_mutable", op.endswith("_mutation"))
        if mutates and op != "aten.copy_.default":
            raise CompileError(f"cannot fuse {name}: {op} writes in place; use a captured graph")
        if "kernel" in node:
            kwargs |= self._kernel(node["kernel"])
        if "pin_memory" in kwargs:
            kwargs["pin_memory"] = False
        return target(*args, **kwargs)

    def _run(self, graph: Json, *inputs: Any) -> list[Any]:
        *nodes, output = graph["nodes"]
        values = {node["name"]: value for node, value in zip(nodes, inputs, strict=False)}
        for node in nodes[len(inputs) :]:
            self._node = node
            is_attr = node["op"] == "attr"
            values[node["name"]] = self._attr(node) if is_attr else self._call(node, values)
        return list(self._values.decode(output.get("args", []), values, self._size))

    def _attr(self, node: Json) -> Any:
        return (
            self._subgraphs[node["subgraph"]] if "subgraph" in node else self._constants[id(node)]
        )

    def _inputs(self, graph: Json) -> list[Json]:
        """To Inductor a constant is one more input, so that its elements stay in the file."""
        nodes = [node for part in (graph, *self._subgraphs.values()) for node in part["nodes"]]
        constants = [node for node in nodes if node["op"] == "attr" and "subgraph" not in node]
        return [node for node in graph["nodes"] if node["op"] == "input"] + constants

    def trace(self, graph: Json) -> tuple[GraphModule, list[Json], list[Any]]:
        """The graph after Inductor's decompositions, the nodes that it takes, and their values."""
        nodes, inputs = self._inputs(graph), []
        count = sum(node["op"] == "input" for node in nodes)

        def run(*args: Any) -> list[Any]:
            self._constants = dict(zip(map(id, nodes[count:]), args[count:], strict=True))
            return self._run(graph, *args[:count])

        with self.mode, enable_python_dispatcher(), torch.no_grad(), V.set_fake_mode(self.mode):
            for node in nodes:
                self._node = node
                inputs.append(self._example(node.get("type")))
            module = make_fx(run, select_decomp_table())(*inputs)
            module.graph.eliminate_dead_code()
            replace_random_passes(module)
        for call in module.graph.nodes:
            if isinstance(call.target, torch._ops.OpOverload):
                call.meta.setdefault("original_aten", call.target)  # kernels are named after these
        module.recompile()
        return module, nodes, inputs

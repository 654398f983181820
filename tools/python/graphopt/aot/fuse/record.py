"""Runs the Python that Inductor wrote on fake tensors, and notes each call as a node."""

import functools
import itertools
import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from types import FunctionType
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from graphopt.fx.encode import constant_elements
from graphopt.fx.types import Table, Types, hint
from graphopt.fx.values import Values

from ..table import CompileError
from ..variants import Json
from . import tuning
from .load import DEVICE

# Records other calls in place of an op, given its arguments by name and its fake result.
# False if it leaves this call alone.
Rewrite = Callable[["Recorder", Any, Json, Any], bool]

_KEPT = ("name", "op", "role", "target", "data", "digest")  # of an input or a constant
_QUERIES = ("prim::", "aten::sym_", "aten::is_")  # they ask about a tensor, and compute nothing


class Tables:
    """A module's tables, with what the fused graphs add to them."""

    def __init__(self, module: Json) -> None:
        self.types, self.kernels = Types(), Table()
        self.types.entries += module.get("types", [])
        self.kernels.entries += (k | {"compiled": []} for k in module.get("kernels", []))
        self.ops = {op["schema"]: op for op in module.get("ops", [])}
        self.draws = itertools.count()  # numbers the calls that need a seed
        self.tuned: dict[str, Any] = {}

    def members(self) -> Json:
        ops = list(self.ops.values())
        return {"ops": ops, "types": self.types.entries, "kernels": self.kernels.entries}


class _Operands(Values):
    """Encodes a tensor as the node that made it."""

    def __init__(self, types: Types) -> None:
        super().__init__(types)
        self.nodes: dict[int, tuple[str, Any]] = {}  # by `id`, which the value keeps in use

    def encode(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor) or id(value) in self.nodes:
            return "%" + self.nodes[id(value)][0]
        return super().encode(value)


def _allocate(sizes: Sequence[Any], strides: Sequence[Any], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(sizes, strides, dtype=dtype, device=DEVICE)


def _reinterpret(x: torch.Tensor, sizes: Any, strides: Any, offset: Any = 0) -> torch.Tensor:
    return x.as_strided(sizes, strides, x.storage_offset() + offset)


def _check_strides(x: Any, sizes: Any, strides: Any, op: str = "an input") -> None:
    if x is None:
        return
    for size, stride, given in zip(sizes, strides, x.stride(), strict=True):
        if hint(size) > 1 and hint(stride) != hint(given):
            raise CompileError(f"Inductor expects strides {strides} of {op}, not {x.stride()}")


def _check_all_strides(tensors: Any, sizes: Any, strides: Any, op: str = "an input") -> None:
    for one in zip(tensors, sizes, strides, strict=True):
        _check_strides(*one, op)


# The wrapper's helpers that would go round the dispatcher, or read an address.
_HELPERS = {
    "empty_strided_cuda": _allocate,
    "reinterpret_tensor": _reinterpret,
    "assert_size_stride": _check_strides,
    "assert_size_stride_grouped": _check_all_strides,
    "assert_tensor_metadata": lambda x, sizes, strides, _, op: _check_strides(
        x, sizes, strides, op
    ),
    "copy_if_misaligned": lambda x: x,  # the stubs check alignments
}


class _Launcher:
    def __init__(self, launch: Callable[..., None]) -> None:
        self.run = launch


class Recorder(TorchDispatchMode):
    def __init__(
        self, tables: Tables, mode: FakeTensorMode, graph: Json, rewrites: Mapping[Any, Rewrite]
    ) -> None:
        super().__init__()
        self.tables = tables
        self.constants: list[torch.Tensor] = []
        self._mode, self._original, self._rewrites = mode, graph, rewrites
        self._operands = _Operands(tables.types)
        self._inputs: list[Json] = []
        self._body: list[Json] = []
        self._taken = {node["name"] for node in graph["nodes"] if node["op"] == "input"}
        self._numbers = itertools.count()

    def _name(self, stem: str) -> str:
        return next(n for i in self._numbers if (n := f"{stem}_{i}") not in self._taken)

    def _add(self, nodes: list[Json], entry: Json, value: Any) -> None:
        nodes.append(entry | {"type": self.tables.types.index(value)})
        if isinstance(value, torch.Tensor | torch.SymInt):
            self._operands.nodes.setdefault(id(value), (entry["name"], value))

    def note(self, op: Any, args: Sequence[Any], kwargs: Json, result: Any) -> Any:
        """Adds a node for a call that has this result."""
        encode, name = self._operands.encode, self._name(op.__name__.partition(".")[0])
        entry = {"name": name, "op": self._operands.encode_op(op), "args": encode(list(args))}
        entry["kwargs"] = {key: encode(value) for key, value in kwargs.items()}
        self._add(self._body, entry, result)
        self._take_items(name, result)
        return result

    def _take_items(self, name: str, result: Any) -> None:
        for index, item in enumerate(result if isinstance(result, list | tuple) else ()):
            if isinstance(item, torch.Tensor | list | tuple):
                entry: Json = {"name": self._name("getitem"), "op": "operator.getitem"}
                self._add(self._body, entry | {"args": [f"%{name}", index]}, item)
                self._take_items(entry["name"], item)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = kwargs["out"] if "out" in kwargs else op(*args, **kwargs)
        if op is torch.ops.aten.detach.default:  # PyTorch adds one to each allocation
            self._operands.nodes[id(result)] = self._operands.nodes[id(args[0])][0], result
        elif not (op.name().startswith(_QUERIES) or self._rewrite(op, args, kwargs, result)):
            self.note(op, args, kwargs, result)
        return result

    def _rewrite(self, op: Any, args: Any, kwargs: Json, result: Any) -> bool:
        if op not in self._rewrites:
            return False
        named = {param.name: param.default_value for param in op._schema.arguments}
        named |= dict(zip(named, args, strict=False)) | kwargs
        with self:
            return self._rewrites[op](self, op, named, result)

    def allocated(self, result: torch.Tensor) -> torch.Tensor:
        """Gives memory to the result of an op that a rewrite replaces."""
        details = {"dtype": result.dtype, "device": result.device}
        layout = (list(result.shape), list(result.stride()))
        self.note(torch.ops.aten.empty_strided.default, layout, details, result)
        return result

    @functools.cached_property
    def seed(self) -> torch.Tensor:
        """An input that the original lacks: every random number follows from it."""
        with torch.utils._python_dispatch._pop_mode_temporarily():
            seed = torch.empty([1], dtype=torch.int64, device=DEVICE)
        name = self._name("seed") if "seed" in self._taken else "seed"
        role = "backward_seed" if self._original["slot"] == "backward" else "forward_seed"
        self._add(self._inputs, {"name": name, "op": "input", "role": role}, seed)
        return seed

    def _launch(self, kernel: Json, grid: Any, arguments: Json, writes: Collection[str]) -> None:
        encode = self._operands.encode
        kwargs = {"kernel_idx": 0, "constant_args_idx": 0, "grid": [encode(tuple(grid))]}
        kwargs |= {"tma_descriptor_metadata": encode({}), "kwargs": encode(arguments)}
        entry = {
            "name": self._name("launch"),
            "op": "higher_order.triton_kernel_wrapper_mutation",
            "kwargs": kwargs | {"writes": list(writes)},
            "kernel": self.tables.kernels.add(json.dumps(kernel), kernel),
        }
        self._add(self._body, entry, None)

    def launch_own(
        self, function: Any, grid: Any, values: Json, configs: list[Any], writes: list[str]
    ) -> None:
        """Launches our kernel at the fastest of `configs`. `grid` takes a config's keywords."""
        self._launch(*tuning.own_launch(self.tables.tuned, function, grid, values, configs), writes)

    def _launch_generated(self, tuner: CachingAutotuner, *args: Any, stream: Any) -> None:
        kernel, grid, arguments, writes, zeroed = tuning.generated_launch(tuner, args)
        for name in zeroed:
            arguments[name].zero_()
        self._launch(kernel, grid, arguments, writes)

    def _constant(self, target: str, value: torch.Tensor) -> torch.Tensor:
        """One that Inductor has made."""
        fake = self._mode.from_tensor(value, static_shapes=True)
        self.constants.append(fake)
        entry = {"name": self._name("constant"), "op": "attr"}
        entry["target"] = f"{self._original['slot']}{target}"
        self._add(self._body, entry | constant_elements(value), fake)
        return fake

    def run(self, scope: Json, entries: list[Json], inputs: list[Any]) -> list[Any]:
        """Calls the wrapper whose globals are `scope`, and returns its results."""
        for entry, value in zip(entries, inputs, strict=True):
            kept = {key: entry[key] for key in _KEPT if key in entry}
            if entry["op"] == "input":
                self._add(self._inputs, kept, value)
            else:
                self._add(self._body, kept | {"name": self._name("constant")}, value)
        scope = scope | _HELPERS
        for name, value in scope.items():
            if isinstance(value, CachingAutotuner):
                scope[name] = _Launcher(functools.partial(self._launch_generated, value))
            elif isinstance(value, torch.Tensor):
                scope[name] = self._constant(name, value)
        call = FunctionType(scope["call"].__code__, scope)
        with torch.no_grad(), self._mode, enable_python_dispatcher(), self:
            results = list(call(list(inputs)))
        for size in tree_leaves(results):
            if isinstance(size, torch.SymInt) and id(size) not in self._operands.nodes:
                entry = {"name": self._name("size"), "op": "operator.add"}
                self._add(self._body, entry | {"args": self._operands.encode([size, 0])}, size)
        output = {"name": self._name("output"), "op": "output"}
        self._body.append(output | {"args": self._operands.encode(results)})
        return results

    def require(self, conditions: Iterable[Any]) -> None:
        """Adds checks of the sizes, which the stubs make before their first launch."""
        checks = [
            {
                "name": self._name("guard"),
                "op": "aten._assert_scalar.default",
                "args": [
                    {"sym": str(condition)},
                    f"the graph was fused for sizes with {condition}",
                ],
                "type": self.tables.types.index(None),
            }
            for condition in conditions
        ]
        self._body[:0] = checks

    def graph(self) -> Json:
        self.tables.ops = {op["schema"]: op for op in self._operands.declarations} | self.tables.ops
        return self._original | {"nodes": self._inputs + self._body}

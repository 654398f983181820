"""Runs a `chunked` node under Inductor, as one opaque op.

Inductor would interleave chunks that are unrolled in its graph, and so hold them all at once. The
op carries its body as JSON in an argument, so a graph from PyTorch's caches needs nothing of the
process that compiled it. The body is compiled at its first call, for any number of rows.
"""

import functools
import json
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.convert_frame import compile_lock
from torch._dynamo.source import ConstantSource
from torch._inductor import config
from torch._inductor.compile_fx import compile_fx_inner
from torch._inductor.decomposition import select_decomp_table
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from graphopt.fx.answer import Answer
from graphopt.fx.chunked import run_body, run_chunks
from graphopt.fx.storage import is_tensor
from graphopt.fx.types import Types
from graphopt.fx.values import Json, Values, dumps
from graphopt.torch.limit import compiles

_BODY_SETTINGS = {
    "post_grad_custom_pre_pass": None,
    "post_grad_custom_post_pass": None,
    "joint_custom_pre_pass": None,
    "joint_custom_post_pass": None,
    "custom_partitioner_fn": None,
    "disabled_passes": "",
    "allow_buffer_reuse": False,
    "triton.cudagraphs": False,
    "fx_graph_cache": False,  # on a GPU, PyTorch 2.11 fails to make a key for the body
}


def _renamed(value: Json, rename: Callable[[Json], str]) -> Json:
    """With `rename` applied to each reference to a node, and to each symbolic size."""
    if isinstance(value, list):
        return [_renamed(item, rename) for item in value]
    if isinstance(value, dict) and not value.keys() & {"sym", "str"}:
        return {key: _renamed(item, rename) for key, item in value.items()}
    refers = (
        value[:1] == "%" if isinstance(value, str) else isinstance(value, dict) and "sym" in value
    )
    return rename(value) if refers else value


def _as_op(entry: Json, body: list[Json], types: list[Json], tensors: set[str]) -> None:
    """Names are replaced by positions, so that equal layers share one compiled body."""
    passed: dict[str, list[Json]] = {"tensor": [], "size": []}

    def pass_on(value: Json) -> str:
        kind = "tensor" if isinstance(value, str) and value[1:] in tensors else "size"
        passed[kind].append(value)
        return f"%{kind}{len(passed[kind]) - 1}"

    positions = {f"%{node['name']}": f"%{i}" for i, node in enumerate(body)}
    calls = [[node["op"], node.get("args", []), node.get("kwargs", {})] for node in body]
    results = [
        [
            [{"sym": size} if isinstance(size, str) else size for size in result["sizes"]],
            {"dtype": result["dtype"]},
            {"device": result["device"]},
        ]
        for result in (types[item] for item in types[entry["type"]]["items"])
    ]
    program = {
        "body": _renamed(calls, positions.__getitem__),
        "arguments": _renamed(entry["args"][1:], pass_on),
        "results": _renamed(results, pass_on),
    }
    entry["op"] = "graphopt.chunked.default"
    entry["args"] = [dumps(program), passed["tensor"], passed["size"]]


def lower_loops(answer: Answer) -> Answer:
    """Edits graphopt's answer, so that each `chunked` node calls the op and has no subgraph."""
    if not answer.changed_bodies:
        return answer
    for graph in (*answer.bodies.values(), *answer.graphs.values()):
        new = {entry["name"]: entry for entry in graph["nodes"] if type(entry) is not int}
        loops = [entry for entry in new.values() if entry["op"] == "higher_order.chunked"]
        typed = (entry for entry in new.values() if "type" in entry)
        tensors = {entry["name"] for entry in typed if "dtype" in answer.types[entry["type"]]}
        tensors |= {node.name for node in answer.originals(graph) if loops and is_tensor(node)}
        attrs = [new[loop["args"][0][1:]] for loop in loops]
        for loop, attr in zip(loops, attrs, strict=True):
            _as_op(loop, answer.bodies[attr["subgraph"]]["nodes"], answer.types, tensors)
        dropped = set(map(id, attrs))
        graph["nodes"] = [entry for entry in graph["nodes"] if id(entry) not in dropped]
    return answer


class _Program:
    """One loop, with its body compiled for each layout of the operands that it has met."""

    def __init__(self, text: str) -> None:
        self._parts = json.loads(text)
        self._values = Values(Types())
        self._compiled: dict[Any, list[tuple[Callable[[list[int]], bool], Any]]] = {}

    def decode(self, part: str, tensors: list[torch.Tensor], sizes: list[Any]) -> Any:
        names: dict[str, Any] = {f"tensor{i}": tensor for i, tensor in enumerate(tensors)}
        names |= {f"size{i}": size for i, size in enumerate(sizes)}
        return self._values.decode(self._parts[part], names, str)

    def _body(self, joins: list[Any], *arguments: Any) -> list[Any]:
        """A matmul that sums over the rows gives its operands, for the loop to add in place."""
        *calls, (_, outputs, _) = self._parts["body"]
        products = {name for name, join in zip(outputs, joins, strict=True) if join == "sum"}
        values: dict[str, Any] = {str(i): argument for i, argument in enumerate(arguments)}
        for i, (op, args, kwargs) in list(enumerate(calls))[len(arguments) :]:
            args = self._values.decode(args, values, str)
            kwargs = {key: self._values.decode(item, values, str) for key, item in kwargs.items()}
            deferred = op == "aten.mm.default" and f"%{i}" in products
            values[str(i)] = (
                tuple(args) if deferred else self._values.decode_op(op)(*args, **kwargs)
            )
        return [values[name[1:]] for name in outputs]

    def _compile(self, splits: list[Any], joins: list[Any], inputs: list[Any]) -> Any:
        """`inputs` are a chunk's operands, its length and how many of its rows are kept."""
        mode = FakeTensorMode(shape_env=(shapes := ShapeEnv()))

        def symbol(name: str, value: int) -> Any:
            if value < 2:
                return value
            made = shapes.create_symbol(value, ConstantSource(name), DimDynamic.DYNAMIC)
            return shapes.create_symintnode(made, hint=value, source=ConstantSource(name))

        length = symbol("length", inputs[-2])

        def fake(position: int, x: Any, split: Any) -> Any:
            if not isinstance(x, torch.Tensor):
                return 0 if split else symbol(f"size{position}", x)
            with mode:
                if isinstance(split, list):
                    shape = (length if len(x) else 0, *x.shape[1:])
                    return torch.empty(shape, dtype=x.dtype, device=x.device)
                return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device)

        fakes = [*map(fake, range(len(splits)), inputs, splits), length]
        # Integers that are not symbolic are no inputs of the compiled code.
        varying = [i for i, x in enumerate(fakes) if not isinstance(x, int)]
        symbolic = [i for i, x in enumerate(fakes) if isinstance(x, torch.SymInt)]
        pairs: list[bool] = []

        def traced(*given: Any) -> list[torch.Tensor]:
            *chunk, rows = (
                dict(enumerate(fakes)) | dict(zip(varying, given, strict=True))
            ).values()
            body = functools.partial(self._body, joins)
            parts = run_body(body, splits, joins, chunk, rows, rows if inputs[-1] else 0)
            pairs[:] = [isinstance(part, tuple) for part in parts]
            return [x for part in parts for x in (part if isinstance(part, tuple) else [part])]

        examples = [fakes[i] for i in varying]
        with (
            compile_lock,
            torch._C._DisableAutocast(),
            config.patch(_BODY_SETTINGS),
            torch._guards.tracing(torch._guards.TracingContext(mode)),
        ):
            module = make_fx(traced, select_decomp_table(), tracing_mode="symbolic")(*examples)
            module.graph.eliminate_dead_code()
            module.recompile()
            compiled: Any = compile_fx_inner(module, examples, is_inference=True)
        guards = shapes.produce_guards_expression([fakes[i] for i in symbolic]) or "True"

        @functools.lru_cache(maxsize=256)
        def holds(*sizes: int) -> bool:
            return bool(shapes.evaluate_guards_expression(guards, sizes))

        def run(given: list[Any]) -> list[Any]:
            outputs = iter(compiled([given[i] for i in varying]))
            return [(next(outputs), next(outputs)) if pair else next(outputs) for pair in pairs]

        return lambda given: holds(*(given[i] for i in symbolic)), run

    def step(
        self, splits: list[Any], joins: list[Any], chunk: list[Any], length: int, kept: int
    ) -> Any:
        def layout(x: Any, split: Any) -> Any:
            if not isinstance(x, torch.Tensor):
                return None if split else min(x, 2)
            return x.shape[1:] if isinstance(split, list) else (x.shape, x.stride())

        inputs = [*chunk, length, kept]
        empty = tuple(isinstance(x, torch.Tensor) and not x.numel() for x in chunk)
        devices = tuple((x.dtype, x.device) for x in chunk if isinstance(x, torch.Tensor))
        key = (*map(layout, chunk, splits), empty, devices, min(length, 2), min(kept, 1))
        known = self._compiled.setdefault(key, [])
        run = next((run for accepts, run in known if accepts(inputs)), None)
        if run is None:
            known.append(self._compile(splits, joins, inputs))
            run = known[-1][1]
            compiles.count += 1
        return run(inputs)


_program = functools.cache(_Program)


def _run(text: str, tensors: list[torch.Tensor], sizes: list[int]) -> list[torch.Tensor]:
    program = _program(text)
    operands, splits, joins, rows, chunk_rows = program.decode("arguments", tensors, sizes)
    step = functools.partial(program.step, splits, joins)
    return run_chunks(step, operands, splits, joins, rows, chunk_rows)


def _fake(text: str, tensors: list[torch.Tensor], sizes: list[Any]) -> list[torch.Tensor]:
    results = _program(text).decode("results", tensors, sizes)
    return [torch.empty(shape, dtype=dtype, device=device) for shape, dtype, device in results]


_LIBRARY = torch.library.Library("graphopt", "FRAGMENT")
_LIBRARY.define(
    "chunked(str program, Tensor[] tensors, SymInt[] sizes) -> Tensor[]",
    tags=(torch.Tag.cudagraph_unsafe, torch.Tag.needs_exact_strides),
)
_LIBRARY.impl("chunked", _run, "CompositeExplicitAutograd")
torch.library.register_fake("graphopt::chunked", _fake, lib=_LIBRARY)

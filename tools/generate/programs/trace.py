"""Records a program as a graph in graphopt's JSON, as it is or through PyTorch's functionalization.

It runs on real tensors, which is some twenty times quicker than make_fx.
"""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch._higher_order_ops.auto_functionalize import (
    auto_functionalized_dense,
    auto_functionalized_v2_dense,
)
from torch.utils._python_dispatch import TorchDispatchMode

from . import calls
from .program import Program

Json = dict[str, Any]
_FUNCTIONALIZE = torch._C.DispatchKeySet(torch._C.DispatchKey.Functionalize)
_LAUNCH = {"constant_args_idx": 0, "grid": [(1, 1, 1)], "tma_descriptor_metadata": {}}


def _last_part(value: object) -> str:
    return str(value).removeprefix("torch.")


class Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.nodes: list[Json] = []
        self.types: dict[str, int] = {}
        self.names: dict[int, tuple[str, Tensor]] = {}
        self.uses: dict[str, list[str]] = {}
        self.roots: list[str] = []
        self.paused = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # saves importing Dynamo

    def type_of(self, value: Any) -> int:
        described: Json = {"kind": "none"}
        if isinstance(value, Tensor):
            described = {
                "dtype": _last_part(value.dtype),
                "sizes": list(value.shape),
                "strides": value.stride(),
                "offset": value.storage_offset(),
                "device": "cpu",
            }
        elif isinstance(value, dict):
            items = [self.type_of(item) for item in value.values()]
            described = {"kind": "tuple", "items": items, "keys": list(value)}
        elif value is not None:
            described = {"kind": "tuple", "items": [self.type_of(item) for item in value]}
        return self.types.setdefault(json.dumps(described), len(self.types))

    def encode(self, value: Any, uses: list[str]) -> Any:
        if isinstance(value, Tensor):
            uses.append(self.names[id(value)][0])
            return "%" + uses[-1]
        if isinstance(value, list | torch.Size):
            return [self.encode(item, uses) for item in value]
        if isinstance(value, tuple):
            return {"tuple": [self.encode(item, uses) for item in value]}
        if isinstance(value, dict):
            return {"dict": [self.encode(item, uses) for pair in value.items() for item in pair]}
        if isinstance(value, int) and abs(value) >= 1 << 53:
            return {"int": str(value)}
        for kind, key in (
            (torch.dtype, "dtype"),
            (torch.device, "device"),
            (torch.layout, "enum"),
            (torch.memory_format, "enum"),
            (torch._ops.OpOverload, "op"),
        ):
            if isinstance(value, kind):
                return {key: _last_part(value)}
        return value

    def add(self, stem: str, result: Any, uses: list[str], **members: Any) -> str:
        name = f"{stem.strip('_')}_{len(self.nodes)}"
        self.nodes.append({"name": name, **members, "type": self.type_of(result)})
        self.uses[name] = uses
        if isinstance(result, Tensor):
            self.names[id(result)] = name, result
        elif result is not None:
            for key, item in result.items() if isinstance(result, dict) else enumerate(result):
                self.add("getitem", item, [name], op="operator.getitem", args=["%" + name, key])
        return name

    def record(self, op: str, args: Any, kwargs: Json, result: Any, stays: bool = False) -> None:
        uses: list[str] = []
        members = {
            "args": self.encode(list(args), uses),
            "kwargs": {key: self.encode(value, uses) for key, value in kwargs.items()},
        }
        name = self.add(op.split(".")[1], result, uses, op=op, **members)
        if stays:
            self.roots.append(name)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if not self.paused:
            stays = op._schema.is_mutable or torch.Tag.nondeterministic_seeded in op.tags
            self.record(str(op), args, kwargs or {}, result, stays)
        return result

    @contextlib.contextmanager
    def pause(self) -> Iterator[None]:
        self.paused = True
        try:
            with torch._C._ExcludeDispatchKeyGuard(_FUNCTIONALIZE):
                yield
        finally:
            self.paused = False

    def finish(self, outputs: list[Tensor], keep_dead: bool) -> str:
        uses: list[str] = []
        output = {"name": "output", "op": "output", "args": self.encode(outputs, uses)}
        live = {*uses, *self.roots}
        for node in reversed(self.nodes):
            if node["name"] in live:
                live.update(self.uses[node["name"]])
        nodes = [node for node in self.nodes if keep_dead or node["name"] in live]
        return json.dumps(
            {
                "format": "graphopt",
                "version": 1,
                "ops": [{"schema": schema} for schema in calls.SCHEMAS],
                "types": [json.loads(described) for described in self.types],
                "graphs": [{"slot": "main", "kind": "plain", "nodes": [*nodes, output]}],
            }
        )


def _unwrap(value: Any) -> Any:
    if isinstance(value, list):
        return [_unwrap(item) for item in value]
    if isinstance(value, dict):
        return {key: _unwrap(item) for key, item in value.items()}
    if isinstance(value, Tensor) and torch._is_functional_tensor(value):
        torch._sync(value)
        return torch._from_functional_tensor(value)
    return value


def _replace(old: Any, new: Any) -> None:
    if isinstance(old, list):
        for pair in zip(old, new, strict=True):
            _replace(*pair)
        return
    torch._sync(old)
    torch._functionalize_replace(old, _unwrap(new))
    torch._functionalize_commit_update(old)
    torch._sync(old)


def _describe_view(prefix: str, view: Tensor, bases: list[Tensor]) -> Json:
    """The keywords by which auto_functionalized_v2 passes a written tensor."""
    base = view if view._base is None or view._base.dtype != view.dtype else view._base
    index = next((i for i, known in enumerate(bases) if known is base), len(bases))
    bases[index : index + 1] = [base]
    fields: Json = {"base_index": index}
    if base is not view:
        part, whole = _unwrap(view), _unwrap(base)
        start = part.storage_offset() - whole.storage_offset()
        if part.dim() and part.stride() == whole.stride() and part.shape[:-1] == whole.shape[:-1]:
            start //= part.stride(-1)
            fields |= {"slice_dim": part.dim() - 1, "slice_start": start}
            fields |= {"slice_end": start + part.shape[-1]}
        else:
            fields |= {"size": list(part.shape), "stride": list(part.stride())}
            fields |= {"storage_offset": part.storage_offset()}
    return {f"{prefix}_{key}": value for key, value in fields.items()}


class Traced(calls.Eager):
    """A program's `env` while it is recorded: its calls become the higher-order ops."""

    def __init__(self, recorder: Recorder, functional: bool, v2: bool) -> None:
        self.recorder, self.functional, self.v2 = recorder, functional, v2

    def wrap(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self.wrap(item) for item in value]
        return (
            torch._to_functional_tensor(value) if self.functional and value is not None else value
        )

    def higher_order(self, name: str, body: Any, *args: Any, **kwargs: Any) -> Any:
        kwargs = _unwrap(kwargs)
        with self.recorder.pause():
            result = body(*args, **kwargs)
        self.recorder.record(f"higher_order.{name}", args, kwargs, result, result is None)
        return result

    def pure_kernel(self, index: int, **kwargs: Tensor) -> list[Tensor]:
        keywords = {**_LAUNCH, "kwargs": kwargs, "tensors_to_clone": calls.KERNELS[index][1]}
        clones = self.higher_order(
            "triton_kernel_wrapper_functional", calls.launch_on_clones, kernel_idx=index, **keywords
        )
        return list(self.wrap(list(clones.values())))

    def kernel(self, index: int, **kwargs: Tensor) -> None:
        names = calls.KERNELS[index][1]
        if self.functional:
            _replace([kwargs[name] for name in names], self.pure_kernel(index, **kwargs))
            return
        keywords = {**_LAUNCH, "kwargs": kwargs, "writes": names}
        self.higher_order(
            "triton_kernel_wrapper_mutation", calls.launch, kernel_idx=index, **keywords
        )

    def call_v1(self, op: Any, kwargs: Json) -> list[Any]:
        results = self.higher_order("auto_functionalized", auto_functionalized_dense, op, **kwargs)
        return list(self.wrap(results))

    def pure_custom(self, name: str, **kwargs: Any) -> list[Any]:
        op = getattr(torch.ops.gen, name).default
        return self.call_v1(op, kwargs)[-len(calls.written_names(op)) :]

    def call_v2(self, op: Any, kwargs: Json, bases: list[Tensor]) -> list[Any]:
        for name in calls.written_names(op):
            value = kwargs.pop(name)
            if isinstance(value, Tensor):
                kwargs |= _describe_view(f"_{name}", value, bases)
                continue
            kwargs[f"_{name}_length"] = len(value)
            for i, item in enumerate(value):
                kwargs |= _describe_view(f"_{name}_{i}", item, bases)
        results = self.higher_order(
            "auto_functionalized_v2", auto_functionalized_v2_dense, op, **kwargs, _all_bases=bases
        )
        return list(self.wrap(results))

    def custom(self, name: str, **kwargs: Any) -> Any:
        if not self.functional:
            return super().custom(name, **kwargs)
        op = getattr(torch.ops.gen, name).default
        written = [] if self.v2 else [kwargs[key] for key in calls.written_names(op)]
        results = self.call_v2(op, kwargs, written) if self.v2 else self.call_v1(op, kwargs)
        _replace(written, results[-len(written) :])
        own = results[: -len(written)]
        return own[0] if len(own) == 1 else own


def trace(
    program: Program, functional: bool, v2: bool, keep_dead: bool
) -> tuple[str, list[Tensor]]:
    """The graph, and what it computed: its outputs, then its inputs."""
    inputs = program.make_inputs()
    recorder = Recorder()
    storages = [described.storage for described in program.inputs]
    for tensor, storage in zip(inputs, storages, strict=True):
        shared = {"storage": storage + 1} if storages.count(storage) > 1 else {}
        recorder.roots.append(recorder.add("arg", tensor, [], op="input", **shared))
    env = Traced(recorder, functional, v2)
    with recorder:
        arguments = env.wrap(inputs)
        if functional:
            torch._enable_functionalization(reapply_views=True)
        try:
            outputs = program.function()(env, *arguments)
        finally:
            if functional:
                torch._disable_functionalization()
        outputs = _unwrap(outputs)
        for tensor, final in zip(inputs, _unwrap(arguments), strict=True):
            if final is not tensor:
                tensor.copy_(final)
    return recorder.finish(outputs, keep_dead), outputs + inputs

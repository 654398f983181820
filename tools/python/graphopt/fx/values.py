"""Operators and arguments, to JSON and back."""

import functools
import json
import math
import operator
import re
import struct
from collections.abc import Callable, Iterable, Mapping
from json.encoder import encode_basestring_ascii
from typing import Any

import torch
from torch._higher_order_ops.effects import has_effects
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch.fx import Node
from torch.fx.immutable_collections import immutable_list

from graphopt.fx.types import SYMBOLIC, Types

Json = Any
dumps = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode

_BUILT_IN = ("aten", "prims")
_COLLECTIVES = ("_c10d_functional", "_c10d_functional_autograd", "c10d_functional", "c10d")
# A graph has few distinct values of these types.
_COMMON = {
    bool,
    int,
    float,
    str,
    type(None),
    torch.dtype,
    torch.device,
    torch.layout,
    torch.memory_format,
}
_TAGS = {
    torch.Tag.nondeterministic_seeded: "random",
    torch.Tag.pointwise: "pointwise",
    torch.Tag.dynamic_output_shape: "data_dependent",
    torch.Tag.data_dependent_output: "data_dependent",
}


def _op_name(target: Any) -> str:
    if isinstance(target, OpOverload | OpOverloadPacket):
        return str(target)
    if isinstance(target, HigherOrderOperator):
        return f"{target.namespace}.{target.name()}"
    name = getattr(target, "__name__", type(target).__name__)
    if getattr(operator, name, None) is target:
        return f"operator.{name}"
    module = "torch" if getattr(torch, name, None) is target else getattr(target, "__module__", "")
    return re.sub(r"[^\w.]", "_", f"py.{module or 'unknown'}.{name}")


def _declaration(op: OpOverload) -> Json:
    tags = {_TAGS[tag] for tag in op.tags if tag in _TAGS}
    if op.namespace in _COLLECTIVES:
        tags.add("collective")
    elif has_effects(op) or op in torch.fx.node._side_effectful_functions:
        tags.add("effect")
    return {"schema": str(op._schema), **({"tags": sorted(tags)} if tags else {})}


def _register(table: dict[str, Any], text: str, value: object) -> str:
    """Enters an object under its text, with a suffix if another object has the same."""
    key, count = text, 0
    while table.setdefault(key, value) is not value:
        count += 1
        key = f"{text}_{count}"
    return key


class Values:
    """Remembers what it encoded, so that objects with no JSON form come back as themselves."""

    def __init__(self, types: Types) -> None:
        self.declarations: list[Json] = []
        self._types = types
        self.op_names: dict[int, str] = {}  # by id
        self._ops: dict[str, Any] = {}
        self._opaque: dict[str, Any] = {}
        self._symbolic: dict[str, Any] = {}
        self._texts: dict[Any, str] = {}

    def encode_op(self, target: Any) -> str:
        name = self.op_names.get(id(target))
        if name is None:
            name = self.op_names[id(target)] = _register(self._ops, _op_name(target), target)
            if isinstance(target, OpOverload) and target.namespace not in _BUILT_IN:
                self.declarations.append(_declaration(target))
        return name

    def decode_op(self, name: str) -> Any:
        if name not in self._ops:
            first, *rest = name.split(".")
            root = operator if first == "operator" else getattr(torch.ops, first)
            if name.startswith("py.torch."):
                root, rest = torch, rest[1:]
            self._ops[name] = functools.reduce(getattr, rest, root)
        return self._ops[name]

    def items_text(self, items: Iterable[Any]) -> str:
        """The JSON of `encode`, without the brackets. Most items are nodes, sizes or lists of
        sizes, which are found by their `repr`, since 1 == 1.0 == True."""
        texts = []
        for item in items:
            if (kind := type(item)) is Node:
                texts.append(f'"%{item.name}"')
            elif kind is int and -(2**30) < item < 2**30:
                texts.append(str(item))
            elif kind is immutable_list and item and type(item[-1]) is int:
                texts.append(self._texts.get(repr(item)) or self._list_text(item))
            else:
                texts.append(self._text(item))
        return ",".join(texts)

    def keywords_text(self, kwargs: Mapping[str, Any]) -> str:
        return ",".join(
            [
                f"{encode_basestring_ascii(name)}:{self._text(value)}"
                for name, value in kwargs.items()
            ]
        )

    def _list_text(self, items: list[Any]) -> str:
        text = f"[{self.items_text(items)}]"
        if all(type(item) is int for item in items):
            self._texts[repr(items)] = text
        return text

    def _text(self, value: Any) -> str:
        kind = type(value)
        if kind not in _COMMON:
            is_list = isinstance(value, list)
            return f"[{self.items_text(value)}]" if is_list else dumps(self.encode(value))
        key = (kind, struct.pack("d", value) if kind is float else value)  # 0.0 == -0.0
        if (text := self._texts.get(key)) is None:
            text = self._texts[key] = dumps(self.encode(value))
        return text

    def encode(self, value: Any) -> Json:
        if isinstance(value, Node):
            return "%" + value.name
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, int):
            return int(value) if abs(value) < 2**53 else {"int": str(value)}
        if isinstance(value, list):
            return [self.encode(item) for item in value]
        if isinstance(value, str):
            return {"str": value} if value.startswith("%") else value
        if isinstance(value, float):
            minus_nan = math.isnan(value) and math.copysign(1, value) < 0
            return {"float": "-nan" if minus_nan else repr(float(value))}
        return self._encode_rare(value)

    def _encode_rare(self, value: Any) -> Json:
        if isinstance(value, torch.dtype):
            return {"dtype": str(value).removeprefix("torch.")}
        if isinstance(value, torch.device):
            return {"device": str(value)}
        if isinstance(value, torch.layout | torch.memory_format):
            return {"enum": str(value).removeprefix("torch.")}
        if isinstance(value, tuple):
            return {"tuple": self.encode(list(value))}
        if isinstance(value, dict):
            return {"dict": self.encode([part for pair in value.items() for part in pair])}
        if isinstance(value, slice):
            return {"slice": self.encode([value.start, value.stop, value.step])}
        if isinstance(value, complex):
            return {"complex": self.encode([value.real, value.imag])}
        if value is Ellipsis:
            return {"ellipsis": None}
        if isinstance(value, OpOverload | OpOverloadPacket | HigherOrderOperator):
            return {"op": self.encode_op(value)}
        if isinstance(value, SYMBOLIC):
            text = str(self._types.size(value))
            self._symbolic[text] = value
            return {"sym": text}
        text = re.sub(r" at 0x[0-9a-f]+", "", " ".join(repr(value).split()))
        return {"opaque": _register(self._opaque, text, value)}

    def decode(self, value: Json, nodes: Mapping[str, Node], sym: Callable[[str], Any]) -> Any:
        """`sym` gives the argument for a symbolic size that is not a node."""
        if isinstance(value, str):
            return nodes[value[1:]] if value.startswith("%") else value
        if isinstance(value, list):
            return [self.decode(item, nodes, sym) for item in value]
        if not isinstance(value, dict):
            return value
        ((kind, body),) = value.items()
        if isinstance(body, list):
            return _CONTAINERS[kind](self.decode(body, nodes, sym))
        if kind == "op":
            return self.decode_op(body)
        if kind == "opaque":
            return self._opaque[body]
        if kind == "sym":
            return self._symbolic[body] if body in self._symbolic else sym(body)
        return _SCALARS[kind](body)


_CONTAINERS: dict[str, Callable[[list[Any]], Any]] = {
    "tuple": tuple,
    "dict": lambda parts: dict(zip(parts[::2], parts[1::2], strict=True)),
    "slice": lambda parts: slice(*parts),
    "complex": lambda parts: complex(*parts),
}
_SCALARS: dict[str, Callable[[Any], Any]] = {
    "str": str,
    "int": int,
    "float": float,
    "device": torch.device,
    "dtype": lambda name: getattr(torch, name),
    "enum": lambda name: getattr(torch, name),
    "ellipsis": lambda _: Ellipsis,
}

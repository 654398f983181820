"""What a kernel may be specialised for: what holds of its arguments at each of its launches.

The rules are Triton's: pointers aligned to 16 bytes, integers that are multiples of 16 or equal
to 1. Only what holds at every size counts, as that 16*s0 is a multiple of 16.
"""

import ast
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

Json = dict[str, Any]

ALIGNMENT = 16


class Unsupported(Exception):
    """The stubs cannot launch this kernel."""


def parse_type(text: str) -> Any:
    """A parameter's type as Triton's signatures have it: a name, or a tuple of types."""
    if "tensordesc" in text or "TmaDesc" in text:
        raise Unsupported("it takes a tensor descriptor made on the host")
    stack: list[list[Any]] = [[]]
    for token in re.findall(r"[()]|[^(),]+", text):
        if token == "(":
            stack.append([])
        else:
            item = tuple(stack.pop()) if token == ")" else token
            stack[-1].append(item)
    return stack[0][0]


def leaves(kind: Any, path: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], str]]:
    if isinstance(kind, tuple):
        for index, item in enumerate(kind):
            yield from leaves(item, (*path, index))
    else:
        yield path, kind


def _item(value: Any, path: tuple[int, ...]) -> Any:
    for index in path:
        value = (value["tuple"] if isinstance(value, dict) else value)[index]
    return value


def _is_node(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("%")


def _known(value: Any, types: Mapping[str, Json]) -> Any:
    """The constant behind an argument: its own value, or that of a node that has only one."""
    if _is_node(value):
        constant = types.get(value[1:], {}).get("value")
        return int(str(constant)) if re.fullmatch(r"-?\d+", str(constant)) else value
    if isinstance(value, dict) and "float" in value:
        return float(value["float"])
    return value


def _size(value: Any, types: Mapping[str, Json]) -> Any:
    """An integer argument as a number, or as the text of a symbolic size."""
    if _is_node(value):
        return types.get(value[1:], {}).get("value", "?")
    return value.get("sym", value.get("int", "?")) if isinstance(value, dict) else value


def divisor(size: object) -> int:
    """A number that divides it at any values of its symbols: 16 for `16*s0 + 32`, and 0 for 0."""

    def factor(node: ast.expr) -> int:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.UnaryOp(ast.USub(), operand):
                return factor(operand)
            case ast.BinOp(left, ast.Add() | ast.Sub(), right):
                return math.gcd(factor(left), factor(right))
            case ast.BinOp(left, ast.Mult(), right):
                return factor(left) * factor(right)
        return 1

    return 1 if size == "?" else factor(ast.parse(str(size), mode="eval").body)


def _assumptions(kind: str, values: list[Any], types: Mapping[str, Json]) -> Json:
    """What holds of an argument's `values`, of which there is one for each config."""
    if kind.startswith("*"):
        offset = types.get(values[0][1:], {}).get("offset", "?") if _is_node(values[0]) else "?"
        bits = re.search(r"\d+", kind)
        width = max(int(bits.group()) // 8, 1) if bits else 1
        return {"multiple_of": ALIGNMENT} if divisor(offset) * width % ALIGNMENT == 0 else {}
    if kind[0] not in "iu" or kind in ("i1", "u1"):
        return {}
    sizes = [_size(value, types) for value in values]
    if all(str(size) == "1" for size in sizes):
        return {"equals": 1}
    return {"multiple_of": ALIGNMENT} if all(divisor(s) % ALIGNMENT == 0 for s in sizes) else {}


def variant_of(kernel: Json, launch: Json, types: Mapping[str, Json], generic: bool) -> Json:
    """The `args` and `constexprs` of the compiled form that suits a launch.

    `types` maps the names of the graph's nodes to their types.
    """
    pairs = launch["kwargs"]["kwargs"]["dict"]
    given = dict(zip(pairs[::2], pairs[1::2], strict=True))
    constants = kernel.get("constants", {})
    bindings = [{**constants, **c.get("kwargs", {}), **given} for c in kernel["configs"]]
    # Any other keyword is an option for the compiler, such as launch_cooperative_grid.
    params = {param["name"]: parse_type(param["type"]) for param in kernel["params"]}
    params |= {name: "constexpr" for name in given if name not in params}
    args, constexprs = [], {}
    for name, whole in params.items():
        for path, kind in leaves(whole):
            if kind != "constexpr":
                values = [_item(binding[name], path) for binding in bindings if name in binding]
                arg: Json = {"name": name, "type": kind} | ({"path": list(path)} if path else {})
                args.append(arg if generic else arg | _assumptions(kind, values, types))
            elif name in given and not path:
                constexprs[name] = _known(given[name], types)
                if _is_node(constexprs[name]) or isinstance(constexprs[name], dict | list):
                    raise Unsupported(f"its compile-time argument {name} is not a constant")
            elif name in given and _item(given[name], path) is not None:
                raise Unsupported(f"its tuple {name} mixes tensors with compile-time values")
    return {"args": args, "constexprs": constexprs}


def _strictness(variant: Json) -> tuple[int, int]:
    assumed = sum("multiple_of" in arg or "equals" in arg for arg in variant["args"])
    return len(variant["constexprs"]), assumed


def kernel_variants(module: Json, index: int, generic: bool) -> list[Json]:
    """The distinct variants that the launches of a kernel need, the most specialised first."""
    variants: list[Json] = []
    for graph in module["graphs"]:
        launches = [node for node in graph["nodes"] if node.get("kernel") == index]
        if not launches:
            continue
        types = {n["name"]: module["types"][n["type"]] for n in graph["nodes"] if "type" in n}
        for launch in launches:
            variant = variant_of(module["kernels"][index], launch, types, generic)
            if variant not in variants:
                variants.append(variant)
    return sorted(variants, key=_strictness, reverse=True)

"""What a kernel may be specialised for: what holds of its arguments at each of its launches.

The rules are Triton's: pointers aligned to 16 bytes, integers that are multiples of 16 or equal
to 1. Only what holds at every size counts, so nothing symbolic is specialised.
"""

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


def _assumptions(kind: str, value: Any, types: Mapping[str, Json]) -> Json:
    if kind.startswith("*"):
        offset = types.get(value[1:], {}).get("offset") if _is_node(value) else None
        bits = re.search(r"\d+", kind)
        width = max(int(bits.group()) // 8, 1) if bits else 1
        aligned = type(offset) is int and offset * width % ALIGNMENT == 0
        return {"multiple_of": ALIGNMENT} if aligned else {}
    value = _known(value, types)
    if type(value) is not int or kind[0] not in "iu" or kind in ("i1", "u1"):
        return {}
    if value == 1:
        return {"equals": 1}
    return {"multiple_of": ALIGNMENT} if value % ALIGNMENT == 0 else {}


def variant_of(kernel: Json, launch: Json, types: Mapping[str, Json], generic: bool) -> Json:
    """The `args` and `constexprs` of the compiled form that suits a launch.

    `types` maps the names of the graph's nodes to their types.
    """
    pairs = launch["kwargs"]["kwargs"]["dict"]
    given = dict(zip(pairs[::2], pairs[1::2], strict=True))
    tuned = {name for config in kernel["configs"] for name in config.get("kwargs", {})}
    values = {**kernel.get("constants", {}), **given}
    args, constexprs = [], {}
    for param in kernel["params"]:
        name = param["name"]
        for path, kind in leaves(parse_type(param["type"])):
            if kind != "constexpr":
                arg: Json = {"name": name, "type": kind} | ({"path": list(path)} if path else {})
                if not generic and name not in tuned:
                    arg |= _assumptions(kind, _item(values[name], path), types)
                args.append(arg)
            elif name in given and not path:
                constexprs[name] = _known(given[name], types)
                if _is_node(constexprs[name]) or isinstance(constexprs[name], dict | list):
                    raise Unsupported(f"its compile-time argument {name} is not a constant")
            elif name in given and _item(given[name], path) is not None:
                raise Unsupported(f"its tuple {name} mixes tensors with compile-time values")
    return {"args": args, "constexprs": constexprs}


def _strictness(variant: Json) -> int:
    return sum("multiple_of" in arg or "equals" in arg for arg in variant["args"])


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

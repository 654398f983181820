"""Breaks rewrites on purpose, in the ways that a wrong pass would."""

import json
import random
import re
from typing import Any

Json = dict[str, Any]
_WRITES = re.compile(
    r"aten\.(\w*scatter\w*|index_(put|copy|add)|copy|add|mul)\.|functional|auto_functionalized"
)
_VIEWS = re.compile(r"aten\.(slice|select|permute|view|diagonal|as_strided|unsqueeze|expand)\.")
# The arguments that say where a part lies.
_POSITIONS = {
    "aten.select.int": [2],
    "aten.select_scatter.default": [3],
    "aten.slice.Tensor": [2, 3],
    "aten.slice_scatter.default": [3, 4],
    "aten.as_strided.default": [3],
}


def _operands(value: Any) -> list[str]:
    """In the order that marks count them."""
    if isinstance(value, str):
        return [value[1:]] if value.startswith("%") else []
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [name for item in items for name in _operands(item)]


def operands_of(node: Json) -> list[str]:
    return _operands([node.get("args"), node.get("kwargs")])


def _force_mark(module: Json, nodes: list[Json], rng: random.Random) -> bool:
    """Writes in place where `reinplace` would not."""
    writes = [n for n in nodes if _WRITES.search(n["op"]) and "_." not in n["op"]]
    writes = [n for n in writes if operands_of(n) and "in_place" not in n and "fresh" not in n]
    if not writes:
        return False
    node = rng.choice(writes)
    node["in_place"] = [0 if "aten" in node["op"] else rng.randrange(len(operands_of(node)))]
    return True


def _drop_clone(module: Json, nodes: list[Json], rng: random.Random) -> bool:
    def layout(node: Json) -> tuple[Any, Any]:
        described = module["types"][node["type"]]
        return described.get("strides"), described.get("offset")

    by_name = {node["name"]: node for node in nodes}
    clones = [n for n in nodes if n["op"] == "aten.clone.default"]
    clones = [n for n in clones if layout(n) == layout(by_name[operands_of(n)[0]])]
    if not clones:
        return False
    rng.choice(clones).update(op="aten.alias.default", kwargs={})
    return True


def _is_write(node: Json) -> bool:
    return "in_place" in node or "_." in node["op"] or node["op"].endswith("mutation")


def _drop_write(module: Json, nodes: list[Json], rng: random.Random) -> bool:
    used = {name for node in nodes for name in operands_of(node)}
    writes = [n for n in nodes if _is_write(n) and n["name"] not in used]
    if writes:
        nodes.remove(rng.choice(writes))
    return bool(writes)


def _delay_reader(module: Json, nodes: list[Json], rng: random.Random) -> bool:
    """Runs a node as late as its users allow, if that takes it past a write."""
    operands = [operands_of(node) for node in nodes]
    moves = []
    for i, node in enumerate(nodes[:-1]):
        users = (k for k in range(i + 1, len(nodes)) if node["name"] in operands[k])
        end = next(users, len(nodes) - 1)
        if (
            operands[i]
            and not _VIEWS.search(node["op"])
            and any(map(_is_write, nodes[i + 1 : end]))
        ):
            moves.append((i, end - 1))
    if moves:
        start, end = rng.choice(moves)
        nodes.insert(end, nodes.pop(start))
    return bool(moves)


def _swap_operand(module: Json, nodes: list[Json], rng: random.Random) -> bool:
    """Passes another tensor of the same type, often an older version of the right one."""
    types = {node["name"]: node.get("type") for node in nodes}
    swaps = [
        (node["args"], slot, other["name"])
        for i, node in enumerate(nodes)
        for slot, argument in enumerate(node.get("args", []))
        if isinstance(argument, str) and argument[1:] in types and "getitem" not in node["op"]
        for other in nodes[:i]
        if other.get("type") == types[argument[1:]] and other["name"] != argument[1:]
    ]
    if swaps:
        arguments, slot, name = rng.choice(swaps)
        arguments[slot] = f"%{name}"
    return bool(swaps)


def _shift_view(module: Json, nodes: list[Json], rng: random.Random) -> bool:
    """Takes or writes the part next to the right one, and leaves the annotations as they were."""
    shifts = [
        (node["args"], slots)
        for node in nodes
        if (slots := _POSITIONS.get(node["op"])) and len(node["args"]) > slots[-1]
        if all(isinstance(node["args"][slot], int) for slot in slots) and node["args"][slots[0]] > 0
    ]
    if shifts:
        arguments, slots = rng.choice(shifts)
        for slot in slots:
            arguments[slot] -= 1
    return bool(shifts)


def _swap_draws(module: Json, nodes: list[Json], rng: random.Random) -> bool:
    draws = [i for i, node in enumerate(nodes) if node["op"].startswith("aten.randint.")]
    if len(draws) > 1:
        nodes.insert(draws[0], nodes.pop(draws[-1]))
    return len(draws) > 1


def break_rewrite(text: str, rng: random.Random) -> str | None:
    """The JSON of a rewritten graph with one change, which may or may not alter what it does."""
    module = json.loads(text)
    nodes = module["graphs"][-1]["nodes"]
    changes = [_force_mark, _force_mark, _drop_clone, _drop_write, _delay_reader]
    changes += [_swap_operand, _shift_view, _swap_draws]
    rng.shuffle(changes)
    return json.dumps(module) if any(change(module, nodes, rng) for change in changes) else None

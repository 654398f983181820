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


def _operands(value: Any) -> list[str]:
    """In the order that marks count them."""
    if isinstance(value, str):
        return [value[1:]] if value.startswith("%") else []
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [name for item in items for name in _operands(item)]


def _operands_of(node: Json) -> list[str]:
    return _operands([node.get("args"), node.get("kwargs")])


def _force_mark(module: Json, nodes: list[Json], rng: random.Random) -> bool:
    """Writes in place where `reinplace` would not."""
    writes = [n for n in nodes if _WRITES.search(n["op"]) and "_." not in n["op"]]
    writes = [n for n in writes if _operands_of(n) and "in_place" not in n and "fresh" not in n]
    if not writes:
        return False
    node = rng.choice(writes)
    node["in_place"] = [0 if "aten" in node["op"] else rng.randrange(len(_operands_of(node)))]
    return True


def _drop_clone(module: Json, nodes: list[Json], rng: random.Random) -> bool:
    def layout(node: Json) -> tuple[Any, Any]:
        described = module["types"][node["type"]]
        return described.get("strides"), described.get("offset")

    by_name = {node["name"]: node for node in nodes}
    clones = [n for n in nodes if n["op"] == "aten.clone.default"]
    clones = [n for n in clones if layout(n) == layout(by_name[_operands_of(n)[0]])]
    if not clones:
        return False
    rng.choice(clones).update(op="aten.alias.default", kwargs={})
    return True


def _is_write(node: Json) -> bool:
    return "in_place" in node or "_." in node["op"] or node["op"].endswith("mutation")


def _drop_write(module: Json, nodes: list[Json], rng: random.Random) -> bool:
    used = {name for node in nodes for name in _operands_of(node)}
    writes = [n for n in nodes if _is_write(n) and n["name"] not in used]
    if writes:
        nodes.remove(rng.choice(writes))
    return bool(writes)


def _delay_reader(module: Json, nodes: list[Json], rng: random.Random) -> bool:
    """Runs a node as late as its users allow, if that takes it past a write."""
    operands = [_operands_of(node) for node in nodes]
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


def break_rewrite(text: str, rng: random.Random) -> str | None:
    """The JSON of a rewritten graph with one change, which may or may not alter what it does."""
    module = json.loads(text)
    nodes = module["graphs"][-1]["nodes"]
    changes = [_force_mark, _force_mark, _drop_clone, _drop_write, _delay_reader]
    rng.shuffle(changes)
    return json.dumps(module) if any(change(module, nodes, rng) for change in changes) else None

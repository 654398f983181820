"""Finds the statements that register the custom ops which a reproducer calls."""

import ast
import itertools
import re
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

_CALL = re.compile(r"torch\.ops\.(?!aten\.|prims\.|higher_order\.)(\w+)\.(\w+)")
REGISTERS = re.compile(r"(custom_op|triton_op|define|impl)\(|register_(fake|kernel|autograd|vmap)")


def _bound(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {(alias.asname or alias.name).partition(".")[0] for alias in statement.names}
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        return _names(statement, ast.Store)
    return set()


def _names(statement: ast.stmt, use: type) -> set[str]:
    return {n.id for n in ast.walk(statement) if isinstance(n, ast.Name) and type(n.ctx) is use}


def _needed(statement: ast.stmt) -> set[str]:
    parameters = {node.arg for node in ast.walk(statement) if isinstance(node, ast.arg)}
    return _names(statement, ast.Load) - _names(statement, ast.Store) - parameters - {"torch"}


def _registering(text: str, named: re.Pattern[str]) -> list[str]:
    """The top-level statements that register the op, with all that they name."""
    body: list[ast.stmt] = []
    for part in ast.parse(text).body:
        body += [ast.Import([a]) for a in part.names] if isinstance(part, ast.Import) else [part]
    texts = {statement: ast.unparse(statement) for statement in body}
    registering = [statement for statement in body if REGISTERS.search(texts[statement])]
    kept = {s for s in registering if named.search(texts[s])} or set(registering)
    made = set().union(*map(_bound, kept))  # as `op`, of `op.register_fake(...)`
    kept |= {s for s in registering if any(re.search(rf"(^|@|\(){n}\b", texts[s]) for n in made)}
    size = 0
    while size != (size := len(kept)):
        needed = set().union(*map(_needed, kept))
        kept |= {statement for statement in body if _bound(statement) & needed}
    return [texts[statement] for statement in body if statement in kept]


def _local_modules() -> Iterator[str]:
    installed = sysconfig.get_path("stdlib"), str(Path(__file__).parents[1])
    for name, module in list(sys.modules.items()):
        file = str(getattr(module, "__dict__", {}).get("__file__"))
        is_local = not (file.startswith(installed) or re.search("(site|dist)-packages", file))
        if is_local and name != "__main__" and file.endswith(".py") and Path(file).is_file():
            yield Path(file).read_text(errors="replace")


def custom_op_definitions(code: str, script: str) -> str:
    """For the ops that `code` calls: from the script, a module of the user's, or a package."""
    parts: list[str] = []
    for space, op in sorted(set(_CALL.findall(code))):
        names = re.compile(rf"""['"]{space}(::|['"])"""), re.compile(rf"""(::|['"]){op}\b""")
        texts = itertools.chain([script], _local_modules())
        text = next((text for text in texts if all(name.search(text) for name in names)), "")
        parts += _registering(text, names[1]) or [f"import {space}"] * (space in sys.modules)
    return "\n".join(dict.fromkeys(parts))

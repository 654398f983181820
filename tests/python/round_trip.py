"""Checks that JSON -> JSON changes no byte, and that text -> JSON -> text loses nothing.

The two texts are compared with Python's own parser, so the check shares no code with the reader.
"""

import ast
import re
import subprocess

# A node's name, its annotation and its call, as Python sees them.
Statement = tuple[str, str, str]


def annotation_of(node: ast.expr | None) -> str:
    text = node.value if isinstance(node, ast.Constant) else ast.unparse(node) if node else ""
    return str(text).replace("[()]", "[]")


def is_release(node: ast.Assign) -> bool:
    return isinstance(node.value, ast.Constant) and node.value.value is None


def outputs_of(value: ast.expr | None) -> str:
    if isinstance(value, ast.Call):  # pytree.tree_unflatten(outputs, spec)
        value = value.args[0]
    items = value.elts if isinstance(value, ast.List | ast.Tuple) else [value] if value else []
    return ", ".join(map(ast.dump, items))


def statements_of(function: ast.FunctionDef) -> list[Statement]:
    found = [(arg.arg, annotation_of(arg.annotation), "input") for arg in function.args.args[1:]]
    declared: dict[str, str] = {}
    for node in function.body:
        if isinstance(node, ast.AnnAssign):
            name, annotation = ast.unparse(node.target), annotation_of(node.annotation)
            if node.value:
                found.append((name, annotation, ast.dump(node.value)))
            else:
                declared[name] = annotation
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Tuple):
            names = map(ast.unparse, node.targets[0].elts)  # the real inputs, unpacked
            found = [(name, declared.get(name, ""), "input") for name in names]
        elif isinstance(node, ast.Assign) and not is_release(node):
            found.append((ast.unparse(node.targets[0]), "", ast.dump(node.value)))
        elif isinstance(node, ast.Return):
            found.append(("return", "", outputs_of(node.value)))
    return found


def statements(text: str) -> list[Statement]:
    text = re.sub(r"class <lambda>", "class Lambda", text)
    text = re.sub(r"(: \w+)\[\]", r"\1[()]", text)  # old dumps do not quote a scalar's type
    text = re.sub(r'(: "\w+)\[\(\)\]', r"\1[]", text)
    functions = (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef))
    return [each for node in functions if node.name == "forward" for each in statements_of(node)]


def convert(graphopt: str, text: str, form: str) -> str:
    command = [graphopt, f"--emit={form}", "-"]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    if done.returncode:
        raise ValueError(done.stderr)
    return done.stdout


def losses(graphopt: str, text: str) -> list[str]:
    """What became different. A type may gain what was inferred."""
    json = convert(graphopt, text, "json")
    found = [] if convert(graphopt, json, "json") == json else ["JSON -> JSON changes it"]
    before, after = statements(text), statements(convert(graphopt, json, "fx"))
    if len(before) != len(after):
        found.append(f"{len(before)} nodes became {len(after)}")
    for old, new in zip(before, after, strict=False):
        if (old[0], old[2]) != (new[0], new[2]) or not new[1].startswith(old[1]):
            found.append(f"{old} became {new}")
    return found

"""Writes a graph of Dynamo's as a function that Dynamo can trace again, and a person can read."""

import ast
import keyword
import re
import sys
import types
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

# Dynamo turns these calls into higher-order ops, which it cannot take as input.
_SPELLINGS = {
    r"torch\.ops\.higher_order\.invoke_subgraph\((\w+), '\w+',? ?": (
        r"torch.compiler.nested_compile_region(\1)("
    ),
    r"torch\.ops\.higher_order\.tag_activation_checkpoint\(": "torch.utils.checkpoint.checkpoint(",
    r"torch\.ops\.higher_order\.cond\(": "torch.cond(",
    r"\bdevice\(type='(\w+)'\)": r"torch.device('\1')",
    r"\bdevice\(type='(\w+)', index=(\d+)\)": r"torch.device('\1:\2')",
}
_TRACEABLE = "cond", "while_loop", "invoke_subgraph", "tag_activation_checkpoint"
_IMPORTED = "torch", "math", "operator", "inf", "nan", "device", "f"


def _plain_name(node: Node, taken: set[str]) -> str:
    """ "l_self_modules_mix_parameters_weight_" is "mix_weight"."""
    name = re.sub(r"^[lg]_(self_)?|(modules|parameters|buffers)_|^import_\w+?_dot_", "", node.name)
    stem = "_".join(re.sub(r"_\d+$", "", name.strip("_")).split("_")[-3:]).strip("_")
    if not stem.isidentifier() or keyword.iskeyword(stem) or stem in (*_IMPORTED, "slice"):
        stem = f"x{stem}" if stem[:1].isdigit() else f"{stem}_"
    name, count = stem, 0
    while name in taken:
        count += 1
        name = f"{stem}_{count}"
    taken.add(name)
    return name


def _is_opaque(node: Node) -> bool:
    """Whether the call has no spelling in plain PyTorch, as a custom autograd.Function has not."""
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        return node.target.name() not in _TRACEABLE
    return node.op == "call_module"


def _wrap(module: GraphModule, node: Node) -> tuple[Any, list[Node]]:
    """A function that Dynamo leaves to AOTAutograd, and its arguments."""
    operands = [operand for operand in node.all_input_nodes if operand.op != "get_attr"]
    target: Any = module.get_submodule(node.target) if node.op == "call_module" else node.target

    def opaque(*values: Any) -> Any:
        given = dict(zip(operands, values, strict=True))
        args, kwargs = map_arg(
            (node.args, node.kwargs),
            lambda n: given[n] if n in given else getattr(module, n.target),
        )
        return target(*args, **kwargs)

    return torch.compiler.allow_in_graph(opaque), operands


class _Tidy(ast.NodeTransformer):
    """Writes `x[slice(2, None, None)]` as `x[2:]`, and calls subgraphs by their own names."""

    def __init__(self, aliases: dict[str, str]) -> None:
        self._aliases = aliases

    def visit_Name(self, node: ast.Name) -> ast.Name:
        return ast.Name(self._aliases.get(node.id, node.id), node.ctx)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        def tidy(index: ast.expr) -> ast.expr:
            if isinstance(index, ast.Tuple):
                return ast.Tuple(list(map(tidy, index.elts)))
            if isinstance(index, ast.Call) and ast.unparse(index.func) == "slice":
                return ast.Slice(*(None if ast.unparse(a) == "None" else a for a in index.args))
            return index

        node.slice = tidy(node.slice)
        return self.generic_visit(node)


def _define(name: str, module: GraphModule, scope: dict[str, Any], texts: list[str]) -> None:
    graph, taken = Graph(), set(scope)
    new: dict[Node, Node] = {}
    for node in module.graph.nodes:
        if node.op == "get_attr" and all(map(_is_opaque, node.users)):
            continue
        if _is_opaque(node):
            function, operands = _wrap(module, node)
            function.__name__, function.__module__ = f"opaque_{id(function):x}", "opaque"
            new[node] = graph.call_function(function, tuple(new[operand] for operand in operands))
        else:
            new[node] = graph.node_copy(node, new.__getitem__)
        made = new[node]
        made.name, made.type = _plain_name(node, taken), None
        if node.op == "placeholder":
            made.target = made.name
    code = graph.python_code("self")
    scope.update(code.globals)
    lines, aliases = [], {}
    for line in code.src.strip().splitlines():
        line = re.sub(r";  (\w+ = )+None$", "", line.rstrip())
        if found := re.fullmatch(r"    (\w+) = self\.(\w+)", line):
            inner = getattr(module, found[2])
            unique = f"{found[2]}_of_{name}"
            if not isinstance(inner, GraphModule):
                scope[unique] = inner
            elif not any(text.startswith(f"def {unique}(") for text in texts):
                _define(unique, inner, scope, texts)
            aliases[found[1]] = unique
            continue
        for pattern, spelling in _SPELLINGS.items():
            line = re.sub(pattern, spelling, line)
        if line and not line.startswith("torch.fx._symbolic_trace.wrap"):
            lines.append(line)
    # A call whose result nothing takes needs no name.
    unused = [made.name for made in graph.nodes if made.op.startswith("call_") and not made.users]
    lines = [re.sub(rf"^    ({'|'.join(unused)}) = ", "    ", line) for line in lines]
    text = re.sub(r"^def forward\(self,? ?", f"def {name}(", "\n".join(lines), flags=re.M)
    texts.append(ast.unparse(_Tidy(aliases).visit(ast.parse(text))))


def new_module(**names: Any) -> dict[str, Any]:
    """Globals to run code in. Dynamo may import them by their module's name."""
    module = sys.modules["reproducer"] = types.ModuleType("reproducer")
    vars(module).update(names)
    return vars(module)


def python_source(module: GraphModule) -> tuple[str, dict[str, Any]]:
    """The text defines `f`. The names are those that it uses and does not define, but `torch`."""
    scope: dict[str, Any] = {}
    texts: list[str] = []
    _define("f", module, scope, texts)
    text = "\n\n\n".join(texts)
    for name in set(re.findall(r"torch\._C\._nn\.(\w+)\(", text)):
        if getattr(torch.nn.functional, name, None) is getattr(torch._C._nn, name):
            text = text.replace(f"torch._C._nn.{name}(", f"torch.nn.functional.{name}(")
    used = set(re.findall(r"(?<![\w.])\w+\b(?! ?=)", text)) - {"torch"}
    return text, {name: value for name, value in scope.items() if name in used}

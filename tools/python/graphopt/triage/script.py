"""The script itself as a reproducer, for a fault that no single graph shows.

Its statements run once in eager and once compiled, and note a value in the list `seen`.
"""

import ast
import contextlib
import copy
import dataclasses
import io
import random
import re
import sys
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from graphopt.triage.compare import Fault, raised
from graphopt.triage.shrink import Attempt, bisect_away
from graphopt.triage.source import new_module

# Cutting statements out around these could change what is written or removed.
_TOUCHES_OUTSIDE = re.compile(
    r"\b(open|shutil|subprocess|socket|requests|urllib|Path)\b|\bos\.(?!environ|getenv)|\.(save|dump)\w*\("
)
_DEFINITIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef
_IMPORTS = ast.Import, ast.ImportFrom


def custom_op_definitions(text: str) -> str:
    """The script's top-level statements that register ops."""
    statements = [ast.unparse(statement) for statement in ast.parse(text).body]
    registers = re.compile(r"\blibrary\b|custom_op|\.register_\w+|\.(define|impl)\(")
    found = [statement for statement in statements if registers.search(statement)]
    named = set(re.findall(r"\w+", "\n".join(found)))
    imports = [s for s in statements if re.match(r"(from|import) ", s) and s != "import torch"]
    return "\n".join(
        [s for s in imports if named & set(re.findall(r"\w+", s)[-8:]) - {"torch"}] + found
    )


def _flattened(body: list[ast.stmt]) -> list[ast.stmt]:
    """Without the docstring, and with `if __name__ == "__main__": main()` spelt out."""
    flat: list[ast.stmt] = []
    for statement in body:
        if isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test):
            flat += statement.body
        elif not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)):
            flat.append(statement)
    for main in flat:
        if isinstance(main, ast.FunctionDef) and ast.unparse(flat[-1]) == f"{main.name}()":
            scoped = any(
                isinstance(n, ast.Return | ast.Nonlocal)
                for s in main.body
                if not isinstance(s, _DEFINITIONS)
                for n in ast.walk(s)
            )
            nested = any(isinstance(n, ast.Nonlocal) for n in ast.walk(main))
            if not (scoped or nested or main.decorator_list or main.args.args):
                return [statement for statement in flat[:-1] if statement is not main] + main.body
    return flat


def _seen(value: ast.expr) -> ast.stmt:
    return ast.Expr(ast.Call(ast.parse("seen.append", mode="eval").body, [value], []))


class _NoteValues(ast.NodeTransformer):
    """Notes what the top level prints, and what its calls return, in place of printing."""

    def visit_Expr(self, node: ast.Expr) -> Any:
        call = node.value
        if not isinstance(call, ast.Call):
            return node
        if ast.unparse(call.func) != "print":
            return _seen(call)
        values = [
            part.value if isinstance(part, ast.FormattedValue) else part
            for argument in call.args
            for part in (argument.values if isinstance(argument, ast.JoinedStr) else [argument])
        ]
        values = [ast.List([v]) if isinstance(v, ast.Starred) else v for v in values]
        return [_seen(v) for v in values if not isinstance(v, ast.Constant)] or ast.Pass()

    def visit_FunctionDef(self, node: ast.AST) -> ast.AST:
        return node

    visit_AsyncFunctionDef = visit_ClassDef = visit_FunctionDef


def _is_seen(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and ast.unparse(node).startswith("seen.append(")


def _mismatch(got: Any, want: Any) -> tuple[str, bool] | None:
    """How they differ, and whether assert_close can compare them."""
    try:
        torch.testing.assert_close(got, want, rtol=1e-3, atol=1e-4, equal_nan=True)
    except AssertionError as error:
        return " ".join(str(error).split("\n\nThe failure")[0].split()), True
    except (TypeError, ValueError):
        return (
            (f"{got!r} is not {want!r}"[:300], False)
            if _is_literal(want) and repr(got) != repr(want)
            else None
        )
    return None


def _is_literal(value: Any) -> bool:
    with contextlib.suppress(ValueError, SyntaxError):
        return ast.literal_eval(repr(value)) is not ...
    return False


@dataclass(frozen=True, eq=False)
class Script:
    tree: ast.Module
    argv: list[str]

    @staticmethod
    def read(text: str, argv: list[str]) -> "Script":
        tree = ast.Module(_flattened(ast.parse(text).body), [])
        return Script(ast.fix_missing_locations(_NoteValues().visit(tree)), argv)

    def _run(self, stance: dict[str, str]) -> dict[str, Any]:
        scope = new_module(__file__=self.argv[0], seen=[])
        sys.argv = list(self.argv)
        seed_everything()
        with (
            torch.compiler.set_stance(**stance),
            contextlib.redirect_stdout(io.StringIO()),
            torch.enable_grad(),
        ):
            try:
                exec(ast.unparse(self.tree), scope)
            except SystemExit as stop:
                if stop.code:
                    raise RuntimeError(f"the script exits with {stop.code}") from None
        return scope

    def is_runnable(self) -> bool:
        with contextlib.suppress(Exception):
            first, second = (self._run({"stance": "force_eager"})["seen"] for _ in range(2))
            return _mismatch(first, second) is None
        return False

    def faults(self, backend: str) -> Iterator[Fault]:
        want = self._run({"stance": "force_eager"})["seen"]
        try:
            got = self._run(_stance(backend))["seen"]
        except Exception as error:
            return iter([raised(error)])
        found = _mismatch(got, want)
        return iter(
            [Fault("values", found[0], tolerance=(1e-3, 1e-4) if found[1] else None)]
            if found
            else []
        )

    def noting_one_value(self) -> Iterator["Script"]:
        """A script for each value that it notes, and for each variable that it leaves."""
        notes = [i for i, node in enumerate(ast.walk(self.tree)) if _is_seen(node)]
        for chosen in [*notes, None]:
            tree = copy.deepcopy(self.tree)
            for i, node in enumerate(list(ast.walk(tree))):
                if i in notes and i != chosen:
                    node.value = node.value.args[0]  # type: ignore[attr-defined]
            if chosen is not None:
                yield dataclasses.replace(self, tree=tree)
        yield dataclasses.replace(self, tree=tree)  # nothing, which is enough for an exception
        for name, value in self._run({"stance": "force_eager"}).items():
            if name.startswith("__") or name == "seen":
                continue
            codes = [name] * isinstance(value, torch.Tensor | list | tuple | dict | int | float)
            if isinstance(value, torch.Tensor) and value.is_leaf and value.grad is not None:
                codes.append(f"{name}.grad")
            if isinstance(value, torch.nn.Module):
                codes += [
                    f"[p.grad for p in {name}.parameters()]",
                    f"list({name}.state_dict().values())",
                ]
            elif (
                type(value).__module__ == "reproducer"
                and hasattr(value, "__dict__")
                and not callable(value)
            ):
                codes += [f"{name}.{attribute}" for attribute in vars(value)]
            for code in codes:
                last = ast.parse(f"seen.append({code})").body
                yield dataclasses.replace(self, tree=ast.Module(tree.body + last, []))

    def statements(self) -> list[int]:
        """By position in a walk of the tree, in the order of the source."""
        found = [
            (n.lineno, i)
            for i, n in enumerate(ast.walk(self.tree))
            if isinstance(n, ast.stmt) and not isinstance(n, ast.Pass)
        ]
        return [i for _, i in sorted(found)]

    def edited(self, position: Callable[[int], bool], change: Callable[[Any], Any]) -> "Script":
        tree = copy.deepcopy(self.tree)
        chosen = {id(node) for i, node in enumerate(ast.walk(tree)) if position(i)}

        class Editor(ast.NodeTransformer):
            def visit(self, node: ast.AST) -> Any:
                if id(node) in chosen:
                    return change(node)
                node = self.generic_visit(node)
                if getattr(node, "body", None) == [] and node is not tree:
                    node.body = [ast.Pass()]  # type: ignore[attr-defined]
                return node

        return dataclasses.replace(
            self, tree=ast.parse(ast.unparse(ast.fix_missing_locations(Editor().visit(tree))))
        )

    def ops(self) -> list[str]:
        """Its calls and operators, from the functions that it defines."""
        functions = [
            n
            for n in ast.walk(self.tree)
            if isinstance(n, ast.FunctionDef) and n.name != "__init__"
        ]
        inside = [node for function in functions for s in function.body for node in ast.walk(s)]
        calls = [n.func for n in inside if isinstance(n, ast.Call)]
        operators = [
            type(n.op).__name__.lower() for n in inside if isinstance(n, ast.BinOp | ast.AugAssign)
        ]
        return [f.attr for f in calls if isinstance(f, ast.Attribute)] + operators

    def write(self, fault: Fault, backend: str) -> str:
        imports = [ast.unparse(s) for s in self.tree.body if isinstance(s, _IMPORTS)]
        body = ast.unparse(
            ast.Module([s for s in self.tree.body if not isinstance(s, _IMPORTS)], [])
        )
        body = re.sub(r"\n\n+", "\n", body)
        if len(self.argv) > 1:
            imports, body = [*imports, "import sys"], f"sys.argv[1:] = {self.argv[1:]!r}\n{body}"
        seeds = {"torch": "torch.manual_seed(0)", "random": "random.seed(0)"}
        seeds |= {"np.random": "np.random.seed(0)"}
        for name, seed in seeds.items():
            if (
                re.search(rf"(?<![\w.]){re.escape(name)}\.", body)
                and seed.partition("(")[0] not in body
            ):
                body = f"{seed}\n{body}"
        if "seen" in body:
            body = f"results.append(seen := [])\n{body}"
        check = "torch.testing.assert_close(compiled, eager, rtol=1e-3, atol=1e-4, equal_nan=True)"
        lines = [
            *dict.fromkeys([*imports, "import torch"]),
            "",
            *["results = []"] * ("seen" in body),
            f"for stance in {{'stance': 'force_eager'}}, {_stance(backend)}:",
            "    torch.compiler.set_stance(**stance)",
            textwrap.indent(body, "    "),
        ]
        if "seen" in body and fault.kind != "raises":
            lines += [
                "",
                "eager, compiled = results",
                check if fault.tolerance else "assert repr(compiled) == repr(eager)",
            ]
        return "\n".join(lines) + "\n"


def _stance(backend: str) -> dict[str, str]:
    return {"stance": "default"} if backend == "inductor" else {"force_backend": backend}


def seed_everything() -> None:
    """So that two runs draw alike, also if the script sets no seed."""

    random.seed(0)
    torch.manual_seed(0)
    with contextlib.suppress(ImportError):
        import numpy

        numpy.random.seed(0)


def _operands(node: ast.AST) -> list[ast.expr]:
    """The parts of an expression that could stand for all of it."""
    if isinstance(node, ast.BinOp):
        return [side for side in (node.left, node.right) if not isinstance(side, ast.Constant)]
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        return [
            part for part in (node.func.value, *node.args[:1]) if not isinstance(part, ast.Constant)
        ]
    return []


def shrink_script(best: Callable[[], Script], attempt: Attempt) -> None:
    def without(positions: set[int]) -> bool:
        return attempt(lambda: best().edited(positions.__contains__, lambda _: None))

    def replace(position: int, operand: int) -> bool:
        return attempt(lambda: best().edited(position.__eq__, lambda n: _operands(n)[operand]))

    nodes = list(ast.walk(best().tree))
    simple = [
        i
        for i in best().statements()
        if not hasattr(nodes[i], "body") or isinstance(nodes[i], ast.With)
    ]
    outside = {i for i in simple if _TOUCHES_OUTSIDE.search(ast.unparse(nodes[i]))}
    if outside and not without(outside):
        return
    size = None
    while size != (size := len(ast.unparse(best().tree))):
        bisect_away(
            lambda: best().statements(), lambda kept: without(set(best().statements()) - set(kept))
        )
        position = 0
        while position < len(nodes := list(ast.walk(best().tree))):
            count = len(_operands(nodes[position]))
            if not any(replace(position, operand) for operand in range(count)):
                position += 1

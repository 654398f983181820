"""The script itself as a reproducer, for a fault that no single graph shows.

Its statements run once in eager and once compiled, and note a value in the list `seen`.
"""

import ast
import contextlib
import copy
import dataclasses
import functools
import io
import random
import re
import sys
import tempfile
import textwrap
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from graphopt.triage.compare import Fault, raised
from graphopt.triage.definitions import REGISTERS, custom_op_definitions
from graphopt.triage.inputs import Modes
from graphopt.triage.program import op_name
from graphopt.triage.reproducer import MOST_LINES, laid_out
from graphopt.triage.shrink import Attempt, bisect_away, limited
from graphopt.triage.source import new_module

_DEFINITIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef
_IMPORTS = ast.Import, ast.ImportFrom
# These modules reach files and processes only through the names below.
_COMPUTING = re.compile(
    r"torch|numpy|math|random|operator|functools|itertools|collections|dataclasses|typing|enum|abc"
    r"|copy|contextlib|time|warnings|__future__"
)
_REACHES_OUT = re.compile(
    r"open|save|dump|file|export|write|memmap|hub|exec|(?<!\.)eval|import_|\b_?(os|sys|shutil)\b"
    r"|process|path|rmtree|remove|unlink|rename|ctypes|extension|distributed|package|tensorboard"
    r"|onnx|builtins|getattr|globals|vars",
    re.IGNORECASE,
)
_MOST_FAILURES = 50
_EAGER = {"stance": "force_eager"}
_START = Modes(grad=True, inference=False, autocast=(), default_dtype=torch.float32)


def _flattened(body: list[ast.stmt]) -> list[ast.stmt]:
    """With one name in each import, and `if __name__ == "__main__": main()` spelt out."""
    flat: list[ast.stmt] = []
    for statement in body:
        if isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test):
            flat += statement.body
        elif isinstance(statement, ast.Import):
            flat += [ast.Import([alias]) for alias in statement.names]
        elif not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)):
            flat.append(statement)
    call = getattr(flat[-1], "value", None) if isinstance(flat[-1], ast.Expr) else None
    for main in flat if isinstance(call, ast.Call) and not call.keywords else ():
        assert isinstance(call, ast.Call)
        if isinstance(main, ast.FunctionDef) and ast.unparse(call.func) == main.name:
            own = [n for s in main.body if not isinstance(s, _DEFINITIONS) for n in ast.walk(s)]
            scoped = any(isinstance(n, ast.Return | ast.Global) for n in own)
            nested = any(isinstance(n, ast.Nonlocal) for n in ast.walk(main))
            if not (
                scoped or nested or main.decorator_list or len(main.args.args) != len(call.args)
            ):
                pairs = zip(main.args.args, call.args, strict=True)
                given = ast.parse("\n".join(f"{a.arg} = {ast.unparse(v)}" for a, v in pairs))
                return [s for s in flat[:-1] if s is not main] + given.body + main.body
    return flat


def _printed(statement: ast.AST) -> list[ast.expr] | None:
    """The values that it prints, or None if it is no call of print."""
    call = statement.value if isinstance(statement, ast.Expr) else None
    if not isinstance(call, ast.Call) or ast.unparse(call.func) != "print":
        return None
    values = [
        part.value if isinstance(part, ast.FormattedValue) else part
        for argument in call.args
        for part in (argument.values if isinstance(argument, ast.JoinedStr) else [argument])
    ]
    values = [ast.List([v]) if isinstance(v, ast.Starred) else v for v in values]
    return [value for value in values if not isinstance(value, ast.Constant)]


def _noting(statement: ast.stmt) -> list[str]:
    """For each value that it prints, discards or assigns: the same code, which also notes that."""
    values = _printed(statement)
    if values is None and isinstance(statement, ast.Expr):
        values = [statement.value] * isinstance(statement.value, ast.Call)
    if values is not None:
        codes = [ast.unparse(value) for value in values]
        return [
            "\n".join([*codes[:i], f"seen.append({code})", *codes[i + 1 :]])
            for i, code in enumerate(codes)
        ]
    targets = statement.targets[:1] if isinstance(statement, ast.Assign) else []
    if targets and any(isinstance(node, ast.Call) for node in ast.walk(statement)):
        return [f"{ast.unparse(statement)}\nseen.append({ast.unparse(targets[0])})"]
    return []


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
    original: str
    scratch: Path
    seconds: float = 0  # of CPU time that a run in eager may take; 0 for any
    in_function: bool = False  # which reads better, but turns its globals into closures

    @staticmethod
    def read(text: str, argv: list[str], scratch: Path) -> "Script":
        tree = ast.Module(_flattened(ast.parse(text).body), [])
        return Script(ast.parse(ast.unparse(tree)), argv, text, scratch)

    def is_self_contained(self) -> bool:
        """Whether it only computes, so that no edit of it can touch a file."""
        nodes = list(ast.walk(self.tree))
        modules = [a.name for n in nodes if isinstance(n, ast.Import) for a in n.names]
        modules += [n.module or "" for n in nodes if isinstance(n, ast.ImportFrom)]
        known = all(_COMPUTING.fullmatch(name.partition(".")[0]) for name in modules)
        return known and not _REACHES_OUT.search(ast.unparse(self.tree))

    def _parts(self) -> tuple[list[str], str]:
        """Its imports, and the rest."""
        imports = [ast.unparse(s) for s in self.tree.body if isinstance(s, _IMPORTS)]
        rest = ast.Module([s for s in self.tree.body if not isinstance(s, _IMPORTS)], [])
        return imports, "\n".join(filter(None, ast.unparse(rest).splitlines()))

    def _run(self, stance: dict[str, Any]) -> dict[str, Any]:
        text = ast.unparse(self.tree)
        if self.in_function:
            imports, body = self._parts()
            text = "\n".join([*imports, "def run(seen):", _indented(body), "run(seen)"])
        scope = new_module(__file__=self.argv[0], seen=[])
        sys.argv = list(self.argv)
        seed_everything()
        with (
            # Triton reads a kernel's source from its file.
            tempfile.NamedTemporaryFile("w", suffix=".edited.py", dir=self.scratch) as file,
            torch.compiler.set_stance(**stance),
            contextlib.redirect_stdout(io.StringIO()),
            _START.entered(),
            limited(self.seconds * (stance == _EAGER)),
        ):
            print(text, file=file, flush=True)
            try:
                exec(compile(text, file.name, "exec"), scope)
            except SystemExit as stop:
                if stop.code:
                    raise RuntimeError(f"the script exits with {stop.code}") from stop
        return scope

    def without_failures(self) -> "Script":
        """Without the statements that raise, as those do that write files or define an op again."""
        script = self
        for _ in range(_MOST_FAILURES):
            start = time.process_time()
            try:
                script._run(_EAGER)
                return dataclasses.replace(script, seconds=2 + 10 * (time.process_time() - start))
            except Exception as error:
                frames = traceback.extract_tb(error.__traceback__)
                line = [f.lineno or 0 for f in frames if f.filename.endswith(".edited.py")][-1]
            nodes: list[Any] = list(ast.walk(script.tree))
            around = [i for i in script.statements() if _spans(nodes[i], line)]
            script = script.edited(max(around).__eq__, lambda _: None)
        return script

    @functools.cached_property
    def _want(self) -> list[Any]:
        return list(self._run(_EAGER)["seen"])

    def is_runnable(self) -> bool:
        with contextlib.suppress(Exception):
            return _mismatch(self._run(_EAGER)["seen"], self._want) is None
        return False

    def faults(self, backend: str) -> Iterator[Fault]:
        want = self._want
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
        """A script for each value that it prints, discards or assigns, or leaves in a variable."""
        nodes: list[Any] = list(ast.walk(self.tree))
        inner = {n for f in nodes if isinstance(f, _DEFINITIONS) for n in ast.walk(f)}

        def rank(i: int) -> tuple[bool, bool]:
            return _printed(nodes[i]) is None, nodes[i] in inner

        for i in sorted(self.statements(), key=rank):
            for code in _noting(nodes[i]):
                yield self.edited(i.__eq__, lambda _, code=code: ast.parse(code).body)  # type: ignore[misc]
        for name, value in self._run(_EAGER).items():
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
                last = f"seen.append({code})"
                yield dataclasses.replace(self, tree=ast.parse(f"{ast.unparse(self.tree)}\n{last}"))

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
        """Those that Dynamo captures."""
        found: dict[str, str] = {}

        def backend(graph: torch.fx.GraphModule, _inputs: Any) -> Any:
            found.update({n.name: op_name(n) for n in graph.graph.nodes if "call" in n.op})
            return graph

        torch.compiler.reset()
        with contextlib.suppress(Exception):
            self._run({"force_backend": backend})
        return list(found.values())

    def write(self, fault: Fault, backend: str) -> str:
        imports, body = self._parts()
        ops = "" if REGISTERS.search(body) else custom_op_definitions(body, self.original)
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
        notes = "seen.append(" in body
        check = "torch.testing.assert_close(compiled, eager, rtol=1e-3, atol=1e-4, equal_nan=True)"
        check = check if fault.tolerance else "assert repr(compiled) == repr(eager)"
        parts = ["\n".join(dict.fromkeys([*imports, "import torch"])), ops]
        if self.in_function:
            setting = "" if backend == "inductor" else f"force_backend={backend!r}"
            test = [
                'with torch.compiler.set_stance("force_eager"):',
                f"    {'eager = ' * notes}run()",
                f"with torch.compiler.set_stance({setting}):",
                f"    {'compiled = ' * notes}run()",
                *[check] * notes,
            ]
            if last := re.search(r"^seen\.append\((.*)\)\Z", body, re.M):
                body = f"{body[: last.start()]}return {last[1]}"
            elif notes:
                body = f"seen = []\n{body}\nreturn seen"
            parts += [
                f"def run():\n{_indented(body)}",
                "def test_compiled_matches_eager():\n" + _indented("\n".join(test)),
                'if __name__ == "__main__":\n    test_compiled_matches_eager()',
            ]
        else:
            loop = [
                *["results = []"] * notes,
                f"for stance in {_EAGER}, {_stance(backend)}:",
                "    torch.compiler.set_stance(**stance)",
                *["    results.append(seen := [])"] * notes,
                _indented(body),
                *["eager, compiled = results", check] * notes,
            ]
            parts.append("\n".join(loop))
        return laid_out(parts)


def _indented(text: str) -> str:
    return textwrap.indent(text, "    ")


def _spans(statement: Any, line: int) -> bool:
    first = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
    return bool(first <= line <= statement.end_lineno)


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
        is_module = ast.unparse(node.func).startswith(("torch.", "nn.", "F.", "np.", "argparse."))
        parts = ast.Constant(None) if is_module else node.func.value, *node.args[:1]
        return [parts[0], *(part for part in parts[1:] if not isinstance(part, ast.Constant))]
    return []


def shrink_script(best: Callable[[], Script], attempt: Attempt) -> None:
    def without(positions: set[int]) -> bool:
        return attempt(lambda: best().edited(positions.__contains__, lambda _: None))

    def replace(position: int, operand: int) -> bool:
        return attempt(lambda: best().edited(position.__eq__, lambda n: _operands(n)[operand]))

    def unwrap(position: int) -> bool:
        return attempt(lambda: best().edited(position.__eq__, lambda node: node.body))

    # First, since the user may run the reproducer of a search that was stopped.
    nodes: list[Any] = list(ast.walk(best().tree))
    simple = [i for i in best().statements() if not isinstance(nodes[i], _IMPORTS)]
    simple = [i for i in simple if not hasattr(nodes[i], "body")]
    if outside := {i for i in simple if _REACHES_OUT.search(ast.unparse(nodes[i]))}:
        without(outside)
    size = None
    while size != (size := len(ast.unparse(best().tree))):
        bisect_away(
            lambda: best().statements(), lambda kept: without(set(best().statements()) - set(kept))
        )
        position = 0
        while position < len(nodes := list(ast.walk(best().tree))):
            count = len(_operands(nodes[position]))
            is_block = isinstance(nodes[position], ast.For | ast.While | ast.With | ast.If)
            if not any(replace(position, operand) for operand in range(count)) and not (
                is_block and unwrap(position)
            ):
                position += 1
    as_test = dataclasses.replace(best(), in_function=True)
    if as_test.write(Fault("values", ""), "eager").count("\n") <= MOST_LINES:
        attempt(lambda: as_test)

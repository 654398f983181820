"""One Python file that defines a kernel and everything that it refers to.

Functions are reprinted from their syntax trees, so the text holds no comment, path or line number.
What they use from Triton or the standard library is imported; the rest is copied, and renamed where
two modules use one name.
"""

import ast
import builtins
import contextlib
import enum
import functools
import hashlib
import inspect
import linecache
import math
import sys
import textwrap
import types
import warnings
from collections.abc import Mapping
from typing import Any

Definition = ast.FunctionDef | ast.ClassDef


def _is_library(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    return package in ("triton", "numpy") or module == "torch" or package in sys.stdlib_module_names


def _is_jit(value: object) -> bool:
    from triton.runtime.jit import JITCallable

    return isinstance(value, JITCallable)


def _decorator(function: Any) -> str:
    if type(function).__name__ == "ConstexprFunction":
        return "triton.constexpr_function"
    names = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")
    options = [f"{n}={getattr(function, n)!r}" for n in names if getattr(function, n, None)]
    jit = "triton.jit"
    if function.is_gluon():
        jit = "__import__('triton.experimental.gluon').experimental.gluon.jit"
    return f"{jit}({', '.join(options)})" if options else jit


def _scope_of(value: Any) -> Mapping[str, Any]:
    """The globals and closure of a function, or the module of a class."""
    if inspect.isclass(value):
        return vars(sys.modules[value.__module__])
    cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
    return {**value.__globals__, **{name: cell.cell_contents for name, cell in cells}}


def _local_names(tree: ast.AST) -> set[str]:
    names = {n.arg for n in ast.walk(tree) if isinstance(n, ast.arg)}
    stored = (n for n in ast.walk(tree) if isinstance(n, ast.Name))
    return names | {n.id for n in stored if not isinstance(n.ctx, ast.Load)}


def _parse_expression(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


class _Linker(ast.NodeTransformer):
    """Points the free names of one definition at the bundle's names."""

    def __init__(self, bundle: "Bundle", scope: Mapping[str, Any], local: set[str]) -> None:
        self.bundle, self.scope, self.local = bundle, scope, local

    def _lookup(self, node: ast.expr) -> list[Any]:
        """The value of a global or of a member of the user's module, if it is one."""
        if isinstance(node, ast.Name) and node.id in self.scope:
            return [self.scope[node.id]]
        if isinstance(node, ast.Attribute):
            for owner in self._lookup(node.value):
                copied = inspect.ismodule(owner) and not _is_library(owner.__name__)
                if copied and hasattr(owner, node.attr):
                    return [getattr(owner, node.attr)]
        return []

    def visit_Name(self, node: ast.Name) -> ast.expr:
        for value in self._lookup(node):
            if node.id not in self.local:
                return ast.Name(self.bundle.bind(node.id, value, self.local), ast.Load())
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        root: ast.expr = node
        while isinstance(root, ast.Attribute):
            root = root.value
        if isinstance(root, ast.Name) and root.id not in self.local:
            for value in self._lookup(node):
                return ast.Name(self.bundle.bind(node.attr, value, self.local), ast.Load())
        return self.generic_visit(node)


class Bundle:
    """Collects definitions, each after those that it needs."""

    def __init__(self) -> None:
        import triton

        self.bound: dict[str, Any] = {"triton": triton}
        self.imports = {"import triton", "import triton.language"}
        self.definitions: list[str] = []

    def text(self) -> str:
        return "\n\n\n".join(["\n".join(sorted(self.imports)), *self.definitions]) + "\n"

    def bind(self, wanted: str, value: Any, avoid: set[str] | None = None) -> str:
        """Defines `value` under the name `wanted`, or a free one like it, and returns the name."""
        name, count = wanted, 0
        while (
            name in (avoid or ())
            or self.bound.get(name, value) is not value
            or getattr(builtins, name, value) is not value
        ):
            count += 1
            name = f"{wanted}_{count}"
        if name not in self.bound:
            self.bound[name] = value
            self._define(name, value)
        return name

    def expression(self, value: Any) -> str:
        """Python source for a constant."""
        import triton.language as tl

        if isinstance(value, tl.constexpr):
            return f"triton.language.constexpr({self.expression(value.value)})"
        if isinstance(value, enum.Enum) or type(value) is tl.PropagateNan:
            return f"{self.expression(type(value))}.{value.name}"
        if type(value) is tl.dtype:
            return f"triton.language.dtype({value.name!r})"
        if isinstance(value, tl.pointer_type):
            return f"triton.language.pointer_type({self.expression(value.element_ty)})"
        if isinstance(value, float):
            return repr(float(value)) if math.isfinite(value) else f"float('{value}')"
        if value is None or isinstance(value, int | str | bytes):
            return repr(value)
        if isinstance(value, tuple | list | dict | set | frozenset):
            return self._container(value)
        if type(value).__module__ == "torch" and type(value).__name__ == "dtype":
            self.imports.add("import torch")
            return str(value)
        if hasattr(value, "__name__") and value.__name__.isidentifier():
            return self.bind(value.__name__, value)
        return self._unsupported(value)

    def _container(self, value: Any) -> str:
        if isinstance(value, dict):
            pairs = (f"{self.expression(k)}: {self.expression(v)}" for k, v in value.items())
            return f"{{{', '.join(pairs)}}}"
        if isinstance(value, set | frozenset):
            return f"frozenset([{', '.join(map(self.expression, sorted(value, key=repr)))}])"
        items = "".join(f"{self.expression(item)}, " for item in value).rstrip()
        if hasattr(value, "_fields"):
            return f"{self.expression(type(value))}({items})"
        return f"[{items}]" if isinstance(value, list) else f"({items})"

    def _unsupported(self, value: object) -> str:
        warnings.warn(f"graphopt cannot copy {value!r} into a kernel's source", stacklevel=2)
        return repr(f"graphopt could not copy {value!r}")

    def _import(self, name: str, value: Any) -> bool:
        if inspect.ismodule(value):
            alias = "" if value.__name__ == name else f" as {name}"
            self.imports.add(f"import {value.__name__}{alias}")
            return True
        module, member = getattr(value, "__module__", None), getattr(value, "__name__", "")
        if module == "triton._C.libtriton.ir" and member == "PROPAGATE_NAN":
            module, member = "triton.language", "PropagateNan"
        if (
            not _is_library(module)
            or getattr(sys.modules.get(module or ""), member, 0) is not value
        ):
            return False
        self.imports.add(
            f"from {module} import {member}" + ("" if member == name else f" as {name}")
        )
        return True

    def _define(self, name: str, value: Any) -> None:
        if self._import(name, value):
            return
        if _is_jit(value):
            text = self._copy(name, value.src, value.fn, _decorator(value))
        elif inspect.isclass(value) and issubclass(value, tuple) and hasattr(value, "_fields"):
            self.imports.add("import collections")
            text = f"{name} = collections.namedtuple({value.__name__!r}, {value._fields!r})"
        elif inspect.isfunction(value) or inspect.isclass(value):
            text = self._copy_plain(name, value)
        elif hasattr(value, "__name__"):
            text = f"{name} = {self._unsupported(value)}"
        else:
            text = f"{name} = {self.expression(value)}"
        self.definitions.append(text)

    def _copy_plain(self, name: str, value: Any) -> str:
        with contextlib.suppress(OSError, TypeError, SyntaxError):
            return self._copy(name, inspect.getsource(value), inspect.unwrap(value), None)
        return f"{name} = {self._unsupported(value)}"

    def _copy(self, name: str, source: str, owner: Any, decorator: str | None) -> str:
        tree = ast.parse(textwrap.dedent(source)).body[0]
        if not isinstance(tree, Definition):
            raise SyntaxError("not a definition")
        tree.name = name
        if decorator:
            tree.decorator_list = []
        if isinstance(tree, ast.FunctionDef):
            self._freeze_defaults(tree, owner, erase=True)
        _Linker(self, _scope_of(owner), _local_names(tree)).generic_visit(tree)
        if isinstance(tree, ast.FunctionDef):
            self._freeze_defaults(tree, owner, erase=False)
        return (f"@{decorator}\n" if decorator else "") + ast.unparse(tree)

    def _freeze_defaults(self, tree: ast.FunctionDef, function: Any, erase: bool) -> None:
        """Writes defaults by value: the names that they were computed from may be gone."""
        tree.args.defaults = [
            _parse_expression("None" if erase else self.expression(value))
            for value in function.__defaults__ or ()
        ]


def run_source(source: str, names: Mapping[str, Any]) -> types.ModuleType:
    """A module that starts with `names`, and in which Triton can find its functions' text."""
    name = "graphopt_kernel_" + hashlib.sha256(source.encode()).hexdigest()[:16]
    # Triton reads a function's text back through `inspect`, which looks in this cache.
    path = f"<{name}>"
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    module = sys.modules[name] = types.ModuleType(name)
    vars(module).update(names, __file__=path)
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return module


@functools.cache
def _loaded(source: str) -> types.ModuleType:
    return run_source(source, {})


def load_kernel(entry: Mapping[str, Any]) -> Any:
    """Runs a table entry's source, and returns the kernel without its autotuner."""
    return getattr(_loaded(entry["source"]), entry["name"])

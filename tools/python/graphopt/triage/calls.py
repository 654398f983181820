"""Notes what each call of a compiled function takes and leaves behind.

A fault of Dynamo's, such as a missing guard or a lost side effect, is in no graph. It shows when a
run whose graphs are executed by eager leaves other notes than a run without Dynamo.
"""

import contextlib
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.eval_frame import skip_code

from graphopt import patches
from graphopt.triage.inputs import is_plain, storage_id

SAMPLES, DEEPEST, MOST_NOTES = 32, 6, 4096

Notes = dict[
    str, Any
]  # by a path such as "result[0].logits": a number, a text or a tensor's summary
Entry = tuple[str, Notes]  # under a title


def _summary(tensor: Tensor) -> tuple[str, Tensor]:
    flat = tensor.detach().resolve_conj().resolve_neg().flatten()
    flat = torch.view_as_real(flat).flatten() if flat.is_complex() else flat
    some = flat[:: len(flat) // SAMPLES + 1].double()
    total = flat.double().nan_to_num(0, 0, 0).abs().mean().nan_to_num(0)
    kind = f"{tensor.dtype} {list(tensor.shape)}{' with a gradient' * tensor.requires_grad}"
    return kind, torch.cat([some, total[None]]).cpu()


def take_notes(roots: dict[str, Any], numbers: bool = True) -> Notes:
    notes: Notes = {}
    owners: dict[int, str] = {}
    seen: set[int] = set()

    def visit(path: str, value: Any, depth: int) -> None:
        if len(notes) > MOST_NOTES or depth > DEEPEST:
            return
        if isinstance(value, Tensor):
            if is_plain(value):
                notes[path] = _summary(value)
                if value.numel():
                    notes[f"the first to share memory with {path}"] = owners.setdefault(
                        storage_id(value), path
                    )
                if value.is_leaf and value.grad is not None and is_plain(value.grad):
                    notes[f"{path}.grad"] = _summary(value.grad)
        elif value is None or isinstance(value, bool | int | float | str):
            if numbers:
                notes[path] = value
        elif id(value) not in seen:
            seen.add(id(value))
            for name, item in _parts(value):
                visit(path + name, item, depth + 1)

    for name, value in roots.items():
        with contextlib.suppress(RuntimeError):  # as for a tensor that vmap wraps
            visit(name, value, 0)
    return notes


def _parts(value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, torch.nn.Module):
        value = getattr(value, "_orig_mod", value)
        own = [  # a library's module may keep other things when it is compiled
            (f"{path}.{name}".lstrip("."), item)
            for path, module in value.named_modules()
            if type(module).__module__ == "__main__"
            for name, item in vars(module).items()
            if not name.startswith("_")
        ]
        parts = *value.named_parameters(), *value.named_buffers(), *own
        return [(f".{name}", item) for name, item in parts]
    if isinstance(value, dict):
        return [(f"[{key!r}]", item) for key, item in value.items() if isinstance(key, str | int)]
    if isinstance(value, list | tuple):
        return [(f"[{i}]", item) for i, item in enumerate(value)]
    if (
        callable(value)
        or isinstance(value, types.ModuleType)
        or type(value).__module__.startswith("torch")
    ):
        return []
    return [(f".{name}", item) for name, item in getattr(value, "__dict__", {}).items()]


def _state(function: Any) -> dict[str, Any]:
    """What the function, or one of the script's that it names, may change besides its arguments."""
    state: dict[str, Any] = {}
    pending = [function]
    if isinstance(function, types.MethodType):
        state["self"] = owner = function.__self__
        pending = [function.__func__]
        if isinstance(owner, torch.nn.Module):
            pending = [type(m).forward for m in owner.modules() if m.__module__ == "__main__"]
    for inner in pending:
        if not isinstance(inner, types.FunctionType):
            continue
        code, scope = inner.__code__, inner.__globals__
        named = {name: scope[name] for name in code.co_names if name in scope}
        for name, cell in zip(code.co_freevars, inner.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):
                named[name] = cell.cell_contents
        new = {name: value for name, value in named.items() if name not in state}
        pending += [v for v in new.values() if getattr(v, "__globals__", None) is scope]
        state |= new
    return state


def _is_pytorchs_own(function: Any) -> bool:
    """torch.cond, flex_attention and their kin compile their operands even in eager."""
    module, name = (getattr(function, key, None) or "" for key in ("__module__", "__name__"))
    return module.startswith("torch._higher_order_ops") or name.endswith("_hop_wrapper")


@contextlib.contextmanager
def noting(report: Callable[[Entry], None], eager: bool) -> Iterator[None]:
    """Reports each outermost call of a function that torch.compile has returned, once it ends.

    With `eager`, such functions are not compiled.
    """
    wrap, depth, count = patches.original("compile_wrapper"), 0, 0

    @torch.compiler.disable
    def note(function: Any, args: Any, kwargs: Any, result: Any) -> None:
        nonlocal count
        count += 1
        if isinstance(module := getattr(function, "__wrapped__", None), torch.nn.Module):
            function = module.forward  # Dynamo wraps the modules of torch.nn
        owner = getattr(function, "__self__", None)
        name = type(owner).__name__ if owner is not None else getattr(function, "__name__", "?")
        roots = {"result": result, "args": args, "kwargs": kwargs} | _state(function)
        report((f"compiled call {count}, of {name}", take_notes(roots)))

    def wrap_and_note(context: Any, function: Any) -> Any:
        compiled = wrap(context, function)
        if not isinstance(compiled, types.FunctionType) or _is_pytorchs_own(function):
            return compiled
        target = function if eager else compiled

        @functools.wraps(compiled)
        def noted(*args: Any, **kwargs: Any) -> Any:
            nonlocal depth
            depth += 1
            try:
                result = target(*args, **kwargs)
            finally:
                depth -= 1
            if not depth:
                note(function, args, kwargs, result)
            return result

        skip_code(noted.__code__)  # type: ignore[attr-defined]
        return noted

    with patches.patched(compile_wrapper=wrap_and_note):
        yield


def _distance(a: Any, b: Any) -> float:
    """0 if equal, and above 1 if more than rounding lies between them."""
    if isinstance(a, tuple) and isinstance(b, tuple) and a[0] == b[0]:
        x, y = (summary[1].nan_to_num(1e300, 1e300, -1e300) for summary in (a, b))
        scale = x.abs() + x[-1].abs()
        tolerance = (
            0.05 if "float16" in a[0] else 1e-3 if "float" in a[0] or "complex" in a[0] else 0
        )
        return float(((x - y).abs() / (tolerance * scale + 1e-300)).max())
    if isinstance(a, float) and isinstance(b, float):
        return _distance(*(("float", torch.tensor([v], dtype=torch.float64)) for v in (a, b)))
    return 0 if not isinstance(a, tuple) and not isinstance(b, tuple) and a == b else 2


def _show(value: Any) -> str:
    if not isinstance(value, tuple):
        return repr(value)
    return f"{value[0]} of {', '.join(f'{v:.5g}' for v in value[1][:-1][:4].tolist())}"


def distances(want: Entry, got: Entry) -> dict[str, float]:
    """By path, for those that differ at all."""
    missing = "<missing>"
    paths = [*want[1], *(path for path in got[1] if path not in want[1])]
    found = {p: _distance(want[1].get(p, missing), got[1].get(p, missing)) for p in paths}
    return {path: distance for path, distance in found.items() if distance}


def describe(want: Entry, got: Entry, path: str) -> str:
    ours, eager = (
        _show(entry[1][path]) if path in entry[1] else "missing" for entry in (got, want)
    )
    return f"after {got[0]}, {path} is {ours}; in eager it is {eager}"

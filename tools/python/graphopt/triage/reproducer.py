"""Writes a program as a test that needs only PyTorch."""

import math
import re
import textwrap
import types
from typing import Any

import torch
from torch import Tensor

from graphopt.triage.compare import Fault, Place
from graphopt.triage.definitions import custom_op_definitions
from graphopt.triage.inputs import Recorded
from graphopt.triage.program import Program

DATA_FILE = "inputs.pt"
MOST_LITERALS, MOST_LINES = 64, 40
_FROM_MATH = {"inf": math.inf, "nan": math.nan}


def is_literal(value: Any) -> bool:
    if isinstance(value, dict):
        return is_literal(list(value.items()))
    if isinstance(value, list | tuple):
        return all(map(is_literal, value))
    return value is None or isinstance(value, bool | int | float | str | torch.dtype)


def _imports(names: dict[str, Any]) -> list[str] | None:
    """None if some name is an object that only this process has."""
    lines = []
    for name, value in sorted(names.items()):
        if name in _FROM_MATH:
            lines.append(f"from math import {name}")
        elif isinstance(value, types.ModuleType):
            lines.append(
                f"import {name}" if name == value.__name__ else f"import {value.__name__} as {name}"
            )
        elif re.match(r"torch\b|_?operator$|math$|builtins$", getattr(value, "__module__", "")):
            lines.append(f"from {value.__module__} import {value.__name__} as {name}")
        else:
            return None
    return lines


def _memory(item: Recorded, sizes: tuple[int, ...], key: str, data: dict[str, Tensor]) -> str:
    memory = item.memory.view(sizes)
    dtype = "" if memory.dtype in (torch.float32, torch.int64) else f"{memory.dtype}"
    device = "" if memory.device.type == "cpu" else repr(str(memory.device))
    if item.code:
        text = item.code.format(
            ", ".join(map(str, sizes)) if sizes and "int" not in item.code else sizes
        )
    elif 0 < memory.numel() <= MOST_LITERALS and not memory.is_complex():
        values = re.sub(r"\b(inf|nan)\b", r"torch.\1", str(memory.tolist()))
        text, dtype = f"torch.tensor({values}{dtype and f', dtype={dtype}'})", ""
    else:
        data[key] = memory.cpu().clone()
        text, dtype = f"data[{key!r}].clone()", ""
    moved = ", ".join(filter(None, (device, dtype)))
    return f"{text}.to({moved})" if moved else text


def _inputs(
    program: Program, names: list[str], data: dict[str, Tensor]
) -> tuple[list[str], list[str]]:
    """Statements that do what `materialize` does, and by input the name of its leaf."""
    lines, leaves = [], []
    bases: dict[int, str] = {}
    for name, item in zip(names, program.inputs, strict=True):
        leaves.append(name)
        if not isinstance(item, Recorded):
            lines.append(f"{name} = {item!r}")
            continue
        sharers = [r for r in program.inputs if isinstance(r, Recorded) and r.memory is item.memory]
        alone = len(sharers) == 1 and item.is_whole() and item.dtype == item.memory.dtype
        computed = any(r.requires_grad and not r.leaf for r in sharers)
        text = bases.get(id(item.memory))
        if text is None:
            text = _memory(item, item.size if alone else (item.memory.numel(),), name, data)
            if computed:
                lines.append(f"{name}_leaf = {text}.requires_grad_()")
                text = f"{name}_leaf.clone()"
            if len(sharers) > 1:
                lines.append(f"{name}_base = {text}")
                text = bases[id(item.memory)] = f"{name}_base"
        if computed and not item.leaf:
            leaves[-1] = re.sub(r"_(base|leaf\.clone\(\))$", "_leaf", text)
        if not alone:
            text += f".view({item.dtype})" if item.dtype != item.memory.dtype else ""
            text += f".as_strided({item.size}, {item.stride}, {item.offset})"
        if item.leaf and (computed or (not alone and (item.requires_grad or not item.has_base))):
            text += ".detach()"
        lines.append(f"{name} = {text}{'.requires_grad_()' * (item.leaf and item.requires_grad)}")
    return lines, leaves


def _call(program: Program, names: list[str], draws: bool) -> list[str]:
    modes, lines = program.modes, ["torch.manual_seed(0)"] * draws
    contexts = [f"torch.autocast({device!r}, {dtype})" for device, dtype in modes.autocast]
    if not modes.grad:
        contexts.append("torch.inference_mode()" if modes.inference else "torch.no_grad()")
    outputs = program.outputs()
    call = f"{'outputs = ' * bool(outputs)}f({', '.join(names)})"
    if any(isinstance(node.meta.get("example_value"), tuple | list) for node in outputs):
        call = f"outputs = torch.utils._pytree.tree_leaves(f({', '.join(names)}))"
    return [*lines, f"with {', '.join(contexts)}:", f"    {call}"] if contexts else [*lines, call]


def _result(program: Program, fault: Fault, names: list[str], leaves: list[str]) -> list[str]:
    def value(place: Place) -> str:
        kind, i = place
        return {"output": f"outputs[{i}]", "input": "".join(names[i : i + 1])}[kind]

    if fault.kind == "aliasing":
        again = f"f({', '.join(names)})[{fault.places[0][1]}]"
        a, b, *_ = (f"{t}.untyped_storage().data_ptr()" for t in [*map(value, fault.places), again])
        return [f"return {a} == {b}"]
    if fault.kind == "values":
        return [f"return {value(fault.places[0])}"]
    items = dict(zip(names, program.inputs, strict=True))
    trained = [name for name, item in items.items() if getattr(item, "requires_grad", False)]
    if not trained or not program.oracle.backward:
        return []
    ends = ["*outputs"] * bool(program.outputs()) + [n for n in trained if not items[n].leaf]
    results = "outputs" if ends == ["*outputs"] else f"[{', '.join(ends)}]"
    lines = [
        f"ends = [t for t in {results} if t.grad_fn]",
        "weights = [torch.arange(t.numel()).cos().view_as(t).to(t) for t in ends]",
        "torch.autograd.backward(ends, weights)",
    ]
    if fault.kind == "gradients":
        leaf = leaves[fault.places[0][1]]
        unused = not program.oracle.want.values[fault.places[0]].any()  # so it may be None
        lines.append(
            f"return {leaf}.grad" + f" if {leaf}.grad is not None else 0 * {leaf}" * unused
        )
    return lines


def _assertion(fault: Fault) -> list[str]:
    if fault.kind == "raises":
        return ["run(f)", "run(compiled)"]
    if fault.kind == "aliasing":
        return ["assert run(compiled) == run(f)"]
    more = ", rtol={:.0e}, atol={:.1e}".format(*fault.tolerance) if fault.tolerance else ""
    if fault.tolerance:
        more += ", equal_nan=True"
    return [f"torch.testing.assert_close(run(compiled), run(f){more})"]


def laid_out(parts: list[str]) -> str:
    """With fewer blank lines if it would not fit a screen."""
    text = "\n\n\n".join(filter(None, parts)) + "\n"
    return text if text.count("\n") <= MOST_LINES else text.replace("\n\n\n", "\n\n")


def write_program(
    program: Program, fault: Fault, backend: str, script: str
) -> tuple[str, dict[str, Tensor]] | None:
    """The test, and the tensors that it loads from DATA_FILE. None if it cannot be written.

    `script` is the user's, which may define custom ops.
    """
    text, used = program.source
    imports = _imports(used)
    if imports is None or not isinstance(program.settings.backend, str):
        return None
    names = [name for name in re.findall(r"^def f\((.*)\):", text, re.M)[0].split(", ") if name]
    data: dict[str, Tensor] = {}
    inputs, leaves = _inputs(program, names, data)
    draws = bool(program.drawing_steps())
    arguments = program.compile_arguments(backend)
    options = {
        key: value for key, value in arguments.pop("options", {}).items() if is_literal(value)
    }
    if draws and backend == "inductor":
        options["fallback_random"] = True
    arguments |= {"options": options} if options else {}
    setup = [
        f"{module}.config.{key} = {value!r}"
        for module, config in program.settings.configs.items()
        for key, value in config.items()
    ]
    if program.modes.default_dtype != torch.float32:
        setup.append(f"torch.set_default_dtype({program.modes.default_dtype})")
    if data:
        imports.append("from pathlib import Path")
        setup.append(f"data = torch.load(Path(__file__).with_name({DATA_FILE!r}))")
    seed = ["torch.manual_seed(0)"] * any(getattr(item, "code", None) for item in program.inputs)
    run = [*seed, *inputs, *_call(program, names, draws), *_result(program, fault, names, leaves)]
    keywords = "".join(f", {key}={value!r}" for key, value in arguments.items())
    test = [f"compiled = torch.compile(f{keywords})", *_assertion(fault)]
    parts = [
        "\n".join([*imports, "import torch", *(["", *setup] if setup else [])]),
        custom_op_definitions(text, script),
        text,
        "def run(f):\n" + textwrap.indent("\n".join(run), "    "),
        "def test_compiled_matches_eager():\n" + textwrap.indent("\n".join(test), "    "),
        'if __name__ == "__main__":\n    test_compiled_matches_eager()',
    ]
    return laid_out(parts), data

"""Writes a program as a user would: plain PyTorch that Dynamo can trace.

To the statements of `Writer` it adds what code generation gets wrong: writes through a view of
another dtype, scatters whose source derives from their target, and higher-order ops that write.
A program computes in integers, or for gradients in float64 that holds small integers.
"""

import contextlib
import inspect
import itertools
import random
import re
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .. import calls  # defines torch.ops.gen
from ..program import Input, Rejected, Shape, Writer, addresses, draw_inputs, make_inputs

_SAME_WIDTH = {
    torch.int64: (torch.float64, 2.0),
    torch.int32: (torch.float32, 2.0),
    torch.float64: (torch.int64, 0x4008 << 48),  # the bits of 3.0
}


def _loop(test: Any, step: Any, state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    while test(*state):
        state = step(*state)
    return state


# What a program's higher-order ops mean. PyTorch's own go through Dynamo even when run eagerly.
EAGER: dict[str, Any] = {
    "cond": lambda test, yes, no, operands: (yes if test else no)(*operands),
    "while_loop": _loop,
    "region": lambda function: function,
}


def _compiled_forms() -> dict[str, Any]:
    region = torch.compiler.nested_compile_region
    return {"cond": torch.cond, "while_loop": torch.while_loop, "region": region}


def _custom_ops(source: str) -> list[str]:
    """Statements that define the ops of `calls` that the source uses."""
    lines = []
    for schema in calls.SCHEMAS:
        name, _, signature = schema.removeprefix("gen::").partition("(")
        if f"gen.{name}(" in source:
            lines.append(f'torch.library.define("gen::{name}", "({signature}")')
            lines.append(f'torch.library.impl("gen::{name}", "default", _{name.rstrip("_")})')
    bodies: list[Any] = [calls._digest, calls._scale, calls._blend, calls._stir, calls._shift]
    return lines and ["from torch import Tensor", *map(inspect.getsource, bodies), *lines]


@dataclass(frozen=True)
class Script:
    seed: int
    inputs: tuple[Input, ...]
    floats: bool
    leaves: tuple[bool, ...]  # by input: whether it requires a gradient
    dynamic: bool
    source: str

    def make_inputs(self, device: str) -> list[Tensor]:
        tensors = make_inputs(self.seed, self.inputs)
        storages = {
            i.storage: t.as_strided((128,), (1,), 0)
            for i, t in zip(self.inputs, tensors, strict=True)
        }
        for number, storage in storages.items():
            storages[number] = ((storage % 15 - 7).double() if self.floats else storage).to(device)
        return [
            storages[i.storage].as_strided(i.size, i.stride, i.offset).detach().requires_grad_(leaf)
            for i, leaf in zip(self.inputs, self.leaves, strict=True)
        ]

    def function(self, device: str, compiled: bool) -> Callable[..., list[Tensor]]:
        launch = torch.ops.gen.blend_
        if device != "cpu":
            from .kernel import launch
        scope = {"torch": torch, "DEVICE": device, "launch": launch}
        scope |= _compiled_forms() if compiled else EAGER
        exec(self.source, scope)
        function: Callable[..., list[Tensor]] = scope["program"]
        return function

    def standalone(self, device: str = "cpu") -> str:
        """A script that compiles and calls the program, for graphopt.triage."""
        lines = ["import torch", "from torch import cond, while_loop"]
        on_gpu = "launch(" in self.source and device != "cpu"
        source = self.source if on_gpu else self.source.replace("launch(", "torch.ops.gen.blend_(")
        if on_gpu:
            lines.append(Path(__file__).with_name("kernel.py").read_text())
        lines += _custom_ops(source)
        lines += [f"DEVICE, region = {device!r}, torch.compiler.nested_compile_region", source]
        tensors = self.make_inputs("cpu")
        for i, tensor in {i.storage: t for i, t in zip(self.inputs, tensors, strict=True)}.items():
            values = tensor.as_strided((128,), (1,), 0).tolist()
            lines.append(
                f"storage{i} = torch.tensor({values}, dtype={tensor.dtype}, device=DEVICE)"
            )
        arguments = ", ".join(
            f"storage{i.storage}.as_strided({i.size}, {i.stride}, {i.offset}).detach()"
            + ".requires_grad_()" * leaf
            for i, leaf in zip(self.inputs, self.leaves, strict=True)
        )
        lines.append(f"torch.set_grad_enabled({any(self.leaves)})")
        lines.append(f"torch.compile(program, fullgraph=True, dynamic={self.dynamic})({arguments})")
        return "\n".join(lines)


class ScriptWriter(Writer):
    def __init__(self, rng: random.Random, arguments: list[Tensor], nested: bool = False) -> None:
        super().__init__(rng, arguments, DEVICE="cpu", launch=torch.ops.gen.blend_, **EAGER)
        self.nested = nested
        self.trains = any(argument.requires_grad for argument in arguments)

    def run(self, line: str) -> None:
        super().run(re.sub(r"torch\.arange\(([\d, ]*)\)", r"torch.arange(\1, device=DEVICE)", line))

    def window(self, name: str) -> tuple[Shape, Shape, int]:
        """Within the tensor: what lies around it is not kept by any compiler."""
        window, tensor = super().window(name), self.value(name)
        with contextlib.suppress(RuntimeError):
            if set(addresses(tensor.as_strided(*window))) <= set(addresses(tensor)):
                return window
        return (1,), (1,), tensor.storage_offset()

    def view(self, name: str | None = None) -> str:
        view = super().view(name)
        if self.value(view).dtype == torch.int32 and self.scope["x0"].is_floating_point():
            # Arithmetic on half of a float leaves no small integer.
            self.pool = [name for name in self.pool if name != view]
            raise Rejected
        return view

    def compute(self) -> None:
        t = self.pick()
        forms = [
            (3, lambda: f"{t} * 3"),
            (4, lambda: f"{t} + {self.partner(t)}"),
            (2, lambda: f"{t} * {self.partner(t)}"),
            (1, lambda: f"{t}.sum(0)"),
            (1, lambda: f"{t}.flip(0)"),
            (1, lambda: f"{t}.roll(1, 0)"),
            (1, lambda: f"torch.cat([{t}, {self.partner(t)}])"),
            (0.5, lambda: f"torch.full_like({t}, {self.rng.randrange(3)})"),
            (1, lambda: f"torch.mm(({t} % 9).double(), ({t} % 5).double().t()).to({t}.dtype)"),
        ]
        self.let(self.choose(forms)())

    def check_plain(self, *names: str) -> None:
        if any(self.value(name).requires_grad for name in names):
            raise Rejected

    def call(self) -> None:
        written = list(self.two_targets()) if self.rng.random() < 0.3 else [self.target()]
        src, a, b = self.pick(), written[0], written[-1]
        self.check_plain(*written, src)
        self.check_writable(written, [src])
        if len(written) == 2:
            forms = [f"stir_({a}, {src}, {b})", f"shift_([{a}, {b}], {src})[1]"]
            self.let(f"torch.ops.gen.{self.rng.choice(forms)}")
        elif all(self.value(n).is_contiguous() for n in (a, src)) and self.rng.random() < 0.5:
            self.run(f"launch({a}, {src})")
        else:
            self.run("torch.ops.gen." + self.rng.choice([f"blend_({a}, {src})", f"scale_({a}, 5)"]))

    def foreach(self) -> None:
        a, b = self.two_targets()
        others = [self.partner(a), self.partner(b)]
        self.check_writable([a, b], others)
        lists = f"[{a}, {b}], [{', '.join(others)}]"
        forms = [f"add_({lists})", f"mul_({lists})", f"copy_({lists})", f"add_([{a}, {b}], 1)"]
        self.run(f"torch._foreach_{self.rng.choice(forms)}")

    def retyped(self) -> None:
        """A write through a view of another dtype of the same width."""
        t = self.target(1)
        self.check_plain(t)
        self.check_writable([t], [])
        dtype, value = _SAME_WIDTH[self.value(t).dtype]
        view = self.let(f"{t}.view({dtype})", public=False)
        forms = [
            f"{view}.fill_({value})",
            f"{view}[0] = {value}",
            f"{view}.index_fill_(0, torch.arange(1), {value})",
            f"{view}.copy_({view}.flip(0))",
        ]
        self.run(self.rng.choice(forms))

    def own_rows(self) -> None:
        """A scatter whose source is gathered from its target, as in a graph network's layer."""
        t = self.target(1)
        shape = self.shape(t)
        rows = f"torch.arange({shape[0]})"
        index = self.let(f"({rows} + 1) % {shape[0]}", public=False)
        spread = f"{index}.view({[-1] + [1] * (len(shape) - 1)}).expand({shape})"
        src = self.rng.choice([f"{t}[{rows}]", f"{t} * 2", f"{t}.flip(0)", f"{t}.clone()"])
        op, arguments = self.rng.choice(
            [
                ("scatter_add", f"0, {spread}, {src}"),
                ("scatter", f"0, {spread}, {src}"),
                ("index_add", f"0, {index}, {src}"),
                ("index_put", f"({index},), {src}"),
            ]
        )
        if self.rng.random() < 0.5:
            self.let(f"{t}.{op}({arguments})")
        else:
            self.check_writable([t], [])
            self.run(f"{t}.{op}_({arguments})")

    def body(self, operands: list[str]) -> tuple[str, bool]:
        """Defines a function of the operands that gives a scalar. Also: whether it writes them."""
        values = [self.value(name).detach() for name in operands]
        copies = [torch.empty_strided(v.shape, v.stride(), dtype=v.dtype).copy_(v) for v in values]
        versions = [copy._version for copy in copies]
        inner = ScriptWriter(self.rng, copies, nested=True)
        inner.statements(self.rng.randint(1, 2))
        result = f"return ({inner.pick()}.sum() % 7).to({self.scope['x0'].dtype})"
        name = f"f{len(self.lines)}"
        lines = textwrap.indent("\n".join([*inner.lines, result]), "    ")
        self.run(f"def {name}({inner.parameters}):\n{lines}\n{name}_region = region({name})")
        return name, versions != [copy._version for copy in copies]

    def higher_order(self) -> None:
        operands = [self.target(1), self.pick(1)][: self.rng.randint(1, 2)]
        storages = {self.value(name).untyped_storage().data_ptr() for name in operands}
        self.check_writable(operands, [])
        if self.nested or len(storages) < len(operands):
            raise Rejected
        (first, writes), (second, too) = self.body(operands), self.body(operands)
        if self.trains and (writes or too):
            raise Rejected  # PyTorch allows that only without gradients
        given = ", ".join(operands)
        kind = self.rng.choice(["cond", "region", "while_loop"][: 2 if self.trains else 3])
        if kind == "cond":
            self.let(f"cond({self.pick()}.sum() % 2 == 0, {first}, {second}, ({given},))")
        elif kind == "region":  # one that is called once is inlined
            self.let(f"{first}_region({given}) + {first}_region({given})")
        else:
            zero = "torch.arange(1).sum()"
            state = f"({zero}, {zero}.to({self.scope['x0'].dtype}))"
            step = f"lambda i, total: (i + 1, total + {first}({given}))"
            self.let(f"while_loop(lambda i, total: i < 2, {step}, {state})[1]")

    def statement(self) -> None:
        forms = [
            (4, self.compute),
            (3, self.copy),
            (2, self.view),
            (2, self.scatter),
            (3, self.indexed),
            (4, self.write),
            (1.5, self.foreach),
            (4, self.call),
            (1, self.retyped),
            (2, self.own_rows),
            (1.5, self.higher_order),
        ]
        self.choose(forms)()


def _draw(seed: int, attempt: int) -> Script:
    rng = random.Random(f"compiled {seed}/{attempt}")
    style = random.Random(f"style {seed}")
    trains, dynamic = style.random() < 0.35, style.random() < 0.2
    inputs = draw_inputs(rng)
    leaves = tuple(trains and (i == 0 or rng.random() < 0.3) for i in range(len(inputs)))
    floats = trains or rng.random() < 0.3
    writer = ScriptWriter(rng, Script(seed, inputs, floats, leaves, dynamic, "").make_inputs("cpu"))
    writer.statements(rng.randint(2, 8))
    outputs = ", ".join(writer.outputs())
    functions = [line for line in writer.lines if line.startswith("def ")]
    lines = [line for line in writer.lines if line not in functions]
    body = textwrap.indent("\n".join([*lines, f"return [{outputs}]"]), "    ")
    used = [
        text for text in functions if re.search(rf"\b{text[4 : text.index('(')]}(_region)?\b", body)
    ]
    source = "\n".join([*used, f"def program({writer.parameters}):\n{body}\n"])
    return Script(seed, inputs, floats, leaves, dynamic, source)


def observe(script: Script, function: Any, device: str) -> dict[str, list[Tensor]]:
    """The outputs and inputs after a call, and the gradients of a weighted sum of the outputs."""
    inputs = script.make_inputs(device)
    with torch.set_grad_enabled(any(script.leaves)):
        outputs = function(*inputs)
    gradients = []
    if roots := [output for output in outputs if output.requires_grad]:
        weights = [torch.arange(1, r.numel() + 1).view(r.shape).to(r) for r in roots]
        # Not an input that a write gave a history: compiled outputs do not pass through it.
        leaves = list(itertools.compress(inputs, script.leaves))
        gradients = list(torch.autograd.grad(roots, leaves, weights, materialize_grads=True))
    return {"values": [*outputs, *inputs], "gradients": gradients}


def generate(seed: int) -> Script:
    """The seed's first program that eager PyTorch can differentiate, and that stays exact."""
    for attempt in itertools.count():
        try:
            script = _draw(seed, attempt)
            seen = observe(script, script.function("cpu", compiled=False), "cpu")
        except (Rejected, RuntimeError):
            continue
        floats = [t for t in itertools.chain(*seen.values()) if t.is_floating_point()]
        exact = all(bool((tensor.abs() < 2**40).all()) for tensor in floats)
        if exact and any(script.leaves) == bool(seen["gradients"]):
            return script
    raise AssertionError("unreachable")

"""Writes a random program, running each line as it goes to learn shapes and overlaps.

Programs compute in integers, so results compare exactly whatever the order of a sum.
"""

import contextlib
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from . import calls

Shape = tuple[int, ...]
SHAPES: list[Shape] = [(8,), (12,), (4, 4), (4, 6), (6, 4), (6, 6), (2, 3, 4), (3, 4, 4), (1, 6)]


@dataclass(frozen=True)
class Input:
    storage: int
    size: Shape
    stride: Shape
    offset: int


@dataclass(frozen=True)
class Program:
    seed: int
    inputs: tuple[Input, ...]
    source: str

    def make_inputs(self) -> list[Tensor]:
        """Also resets the generator that the program draws from."""
        torch.default_generator.manual_seed(self.seed)
        return make_inputs(self.seed, self.inputs)

    def function(self) -> Callable[..., list[Tensor]]:
        scope: dict[str, Any] = {"torch": torch}
        exec(self.source, scope)
        function: Callable[..., list[Tensor]] = scope["program"]
        return function


def draw_inputs(rng: random.Random) -> tuple[Input, ...]:
    return tuple(_draw_input(rng, index) for index in range(rng.randint(1, 3)))


def _draw_input(rng: random.Random, index: int) -> Input:
    size = rng.choice(SHAPES)
    order = list(range(len(size)))
    if rng.random() < 0.15:
        rng.shuffle(order)
    stride, step = [0] * len(size), 2 if rng.random() < 0.1 else 1
    for dim in reversed(order):
        stride[dim], step = step, step * size[dim]
    shared = index > 0 and rng.random() < 0.08
    offset = rng.choice([0, 4, 12, 24]) if shared or rng.random() < 0.1 else 0
    return Input(0 if shared else index, size, tuple(stride), offset)


def make_inputs(seed: int, inputs: tuple[Input, ...]) -> list[Tensor]:
    generator = torch.Generator().manual_seed(seed)
    storages = {
        number: torch.randint(-(1 << 20), 1 << 20, (128,), generator=generator)
        for number in sorted({i.storage for i in inputs})
    }
    return [storages[i.storage].as_strided(i.size, i.stride, i.offset).detach() for i in inputs]


def addresses(t: Tensor) -> list[int]:
    """Of each 4-byte word of each element."""
    width = t.element_size()
    found = [t.data_ptr() + word for word in range(0, width, 4)]
    for size, stride in zip(t.shape, t.stride(), strict=True):
        found = [a + i * stride * width for a in found for i in range(size)]
    return found


class Rejected(Exception):
    """The statement being written does not suit the tensors that were drawn."""


class Writer:
    """Writes the body of a function of x0, x1 and so on, which have the values of `arguments`."""

    def __init__(self, rng: random.Random, arguments: list[Tensor], **names: Any) -> None:
        self.rng = rng
        self.pool = [f"x{i}" for i in range(len(arguments))]
        self.parameters = ", ".join(self.pool)
        self.scope = {"torch": torch, **names, **dict(zip(self.pool, arguments, strict=True))}
        self.lines: list[str] = []

    def value(self, name: str) -> Tensor:
        tensor: Tensor = self.scope[name]
        return tensor

    def shape(self, name: str) -> Shape:
        return tuple(self.value(name).shape)

    def run(self, line: str) -> None:
        try:
            exec(line, self.scope)
        except (RuntimeError, IndexError) as error:
            raise Rejected from error
        self.lines.append(line)

    def let(self, expression: str, public: bool = True) -> str:
        name = f"t{len(self.lines)}"
        self.run(f"{name} = {expression}")
        if public and 0 < self.value(name).numel() <= 96:
            self.pool.append(name)
        return name

    def pick(self, least_rank: int = 0) -> str:
        """Mostly a recent tensor."""
        names = [n for n in self.pool if self.value(n).dim() >= least_rank]
        if not names:
            raise Rejected
        return self.rng.choice(names[-4:] if self.rng.random() < 0.55 else names)

    def like(self, shape: Shape, dtype: torch.dtype) -> str:
        """A tensor of that shape: one that exists, a part of one, or a new one."""
        fitting = [
            n
            for n in self.pool
            if self.value(n).dim() == len(shape)
            and self.value(n).dtype == dtype
            and all(have >= want for have, want in zip(self.shape(n), shape, strict=True))
        ]
        if fitting and self.rng.random() < 0.8:
            name = self.rng.choice(fitting)
            if self.shape(name) == shape:
                return name
            starts = [
                self.rng.randint(0, h - w) for h, w in zip(self.shape(name), shape, strict=True)
            ]
            cuts = ", ".join(f"{s}:{s + w}" for s, w in zip(starts, shape, strict=True))
            return self.let(f"{name}[{cuts}]")
        count = torch.Size(shape).numel()
        ramp = f"torch.arange({count}).view({shape})"
        return self.let(f"({ramp} + {self.pick()}.sum()).to({dtype})")

    def partner(self, name: str) -> str:
        return self.like(self.shape(name), self.value(name).dtype)

    def check_writable(self, written: list[str], read: list[str]) -> None:
        """Eager PyTorch does not define a write that overlaps itself or what it reads."""
        places = [a for name in written for a in addresses(self.value(name))]
        distinct = set(places)
        if len(distinct) != len(places) or any(
            not distinct.isdisjoint(addresses(self.value(name))) for name in read
        ):
            raise Rejected

    def cut(self, name: str) -> tuple[int, int, int, int]:
        """A dimension, start, end and step."""
        dim = self.rng.randrange(len(self.shape(name)))
        start = self.rng.randrange(self.shape(name)[dim])
        end = self.rng.randint(start + 1, self.shape(name)[dim])
        return dim, start, end, 2 if self.rng.random() < 0.2 else 1

    def window(self, name: str) -> tuple[Shape, Shape, int]:
        """Sizes, strides and an offset for as_strided, at or near the tensor."""
        size = self.rng.choice([(2,), (3,), (2, 2), (2, 3)])
        stride = self.rng.choice([(1,), (2,)] if len(size) == 1 else [(3, 1), (4, 1), (1, 2)])
        offset = self.rng.choice([0, self.value(name).storage_offset()]) + self.rng.randint(0, 2)
        return size, stride, offset

    def view(self, name: str | None = None) -> str:
        rng = self.rng
        t = name or self.pick(1)
        shape = self.shape(t)
        if not shape:
            return t
        dim, start, end, step = self.cut(t)
        order = rng.sample(range(len(shape)), len(shape))
        forms = [
            (8, f"torch.ops.aten.slice({t}, {dim}, {start}, {end}, {step})"),
            (7, f"{t}.select({dim}, {start})"),
            (3, f"{t}.permute({order})"),
            (2, f"{t}.view(-1)"),
            (1, f"{t}.view(2, -1)"),
            (1, f"{t}.unsqueeze({dim})"),
            (2, f"{t}.diagonal({rng.randint(-1, 1)})"),
            (2, f"{t}.split({end - start}, {dim})[{rng.randrange(2)}]"),
            (1, f"{t}.unbind({dim})[{start}]"),
            (1, f"{t}.expand(2, *{shape})"),
            (1, f"{t}.as_strided(*{self.window(t)})"),
            (0.5, f"{t}.view(torch.int32)"),
            (1, f"{t}.view({shape})"),
        ]
        view = self.let(self.choose(forms))
        if not self.value(view).numel():
            raise Rejected
        return view

    def choose(self, forms: list[tuple[float, Any]]) -> Any:
        return self.rng.choices([f for _, f in forms], [w for w, _ in forms])[0]

    def target(self, least_rank: int = 0) -> str:
        """Something to write: a tensor, or a view of one some levels down."""
        name = self.pick(least_rank)
        while self.rng.random() < 0.4:
            name = self.view(name)
        if len(self.shape(name)) < least_rank:
            raise Rejected
        return name

    def compute(self) -> None:
        t = self.pick()
        forms = [
            (3, lambda: f"{t} * 3"),
            (4, lambda: f"{t} + {self.partner(t)}"),
            (1, lambda: f"{t} * {self.partner(t)}"),
            (1, lambda: f"{t}.sum(0)"),
            (1, lambda: f"{t} + torch.randint(1000, {self.shape(t)}, dtype={self.value(t).dtype})"),
            (0.5, lambda: f"{t} + torch.randint_like({t}, 1000)"),
            (0.5, lambda: f"torch.full_like({t}, {self.rng.randrange(3)})"),
            (1, lambda: f"torch.mm({t}, {t}.t())"),
        ]
        self.let(self.choose(forms)())

    def copy(self) -> None:
        t = self.pick()
        forms = [
            (12, lambda: f"{t}.clone()"),
            (2, lambda: f"{t}.clone(memory_format=torch.contiguous_format)"),
            (1, lambda: f"torch.cat([{t}])"),
            (1, lambda: f"{t}.repeat({[1] * len(self.shape(t))})"),
            (0.5, lambda: f"torch.constant_pad_nd({t}, [0, 0])"),
            (0.5, lambda: f"{t}.pow(1)"),
            (0.5, lambda: f"{t}.to({self.value(t).dtype}, copy=True)"),
            (1, lambda: f"torch.ops.aten.copy({t}, {self.partner(t)})"),
        ]
        self.let(self.choose(forms)())

    def scatter(self) -> None:
        """A view scatter written as such, so that its base stays readable."""
        t = self.target(1)
        dim, start, end, step = self.cut(t)
        kind, where = self.choose(
            [
                (4, ("slice", (dim, start, end, step))),
                (0.5, ("slice", (dim, 0, 1 << 62, 1))),
                (4, ("select", (dim, start))),
                (1, ("diagonal", (0, 0, 1))),
                (1, ("as_strided", self.window(t))),
            ]
        )
        part = self.let(f"torch.ops.aten.{kind}({t}, *{where})", public=False)
        self.check_writable([t], [])
        self.check_writable([part], [])
        forms = [
            (3, lambda: self.partner(part)),
            (2, lambda: self.let(f"{part} * 5")),
            (0.5, lambda: part),
        ]
        self.let(f"torch.{kind}_scatter({t}, {self.choose(forms)()}, *{where})")

    def indexed(self) -> None:
        t = self.target(1)
        shape, dtype = self.shape(t), self.value(t).dtype
        dim, start, end, step = self.cut(t)
        part = (*shape[:dim], len(range(start, end, step)), *shape[dim + 1 :])
        src = self.like(part, dtype)
        index = f"torch.arange({start}, {end}, {step})"
        along = [-1 if d == dim else 1 for d in range(len(shape))]
        spread = f"{index}.view({along}).expand({part})"
        indices = ", ".join(["None"] * dim + [index])
        op, arguments = self.choose(
            [
                (6, ("index_put", f"[{indices}], {src}")),
                (1, ("index_put", f"[{indices}], {src}, True")),
                (1, ("index_copy", f"{dim}, {index}, {src}")),
                (1, ("index_add", f"{dim}, {index}, {src}")),
                (1, ("scatter", f"{dim}, {spread}, {src}")),
                (1, ("scatter_add", f"{dim}, {spread}, {src}")),
                (1, ("scatter_reduce", f"{dim}, {spread}, {src}, 'amax'")),
                (1, ("masked_scatter", f"{t} % 3 == 0, {src}.repeat({list(shape)})")),
            ]
        )
        if self.rng.random() < 0.3:
            self.let(f"torch.ops.aten.{op}({t}, {arguments})")
        else:
            self.check_writable([t], [src])
            self.run(f"torch.ops.aten.{op}_({t}, {arguments})")

    def write(self) -> None:
        t = self.target()
        if self.rng.random() < 0.3:
            self.check_writable([t], [])
            self.run(self.rng.choice([f"{t}.mul_(3)", f"{t}.fill_(7)", f"{t}.copy_({t} + 1)"]))
            return
        src = self.partner(t)
        self.check_writable([t], [src])
        self.run(f"{t}.{self.rng.choice(['copy_', 'copy_', 'add_'])}({src})")

    def two_targets(self) -> tuple[str, str]:
        """Often two parts of one tensor."""
        if self.rng.random() < 0.5:
            return self.target(), self.target()
        t = self.pick(1)
        dim, start, _, _ = self.cut(t)
        if start == 0:
            raise Rejected
        rest = self.shape(t)[dim] - start
        return self.let(f"{t}.narrow({dim}, 0, {start})"), self.let(
            f"{t}.narrow({dim}, {start}, {rest})"
        )

    def foreach(self) -> None:
        a, b = self.two_targets()
        others = [self.partner(a), self.partner(b)]
        self.check_writable([a, b], others)
        op = self.rng.choice(["add", "mul"])
        self.run(f"torch._foreach_{op}_([{a}, {b}], [{others[0]}, {others[1]}])")

    def call(self) -> None:
        rng = self.rng
        written = list(self.two_targets()) if rng.random() < 0.4 else [self.target()]
        src, a, b = self.pick(), written[0], written[-1]
        if len(written) == 1:
            forms = [
                ("kernel", f"{calls.BLEND}, out={a}, src={src}", "[0]"),
                ("custom", f"'blend_', out={a}, src={src}", "[0]"),
                ("custom", f"'scale_', x={a}, by=5", "[0]"),
            ]
        else:
            item = rng.randrange(2)
            forms = [
                ("kernel", f"{calls.STIR}, a={a}, src={src}, b={b}", f"[{item}]"),
                ("custom", f"'stir_', a={a}, src={src}, b={b}", f"[{item}]"),
                ("custom", f"'shift_', xs=[{a}, {b}], src={src}", f"[0][{item}]"),
            ]
        kind, arguments, taken = rng.choice(forms)
        if rng.random() < 0.3:
            for name in written:
                self.check_writable([name], [])
            self.let(f"env.pure_{kind}({arguments}){taken}")
            return
        self.check_writable(written, [src])
        if kind == "custom" and len(written) == 2:
            self.let(f"env.custom({arguments})" + ("[1]" if "shift" in arguments else ""))
        else:
            self.run(f"env.{kind}({arguments})")

    def produce(self) -> None:
        """Kernels that fill one `empty`, which nothing else may read."""
        blank = self.let(f"torch.empty({self.rng.choice(SHAPES)}, dtype=torch.int64)", public=False)
        for _ in range(self.rng.randint(1, 2)):
            self.let(f"env.pure_kernel({calls.PRODUCE}, src={self.pick()}, out={blank})[0]")

    def statement(self) -> None:
        forms = [
            (3, self.compute),
            (4, self.copy),
            (2, self.view),
            (2, self.scatter),
            (3, self.indexed),
            (4, self.write),
            (0.7, self.foreach),
            (4, self.call),
            (0.4, self.produce),
        ]
        self.choose(forms)()

    def statements(self, wanted: int) -> None:
        while wanted:
            with contextlib.suppress(Rejected):
                self.statement()
                wanted -= 1

    def outputs(self) -> list[str]:
        """Some tensors themselves, and some values computed from others once all is written."""
        names = [self.pick() for _ in range(self.rng.randint(1, 4))]
        return [n if self.rng.random() < 0.4 else self.let(f"{n} - 1") for n in names]


def generate(seed: int, attempt: int = 0) -> Program:
    rng = random.Random(f"{seed}/{attempt}")
    torch.default_generator.manual_seed(seed)
    inputs = draw_inputs(rng)
    writer = Writer(rng, make_inputs(seed, inputs), env=calls.Eager())
    writer.statements(rng.randint(2, 9))
    outputs = writer.outputs()
    lines = [*writer.lines, f"return [{', '.join(outputs)}]"]
    body = "".join(f"    {line}\n" for line in lines)
    return Program(seed, inputs, f"def program(env, {writer.parameters}):\n{body}")

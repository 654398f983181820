"""Seeded random losses over logits, some with traps that mix rows, chunked and compared with eager.

    python tools/generate/rows.py 0 200            # runs graphopt's FX output
    python tools/generate/rows.py 0 40 --codegen   # runs torch.compile, through Inductor
    python tools/generate/rows.py 7 8 --show       # prints a program

A program fails if a result or gradient differs, or if it has no trap and yet is not chunked.
"""

import argparse
import dataclasses
import random
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch._inductor.decomposition import select_decomp_table
from torch.fx.experimental.proxy_tensor import make_fx

import graphopt.torch
from graphopt.fx import encode
from graphopt.library import Module
from graphopt.torch.slices import lift_slices

WIDTH, VOCAB = 4, 37

# x is [B, S, WIDTH], z is [B, S, VOCAB], and y and m are [B, S]: labels and a mask.
HEADS = [
    "z = x @ w.T",
    "z = F.linear(x, w, b)",
    "z = x @ w.T + (x @ a) @ c",
    "z = x @ w.detach().T + (x @ a) @ c",
    "z = F.silu(x @ w.T) * (x @ u.T)",
    "z = (x @ torch.cat([w, u]).T).chunk(2, -1); z = z[0] * z[1].sigmoid()",
    "z = x @ w.T - (x.flip(1) @ u.T).detach().log_softmax(-1)",
    "z = x[:, 1:] @ w.detach().T; y, m = y[:, 1:], m[:, 1:]",
]
STEPS = [
    "z = 3 * torch.tanh(z / 3)",
    "z = z / (1 + m[..., None])",
    "z = z * (1 + m[:, :1, None])",
    "z = z * (1 + m[0, :, None]) + b",
    "z = z - z.mean(-1, keepdim=True)",
    "z = F.layer_norm(z, z.shape[-1:])",
    "z = z.masked_fill(b > 1, -9.0)",
    "z = z.cumsum(-1) / 4",
    "z = z.transpose(1, 2).softmax(1).transpose(1, 2) * 9",
    "z = torch.cat([z[..., 5:], -z[..., :5]], -1)",
    "z = F.pad(z, (0, 3))[..., 2:-1]",
    "z = z.flip(-1)",
    "z = z + z.sum(-1, keepdim=True).tanh()",
    "z = z + 0.1 * (z.tanh() @ u) @ w.T",
    "z = z.clamp(-2, 2)",
    "side.append((z.argmax(-1) == y).sum())",
    "side.append(-(z.softmax(-1) * z.log_softmax(-1)).sum(-1).mean().detach())",
    "side.append(z.topk(3).indices)",
    "side.append(z.max(-1).values.detach())",
    "extra = extra + 0.01 * z.logsumexp(-1).square().mean()",
    "extra = extra + z[..., 0].sum() / 50",
    "extra = extra + z.softmax(-1).sum((0, 1)).square().sum() / 50",
    "side.append(z.tanh().sum(-1))",
]
SLICES = [
    "z, y, m = z[:, :-1], y[:, 1:], m[:, 1:]",
    "z, y, m = z[:, 2:], y[:, 2:], m[:, :-2]",
    "z, y, m = z[:, -4:-1], y[:, -3:], m[:, -3:]",
]
# These take their own way of joining chunks, and so do not go with a slice.
REDUCTIONS = [
    "side.append(z.detach().max())",
    "side.append(z.detach().amin((0, 1)))",
    "extra = extra + z.square().mean()",
]
TRAPS = [
    "z = z - z.mean((0, 1))",
    "z = z - z.mean(1, keepdim=True)",
    "z = z / z.std()",
    "z = z - z.detach().max()",
    "z = z.softmax(1) * 5",
    "z = z.cumsum(1) / 3",
    "z = z.roll(1, 1)",
    "z = z.flip(1)",
    "z = z + z[:, :1]",
    "z = z + z[0]",
    "z = z.transpose(0, 1).reshape(z.shape)",
    "z = z.transpose(1, 2).reshape(z.shape)",
    "z = z * z.logsumexp(-1, keepdim=True).softmax(1)",
    "z = z * z.sum(-1, keepdim=True).tanh().flip(1)",
    "z = z + z.sort(1).values",
    "z = z + F.pad(z, (0, 0, 1, -1))",
    "z = torch.cat([z[:, 2:], z[:, :2]], 1)",
    "z = z.gather(1, (y % z.size(1))[..., None].expand_as(z))",
    "z = z + (z @ z.mT).softmax(-1) @ z",
    "z = z[:, ::2]; y, m = y[:, ::2], m[:, ::2]",
    "z = Clip.apply(z)",
    "extra = extra + z.sum((1, 2)).tanh().sum()",
    "extra = extra + (z[:, 1:] - z[:, :-1]).square().mean()",
    "side.append(z)",
]
# These can be chunked only if the bridge has a rule for each op after them.
RANGES = [
    "z, y, m = z[:2], y[:2], m[:2]",
    "z, y, m = z[-2:, 1:], y[-2:, :-1], m[-2:, 1:]",
    "z, y, m = (t.chunk(2)[-1] for t in (z, y, m))",
    "z, y, m = (t.split([t.size(1) // 2, (t.size(1) + 1) // 2], 1)[1] for t in (z, y, m))",
    "z, y, m = (t.flatten(0, 1)[2:6][None] for t in (z, y, m))",
    "extra = extra + F.cross_entropy(z[:, :-2].flatten(0, 1), y[:, 2:].flatten())",
    "extra = extra + sum(t.logsumexp(-1).sum().sin() for t in z.chunk(3, 1))",
    "extra = extra + (z[:1, 1:].amax(-1) - z[-1:, :-1].logsumexp(-1)).square().mean()",
    "extra = extra + (z[:1] * m[:1, :1, None]).tanh().mean()",
    "side.append(z[-1:].argmax(-1))",
]
LOSSES = [
    "loss = F.cross_entropy(z.flatten(0, 1), y.flatten())",
    "loss = F.cross_entropy(z.flatten(0, 1), y.masked_fill(m > 0.7, -100).flatten())",
    "loss = F.cross_entropy(z.flatten(0, 1), y.flatten(), label_smoothing=0.1, reduction='sum')",
    "loss = F.cross_entropy(z.flatten(0, 1), y.flatten(), weight=b.detach().abs())",
    "loss = F.cross_entropy(z.transpose(1, 2), y)",
    "loss = (F.cross_entropy(z.flatten(0, 1), y.flatten(), reduction='none') * m.flatten()).mean()",
    "loss = F.cross_entropy(z.flatten(0, 1), y.flatten()).sqrt()",
    "loss = -F.logsigmoid(z.log_softmax(-1).gather(-1, y[..., None]).sum((1, 2)) / 9).mean()",
    "loss = (z.gather(-1, y[..., None]).squeeze(-1) - z.logsumexp(-1)).exp().clamp(0, 0.1).sum()",
    "loss = F.kl_div(z.log_softmax(-1), F.one_hot(y, VOCAB) * 0.9 + 0.01, reduction='batchmean')",
    "loss = F.binary_cross_entropy_with_logits(z, F.one_hot(y, VOCAB).to(z), reduction='sum')",
    "loss = (z.topk(4).values.logsumexp(-1) * m).sum()",
]


class Clip(torch.autograd.Function):
    """Its gradient is not linear in the tangent."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> torch.Tensor:
        return gradient.clamp(-0.01, 0.01)


@dataclasses.dataclass
class Program:
    source: str
    trapped: bool
    batch: int
    length: int
    chunk_rows: int
    dynamic: bool

    def function(self) -> Callable[..., Any]:
        scope = {"torch": torch, "F": torch.nn.functional, "Clip": Clip, "VOCAB": VOCAB}
        exec(self.source, scope)
        function: Any = scope["loss_of"]
        return function

    def inputs(self, longer: int = 0) -> list[torch.Tensor]:
        rows = (self.batch, self.length + longer)
        shapes = [(*rows, WIDTH), (VOCAB, WIDTH), (VOCAB, WIDTH), (VOCAB,), (WIDTH, 2), (2, VOCAB)]
        weights = [
            (torch.randn(shape, dtype=torch.float64) / 2).requires_grad_() for shape in shapes
        ]
        return [*weights, torch.randint(VOCAB, rows), torch.rand(rows, dtype=torch.float64)]


def generate(seed: int) -> Program:
    choose = random.Random(seed)
    steps = choose.choices(STEPS, k=choose.randint(0, 4))
    trapped = choose.random() < 0.35
    extras = [*choose.choice([[], SLICES, REDUCTIONS])]
    for table in [extras] * bool(extras) + [TRAPS] * trapped:
        steps.insert(choose.randint(0, len(steps)), choose.choice(table))
    ranges = choose.choices(RANGES, k=choose.choice([0, 0, 0, 1, 2]))
    steps += ranges
    trapped |= bool(ranges)
    lines = [
        "def loss_of(x, w, u, b, a, c, y, m):",
        "side, extra = [], 0",
        choose.choice(HEADS),
        *steps,
        choose.choice(LOSSES),
        "return loss + extra, *side\n",
    ]
    batch, length = choose.choice([1, 3, 5]), choose.randint(9, 14)
    rows = choose.choice([1, 2, 5, 8, 16, 1000])
    return Program("\n    ".join(lines), trapped, batch, length, rows, choose.random() < 0.3)


def _with_gradients(outputs: Any, inputs: Any, tangents: Any) -> list[Any]:
    trained = [x for x in inputs if x.requires_grad]
    differentiable = [y for y in outputs if y.requires_grad]
    return [*outputs, *torch.autograd.grad(differentiable, trained, tangents, allow_unused=True)]


def _eager(function: Callable[..., Any], inputs: list[Any]) -> tuple[list[Any], list[Any]]:
    outputs = function(*inputs)
    tangents = [torch.randn(y.shape, dtype=y.dtype) * 3 for y in outputs if y.requires_grad]
    return _with_gradients(outputs, inputs, tangents), tangents


def _run_fx(program: Program) -> Any:
    function, inputs = program.function(), program.inputs()
    expected, tangents = _eager(function, inputs)

    def joint(primals: Any, tangents: Any) -> Any:
        return _with_gradients(function(*primals), primals, tangents)

    mode = "symbolic" if program.dynamic else "fake"
    traced = make_fx(joint, select_decomp_table(), tracing_mode=mode)(inputs, tangents)
    traced = make_fx(torch.func.functionalize(traced), tracing_mode=mode)(
        [x.detach() for x in inputs], tangents
    )
    traced.graph.eliminate_dead_code()
    lift_slices(traced.graph, {VOCAB})
    count = len(expected) - sum(x.requires_grad for x in inputs)
    with Module({"chunk_rows": program.chunk_rows}) as module:
        module.read(encode(traced, num_fwd_outputs=count).text())
        module.run("remove-clones,chunk")
        source, report = module.emit("fx")["graph.py"], module.report()
        module.run("reinplace,partition")
    scope: dict[str, Any] = {}
    exec(source, scope)
    with torch.no_grad():
        torch.testing.assert_close(
            list(scope["GraphModule"]()(*inputs, *tangents)), expected, equal_nan=True
        )
    return report["chunk"]


def _run_compiled(program: Program) -> Any:
    torch.compiler.reset()
    function = program.function()
    # AOTAutograd's cache would leave no report.
    with (
        graphopt.torch.enabled(chunk_rows=program.chunk_rows, strict=True) as session,
        torch._functorch.config.patch(enable_autograd_cache=False),
    ):
        compiled = torch.compile(function, dynamic=program.dynamic, fullgraph=True)
        for longer in range(0, 1 + 7 * program.dynamic, 7):
            inputs = program.inputs(longer)
            expected, tangents = _eager(function, inputs)
            got = _with_gradients(compiled(*inputs), inputs, tangents)
            torch.testing.assert_close(got, expected, rtol=1e-5, atol=1e-6, equal_nan=True)
    return session.reports[0]["chunk"]


def check(seed: int, codegen: bool = False) -> int:
    """Raises if the program fails, and otherwise gives its number of loops."""
    program = generate(seed)
    torch.manual_seed(seed)
    report = _run_compiled(program) if codegen else _run_fx(program)
    if not (report["loops"] or program.trapped):
        raise AssertionError(f"it has no trap, and yet is not chunked: {report['refused']}")
    return len(report["loops"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("first", type=int)
    parser.add_argument("end", type=int)
    parser.add_argument("--codegen", action="store_true")
    parser.add_argument("--show", action="store_true")
    options = parser.parse_args()
    seeds, chunked, failed = range(options.first, options.end), 0, 0
    for seed in seeds:
        if options.show:
            print(generate(seed), generate(seed).source, sep="\n")
        try:
            chunked += check(seed, options.codegen) > 0
        except Exception as error:
            failed += 1
            print(f"seed {seed}: {type(error).__name__}: {error}"[:800], flush=True)
    trapped = sum(generate(seed).trapped for seed in seeds)
    print(f"{len(seeds)} programs, {trapped} with a trap: {chunked} chunked, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())

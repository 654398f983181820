# mypy: allow-untyped-defs, allow-incomplete-defs
"""The programs whose stubs are compared with eager PyTorch."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

sys.path.append(str(Path(__file__).resolve().parents[3] / "examples" / "cuda"))
import gated_mlp


@triton.jit
def load_row(ptr, columns, other, BLOCK: tl.constexpr):
    """Returns indices beside the values, which makes PyTorch think that `ptr` is written."""
    lanes = tl.arange(0, BLOCK)
    at = tl.program_id(0) * columns + lanes
    return tl.load(ptr + at, mask=lanes < columns, other=other), at


@triton.jit
def softmax_forward(x_ptr, y_ptr, columns, BLOCK: tl.constexpr, HELPER: tl.constexpr):
    x, at = load_row(x_ptr, columns, -float("inf"), BLOCK)
    if not HELPER:
        at = tl.program_id(0) * columns + tl.arange(0, BLOCK)
    e = tl.exp(x - tl.max(x, 0))
    tl.store(y_ptr + at, e / tl.sum(e, 0), mask=tl.arange(0, BLOCK) < columns)


@triton.jit
def softmax_backward(y_ptr, dy_ptr, dx_ptr, columns, BLOCK: tl.constexpr, HELPER: tl.constexpr):
    y, at = load_row(y_ptr, columns, 0.0, BLOCK)
    dy, _ = load_row(dy_ptr, columns, 0.0, BLOCK)
    if not HELPER:
        at = tl.program_id(0) * columns + tl.arange(0, BLOCK)
    tl.store(dx_ptr + at, y * (dy - tl.sum(y * dy, 0)), mask=tl.arange(0, BLOCK) < columns)


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, helper):
        y = torch.empty_like(x)
        softmax_forward[(x.size(0),)](x, y, x.size(1), BLOCK=128, HELPER=helper)
        ctx.save_for_backward(y)
        ctx.helper = helper
        return y

    @staticmethod
    def backward(ctx, dy):
        (y,) = ctx.saved_tensors
        dx = torch.empty_like(y)
        softmax_backward[(y.size(0),)](y, dy, dx, y.size(1), BLOCK=128, HELPER=ctx.helper)
        return dx, None


def softmax(x):
    return Softmax.apply(x, True)


def softmax_without_false_writes(x):
    return Softmax.apply(x, False)


@triton.autotune(
    [
        triton.Config({"TILE": 128}, num_warps=8, num_stages=3),
        triton.Config({"TILE": 64}, num_warps=4, num_stages=2),
    ],
    key=[],
)
@triton.jit
def product(a_ptr, b_ptr, c_ptr, a_strides, b_strides, n, depth, TILE: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, depth, 64):
        k = start + tl.arange(0, 64)
        a = tl.load(a_ptr + rows[:, None] * a_strides[0] + k[None, :] * a_strides[1])
        b = tl.load(b_ptr + k[:, None] * b_strides[0] + columns[None, :] * b_strides[1])
        total += tl.dot(a, b)
    tl.store(c_ptr + rows[:, None] * n + columns[None, :], total.to(tl.float16))


def multiply(a, b):
    m, n = a.size(0), b.size(1)
    c = a.new_empty(m, n)
    grid = lambda meta: (m // meta["TILE"], n // meta["TILE"])  # noqa: E731
    product[grid](a, b, c, a.stride(), b.stride(), n, a.size(1))
    return c


class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return multiply(a, b)

    @staticmethod
    def backward(ctx, dc):
        a, b = ctx.saved_tensors
        return multiply(dc, b.t()), multiply(a.t(), dc)


def large_tiles(a, b):
    return Product.apply(a, b)


@triton.jit
def add_scaled(x_ptr, out_ptr, bias_ptr, n, scale, negate, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + i, mask=i < n) * scale
    if bias_ptr is not None:
        x += tl.load(bias_ptr + i, mask=i < n)
    tl.store(out_ptr + i, tl.load(out_ptr + i, mask=i < n) + tl.where(negate, -x, x), mask=i < n)


def moves(x, half, flags, cache):
    """Strided copies and fills at every width, a constant, and launches on unaligned views."""
    rows = x.size(0)
    padded = x.new_full((rows, 24), 1.5)
    padded[:, 4:16] = x
    padded[1::2, 17] = -2.0
    add_scaled[(1,)](x[1], padded[0, 1:], None, 12, 0.5, True, BLOCK=16)
    bias = torch.tensor([1.0, 2.0, 3.0] * 4, device=x.device)
    add_scaled[(1,)](x[0], padded[2], bias, 12, 2.0, False, BLOCK=16)
    cache[:, 1] = cache.new_full((5,), 7)
    counts = cache.new_full((3,), rows)
    tiled = half.new_full((3, 7), 0.3)
    return (
        padded,
        padded[1:],
        x.t().contiguous()[2:],
        half.permute(2, 0, 1).contiguous(),
        flags.t().contiguous(),
        cache.t().contiguous(),
        tiled,
        counts,
        x.new_zeros(rows, 2),
    )


@triton.jit
def double_tiles(x_ptr, y_ptr, rows, SIDE: tl.constexpr):
    x = tl.make_tensor_descriptor(x_ptr, [rows, SIDE], [SIDE, 1], [SIDE, SIDE])
    y = tl.make_tensor_descriptor(y_ptr, [rows, SIDE], [SIDE, 1], [SIDE, SIDE])
    y.store([tl.program_id(0) * SIDE, 0], 2 * x.load([tl.program_id(0) * SIDE, 0]))


@triton.autotune([triton.Config({}, num_ctas=2)], key=[])
@triton.jit
def increment(x_ptr, y_ptr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y_ptr + i, tl.load(x_ptr + i) + 1)


def hopper(x):
    """One kernel needs scratch memory for its descriptors, and the other runs in clusters."""
    y, z = torch.empty_like(x), torch.empty_like(x)
    double_tiles[(x.size(0) // 32,)](x, y, x.size(0), SIDE=32)
    increment[(x.size(0) // 32,)](y, z, BLOCK=1024)
    return z


@triton.jit
def soften(x):
    return libdevice.tanh(x)


@triton.autotune([triton.Config({"ROWS": 4}), triton.Config({"ROWS": 1}, num_warps=2)], key=[])
@triton.heuristics({"BLOCK": lambda args: triton.next_power_of_2(args["columns"])})
@triton.jit
def activate(
    x_ptr,
    scale_ptr,
    y_ptr,
    positive_ptr,
    rows,
    columns,
    shift,
    seed,
    ACT: tl.constexpr,
    WIDE: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    row, column = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, BLOCK)
    at, inside = row * columns + column, (row < rows) & (column < columns)
    x = tl.load(x_ptr + at, inside, 0.0).to(WIDE)
    y = (soften(x + shift) if ACT == "tanh" else x) + tl.rand(seed, at.to(tl.int32))
    if scale_ptr is not None:
        y *= tl.load(scale_ptr + at, inside, 0.0)
    tl.store(y_ptr + at, y, inside)
    tl.atomic_add(positive_ptr + column, tl.sum((x > 0).to(tl.int32), 0), column < columns)


def _activated(x, scale):
    y, positive = torch.empty_like(x), x.new_zeros(x.size(1), dtype=torch.int32)
    grid = lambda meta: (triton.cdiv(x.size(0), meta["ROWS"]),)  # noqa: E731
    activate[grid](x, scale, y, positive, *x.shape, -0.25, 1 << 40, ACT="tanh", WIDE=tl.float32)
    return y, positive


class Activation(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return _activated(x, None)[0]

    @staticmethod
    def backward(ctx, dy):
        return _activated(ctx.saved_tensors[0], dy)[0]


def odd_arguments(x):
    """Heuristics, libdevice, atomics, and every kind of constant, in bfloat16."""
    return Activation.apply(Activation.apply(x))


@dataclass(frozen=True)
class Program:
    function: Callable[..., object]
    inputs: Callable[[int], dict[str, torch.Tensor]]  # on the CPU, for a batch size
    batches: tuple[int, ...]  # it is traced at the first; with more, x's first size is dynamic
    tolerance: float = 1e-5


def _softmax_inputs(batch):
    return {"x": torch.randn(batch, 100, requires_grad=True)}


def _product_inputs(batch):
    shapes = {"a": (batch, 256), "b": (256, 128)}
    return {k: (torch.randn(s) / 4).half().requires_grad_() for k, s in shapes.items()}


def _moves_inputs(batch):
    return {
        "x": torch.randn(batch, 12),
        "half": torch.randn(3, 5, 7).half(),
        "flags": torch.randn(9, 11) > 0,
        "cache": torch.randint(100, (5, 3)),
    }


PROGRAMS = {
    "softmax": Program(softmax, _softmax_inputs, (8, 37, 1, 5000)),
    "gated_mlp": Program(
        gated_mlp.gated_mlp, lambda _: gated_mlp.example_inputs("cpu"), (48,), 1e-4
    ),
    "large_tiles": Program(large_tiles, _product_inputs, (384,), 4e-3),
    "moves": Program(moves, _moves_inputs, (6, 33, 700_000)),
    "odd_arguments": Program(
        odd_arguments,
        lambda batch: {"x": torch.randn(batch, 40).bfloat16().requires_grad_()},
        (6, 35),
        2e-2,
    ),
    "hopper": Program(hopper, lambda batch: {"x": torch.randn(batch, 32)}, (128,)),
}

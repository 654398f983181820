"""Small programs that write, alias and copy, each with a maker of its inputs."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from bridge_support import DEVICE, randn

INFERENCE, TRAINING, KERNELS = {}, {}, {}


def program(table, inputs):
    def enter(function):
        table[function.__name__] = function, inputs
        return function

    return enter


def vectors(count):
    return lambda: [randn(64) for _ in range(count)]


def position():
    return torch.tensor([3], device=DEVICE)


@torch.library.custom_op("bridge::scale_", mutates_args=["x"])
def scale_(x: torch.Tensor, by: float) -> None:
    x.mul_(by)


@torch.library.custom_op("bridge::rotate_", mutates_args=["q", "k"])
def rotate_(q: torch.Tensor, k: torch.Tensor) -> None:
    old = q.clone()
    q.copy_(k)
    k.copy_(-old)


@torch.library.custom_op("bridge::reverse_into", mutates_args=["out"])
def reverse_into(out: torch.Tensor, source: torch.Tensor) -> None:
    for index in range(len(out)):  # wrong if the two share memory
        out[index] = source[-1 - index]


@torch.library.custom_op("bridge::bump_", mutates_args=["counts"])
def bump_(counts: list[torch.Tensor], by: torch.Tensor) -> torch.Tensor:
    for count in counts:
        count.add_(by)
    return by * 2


bump_.register_fake(lambda counts, by: torch.empty_like(by))


@program(INFERENCE, lambda: [randn(2, 8, 4), position(), randn(2, 1, 4)])
def kv_index_put(cache, at, new):
    cache[:, at] = new
    return (new @ cache.mT).softmax(-1)


@program(INFERENCE, lambda: [randn(3, 2, 8, 4), position(), randn(2, 1, 4)])
def kv_layers(cache, at, new):
    for layer in range(3):
        cache[layer][:, at] = new
        new = cache[layer].mean(1, keepdim=True)
    return new


@program(INFERENCE, lambda: [randn(8, 8), randn(8, 2)])
def slice_chain(x, columns):
    y = x.exp()
    y[:, :2] = columns
    y[:, 2:4] += columns
    y.diagonal().zero_()
    return y


@program(INFERENCE, vectors(1))
def overlapping_shift(x):
    x[1:] = x[:-1].clone()


@program(INFERENCE, vectors(2))
def swap_inputs(a, b):
    old = a.clone()
    a.copy_(b)
    b.copy_(old)


@program(INFERENCE, lambda: [randn(4, 24)])
def op_on_views(x):
    q, k, v = (x * 2).split(8, -1)
    rotate_(q, k)
    return q @ k.T, v + 1


@program(INFERENCE, lambda: [randn(8, 8)])
def op_read_after(x):
    y = x.relu()
    before = y.clone()
    scale_(y, 2.0)
    return y.sum() + (before @ before.T).sum()


@program(INFERENCE, vectors(1))
def op_reads_what_it_writes(x):
    y = x + 1
    out = y.clone()
    reverse_into(out, y)
    return out


@program(INFERENCE, vectors(3))
def op_with_a_list_and_a_result(a, b, by):
    return bump_([a, b], by) + a


@program(INFERENCE, vectors(1))
def op_on_a_clone_of_a_dtype_view(x):
    halves = x.view(torch.int16).clone()
    reverse_into(halves, torch.arange(128, dtype=torch.int16, device=DEVICE))
    return halves + 1


@program(INFERENCE, vectors(1))
def op_on_a_dtype_view(x):
    reverse_into(x.view(torch.int32), torch.arange(64.0, device=DEVICE).view(torch.int32))


@program(INFERENCE, vectors(1))
def two_returned_clones(x):
    y = x + 1
    return y.clone(), y.clone()


@program(INFERENCE, vectors(1))
def returned_times_one(x):
    return x * 1.0, x * torch.ones_like(x)


@program(INFERENCE, lambda: [randn(8, 8), randn(1, 8), position()])
def scatter_then_overwrite(x, row, at):
    y = x.index_put((at,), row)
    x.zero_()
    return y


@program(INFERENCE, vectors(1))
def clone_resets_offset(x):
    return (x + 1)[1:].clone().as_strided((8,), (1,), 0) * 2


@program(INFERENCE, vectors(1))
def clone_chain(x):
    return (x.sin().clone().clone().view(8, 8).clone() @ x.view(8, 8)).relu()


@program(INFERENCE, vectors(4))
def foreach_update(a, b, da, db):
    torch._foreach_add_([a, b], [da, db], alpha=-0.1)


@program(TRAINING, lambda: [randn(64), randn(64, grad=True)])
def buffer_updated(count, x):
    count.add_(1)
    return x * count


@program(TRAINING, lambda: [randn(64), randn(64, grad=True)])
def buffer_snapshot(count, x):
    before = count.clone()
    count.add_(1)
    return x * before


class AddsToOutput(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        y = x.sin()
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, grad):
        return ctx.saved_tensors[0].add_(grad)


class Counts(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, count):
        ctx.save_for_backward(count)
        return x.cos()

    @staticmethod
    def backward(ctx, grad):
        ctx.saved_tensors[0].add_(1)
        return grad * 2, None


@program(TRAINING, lambda: [randn(64, grad=True)])
def backward_adds_to_output(x):
    return AddsToOutput.apply(x)


@program(TRAINING, lambda: [randn(64, grad=True), randn(64)])
def backward_counts(x, count):
    return Counts.apply(x, count)


@program(TRAINING, lambda: [randn(64, grad=True)])
def random_mask(x):
    return (x * torch.rand_like(x)).sin()


@program(TRAINING, lambda: [randn(4, 8, grad=True), randn(8, 16, grad=True), randn(16, 8)])
def small_mlp(x, up, down):
    return F.layer_norm(F.gelu(x @ up), (16,)) @ down


@triton.jit
def add_kernel(left, right, out, SIZE: tl.constexpr):
    at = tl.arange(0, SIZE)
    tl.store(out + at, tl.load(left + at) + tl.load(right + at))


@triton.jit
def gate_kernel(a, b, out, SIZE: tl.constexpr):
    at = tl.arange(0, SIZE)
    tl.store(out + at, tl.load(a + at) * tl.load(b + at))


@triton.jit
def gate_gradients_in_place(grad, a, b, SIZE: tl.constexpr):
    at = tl.arange(0, SIZE)
    g, x, y = tl.load(grad + at), tl.load(a + at), tl.load(b + at)
    tl.store(a + at, g * y)
    tl.store(b + at, g * x)


def add(left, right, out):
    add_kernel[(1,)](left, right, out, out.numel())
    return out


@program(KERNELS, vectors(2))
def add_fresh(a, b):
    return add(a, b, torch.empty_like(a))


@program(KERNELS, vectors(3))
def add_into_input(a, b, out):
    add(a, b, out)


@program(KERNELS, vectors(1))
def add_same_tensor_twice(x):
    y = x.cos()
    return add(y, y, y)


@program(KERNELS, lambda: [randn(4, 64), randn(64), randn(64)])
def add_into_rows(rows, a, b):
    add(a, b, rows[1])
    add(b, b, rows[2])


@program(KERNELS, vectors(2))
def add_shared_empty(a, b):
    return add(a, b, torch.zeros_like(a)), add(a, a, torch.zeros_like(a))


class Gate(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        out = torch.empty_like(a)
        gate_kernel[(1,)](a, b, out, a.numel())
        ctx.save_for_backward(a, b)
        return out

    @staticmethod
    def backward(ctx, grad):
        a, b = ctx.saved_tensors
        gate_gradients_in_place[(1,)](grad, a, b, a.numel())
        return a, b


@program(KERNELS, lambda: [randn(8, 8, grad=True) for _ in range(4)])
def gate_mlp(x, left, right, down):
    return Gate.apply(x @ left, x @ right) @ down

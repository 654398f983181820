"""A gated MLP whose backward kernel leaves both gradients in the saved activations' memory."""

import torch
import triton
import triton.language as tl


@triton.jit
def gate_forward(gate, up, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    g = tl.load(gate + at, at < n)
    tl.store(out + at, g * tl.sigmoid(g) * tl.load(up + at, at < n), at < n)


@triton.jit
def gate_backward(grad, gate, up, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    d, g, u = tl.load(grad + at, at < n), tl.load(gate + at, at < n), tl.load(up + at, at < n)
    s = tl.sigmoid(g)
    tl.store(gate + at, d * u * s * (1 + g * (1 - s)), at < n)
    tl.store(up + at, d * g * s, at < n)


class Gate(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gate, up):
        out = torch.empty_like(gate)
        gate_forward[(triton.cdiv(out.numel(), 256),)](gate, up, out, out.numel(), 256)
        ctx.save_for_backward(gate, up)
        return out

    @staticmethod
    def backward(ctx, grad):
        gate, up = ctx.saved_tensors
        gate_backward[(triton.cdiv(up.numel(), 256),)](grad.contiguous(), gate, up, up.numel(), 256)
        return gate, up


def mlp(x, w_gate, w_up, w_down):
    return Gate.apply(x @ w_gate, x @ w_up) @ w_down


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    shapes = [(16, 24), (24, 96), (24, 96), (96, 24)]
    inputs = [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]
    torch.compile(mlp, fullgraph=True)(*inputs).sum().backward()

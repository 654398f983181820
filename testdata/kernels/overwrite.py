"""An exponential whose backward kernel really overwrites the result that the forward returned."""

import torch
import triton
import triton.language as tl


@triton.jit
def exp_forward(x, y, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.exp(tl.load(x + at)))


@triton.jit
def exp_backward(y, grad, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(y + at) * tl.load(grad + at))


class Exp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        y = torch.empty_like(x)
        exp_forward[(x.numel() // 64,)](x, y, 64)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, grad):
        (y,) = ctx.saved_tensors
        exp_backward[(y.numel() // 64,)](y, grad, 64)
        return y


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x = torch.randn(256, device=device, requires_grad=True)
    torch.compile(lambda x: Exp.apply(x), fullgraph=True)(x).backward(torch.randn_like(x))

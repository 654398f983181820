"""A gated MLP: Triton kernels between matrix products. docs/cuda.md turns it into C."""

from typing import Any

import torch
import triton
import triton.language as tl


@triton.jit
def gate_forward(h_ptr, out_ptr, WIDTH: tl.constexpr):  # type: ignore[no-untyped-def]
    row, i = tl.program_id(0), tl.arange(0, WIDTH)
    a = tl.load(h_ptr + row * 2 * WIDTH + i)
    b = tl.load(h_ptr + row * 2 * WIDTH + WIDTH + i)
    tl.store(out_ptr + row * WIDTH + i, a * tl.sigmoid(a) * b)


@triton.jit
def gate_backward(g_ptr, h_ptr, dh_ptr, WIDTH: tl.constexpr):  # type: ignore[no-untyped-def]
    row, i = tl.program_id(0), tl.arange(0, WIDTH)
    g = tl.load(g_ptr + row * WIDTH + i)
    a = tl.load(h_ptr + row * 2 * WIDTH + i)
    b = tl.load(h_ptr + row * 2 * WIDTH + WIDTH + i)
    s = tl.sigmoid(a)
    tl.store(dh_ptr + row * 2 * WIDTH + i, g * b * s * (1 + a * (1 - s)))
    tl.store(dh_ptr + row * 2 * WIDTH + WIDTH + i, g * a * s)


class Gate(torch.autograd.Function):
    """silu(a) * b, where a and b are the halves of each row."""

    @staticmethod
    def forward(ctx: Any, h: torch.Tensor) -> torch.Tensor:
        out = h.new_empty(h.size(0), h.size(1) // 2)
        gate_forward[(h.size(0),)](h, out, WIDTH=out.size(1))
        ctx.save_for_backward(h)
        return out

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> torch.Tensor:
        (h,) = ctx.saved_tensors
        dh = torch.empty_like(h)
        gate_backward[(h.size(0),)](grad.contiguous(), h, dh, WIDTH=grad.size(1))
        return dh


def gated_mlp(x: torch.Tensor, up: torch.Tensor, down: torch.Tensor) -> torch.Tensor:
    return Gate.apply(x @ up) @ down


def example_inputs(device: str) -> dict[str, torch.Tensor]:
    shapes = {"x": (48, 32), "up": (32, 256), "down": (128, 32)}
    return {k: (torch.randn(s, device=device) / 4).requires_grad_() for k, s in shapes.items()}


if __name__ == "__main__":
    torch.compile(gated_mlp)(**example_inputs("cuda" if torch.cuda.is_available() else "cpu"))

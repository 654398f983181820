"""A row softmax whose kernels read through a helper that returns values and their offsets.

PyTorch takes the store at those offsets for a write through the helper's pointer.
"""

import torch
import triton
import triton.language as tl


@triton.jit
def read_row(matrix, width, padding: tl.constexpr, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    inside = columns < width
    offsets = tl.program_id(0) * width + columns
    return tl.load(matrix + offsets, inside, padding), offsets, inside


@triton.jit
def softmax_forward(logits, probs, width, BLOCK: tl.constexpr):
    row, offsets, inside = read_row(logits, width, float("-inf"), BLOCK)
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(probs + offsets, weights / tl.sum(weights, 0), inside)


@triton.jit
def softmax_backward(probs, grad_probs, grad_logits, width, BLOCK: tl.constexpr):
    p, offsets, inside = read_row(probs, width, 0.0, BLOCK)
    g, _, _ = read_row(grad_probs, width, 0.0, BLOCK)
    tl.store(grad_logits + offsets, p * (g - tl.sum(p * g, 0)), inside)


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits):
        rows, width = logits.shape
        probs = torch.empty_like(logits)
        softmax_forward[(rows,)](logits, probs, width, triton.next_power_of_2(width))
        ctx.save_for_backward(probs)
        return probs

    @staticmethod
    def backward(ctx, grad):
        (probs,) = ctx.saved_tensors
        rows, width = probs.shape
        out = torch.empty_like(probs)
        softmax_backward[(rows,)](probs, grad, out, width, triton.next_power_of_2(width))
        return out


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x = torch.randn(8, 100, device=device, requires_grad=True)
    torch.compile(lambda x: Softmax.apply(x), fullgraph=True)(x).backward(torch.randn_like(x))

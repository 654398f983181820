# Written by graphopt.triage. Fails on PyTorch 2.11 and 2.16
# ruff: noqa
# fmt: off
import torch


def f(x1, add, x0):
    x1.copy_(add)
    t1 = x0.clone()
    return (t1,)


def run(f):
    torch.manual_seed(0)
    x1_base = torch.randn(128).to(torch.float64)
    x1 = x1_base.as_strided((4, 4), (4, 1), 4).detach()
    add = torch.randn(4, 4).to(torch.float64)
    x0 = x1_base.as_strided((2, 3, 4), (12, 4, 1), 0).detach().requires_grad_()
    outputs = f(x1, add, x0)
    ends = [t for t in outputs if t.grad_fn]
    weights = [torch.arange(t.numel()).cos().view_as(t).to(t) for t in ends]
    torch.autograd.backward(ends, weights)


def test_compiled_matches_eager():
    compiled = torch.compile(f, backend='aot_eager_default_partitioner')
    run(f)
    run(compiled)


if __name__ == "__main__":
    test_compiled_matches_eager()

# Written by graphopt.triage. Fails on PyTorch 2.11 and 2.16
# ruff: noqa
# fmt: off
import torch


def f(x0, t8, t9):
    t2 = x0.clone(memory_format=torch.contiguous_format)
    t6 = t2.narrow(0, 0, 6)
    t7 = t2.narrow(0, 6, 2)
    torch._foreach_add_([t6, t7], [t8, t9])
    return (t6,)


def run(f):
    torch.manual_seed(0)
    x0 = torch.randn(8).to(torch.float64).requires_grad_()
    t8 = torch.randn(6).to(torch.float64).requires_grad_()
    t9 = torch.rand(2).to(torch.float64).requires_grad_()
    outputs = f(x0, t8, t9)
    ends = [t for t in outputs if t.grad_fn]
    weights = [torch.arange(t.numel()).cos().view_as(t).to(t) for t in ends]
    torch.autograd.backward(ends, weights)
    return t8.grad


def test_compiled_matches_eager():
    compiled = torch.compile(f, backend='aot_eager_default_partitioner')
    torch.testing.assert_close(run(compiled), run(f), rtol=4e-10, atol=2.2e-10, equal_nan=True)


if __name__ == "__main__":
    test_compiled_matches_eager()

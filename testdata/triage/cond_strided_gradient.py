# Written by graphopt.triage. Fails on PyTorch 2.11 and 2.16
# ruff: noqa
# fmt: off
import torch


def cond_true_0_of_f(t6):
    t0 = t6.as_strided((1,), (1,), 0)
    sum_1 = t0.sum()
    return (sum_1,)


def cond_false_0_of_f(t6):
    sum_1 = t6.sum()
    return (sum_1,)


def f(eq, t6):
    cond = torch.cond(eq, cond_true_0_of_f, cond_false_0_of_f, (t6,))
    return (cond,)


def run(f):
    torch.manual_seed(0)
    eq = torch.tensor(False, dtype=torch.bool)
    t6 = torch.randn(128).to(torch.float64).as_strided((1,), (6,), 4).detach().requires_grad_()
    outputs = torch.utils._pytree.tree_leaves(f(eq, t6))
    ends = [t for t in outputs if t.grad_fn]
    weights = [torch.arange(t.numel()).cos().view_as(t).to(t) for t in ends]
    torch.autograd.backward(ends, weights)


def test_compiled_matches_eager():
    compiled = torch.compile(f, backend='aot_eager_default_partitioner')
    run(f)
    run(compiled)


if __name__ == "__main__":
    test_compiled_matches_eager()

# Written by graphopt.triage. Fails on PyTorch 2.11 and 2.16
# ruff: noqa
# fmt: off
import torch


def cond_true_0_of_f(x0, t0):
    sum_1 = t0.sum()
    return (sum_1,)


def cond_false_0_of_f(x0, t0):
    sum_1 = t0.sum()
    return (sum_1,)


def f(eq, x0, t0, t6, t11):
    cond = torch.cond(eq, cond_true_0_of_f, cond_false_0_of_f, (x0, t0))
    t6.copy_(t11)
    return (cond,)


def run(f):
    torch.manual_seed(0)
    eq = torch.tensor(False, dtype=torch.bool)
    x0 = torch.randn(128).to(torch.float64).as_strided((1, 6), (6, 1), 0).detach().requires_grad_()
    t0_leaf = torch.rand(6).to(torch.float64).requires_grad_()
    t0_base = t0_leaf.clone()
    t0 = t0_base.as_strided((1, 6), (6, 1), 0)
    t6 = t0_base.as_strided((6,), (1,), 0)
    t11 = torch.rand(6).to(torch.float64).requires_grad_()
    outputs = torch.utils._pytree.tree_leaves(f(eq, x0, t0, t6, t11))


def test_compiled_matches_eager():
    compiled = torch.compile(f, backend='aot_eager_default_partitioner')
    run(f)
    run(compiled)


if __name__ == "__main__":
    test_compiled_matches_eager()

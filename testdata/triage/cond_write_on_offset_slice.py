# Written by graphopt.triage. Fails on PyTorch 2.11 and 2.16
# ruff: noqa
# fmt: off
import torch


def cond_true_0_of_f(t5):
    arange = torch.arange(0, 1, 2, device='cpu')
    torch.ops.aten.index_add(t5, 0, arange, t5)
    sum_1 = t5.sum()
    return (sum_1,)


def cond_false_0_of_f(t5):
    arange = torch.arange(1, device='cpu')
    t5.copy_(arange)
    sum_1 = t5.sum()
    return (sum_1,)


def f(x0, eq):
    t4 = torch.ops.aten.slice(x0, 0, 6, 7, 1)
    torch.cond(eq, cond_true_0_of_f, cond_false_0_of_f, (t4,))
    return (t4,)


def run(f):
    torch.manual_seed(0)
    x0 = torch.randn(128).to(torch.float64).as_strided((8,), (2,), 4).detach()
    eq = torch.tensor(False, dtype=torch.bool)
    with torch.no_grad():
        outputs = f(x0, eq)


def test_compiled_matches_eager():
    compiled = torch.compile(f, backend='aot_eager_default_partitioner')
    run(f)
    run(compiled)


if __name__ == "__main__":
    test_compiled_matches_eager()

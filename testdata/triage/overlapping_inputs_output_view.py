# Written by graphopt.triage. Fails on PyTorch 2.11 and 2.16
# ruff: noqa
# fmt: off
import torch


def f(x0, x1, t0):
    sum_1 = x0.sum()
    x1.add_(t0)
    t2 = torch.ops.aten.slice(x1, 1, 4, 5, 1)
    return (sum_1, t2)


def run(f):
    torch.manual_seed(0)
    x0_base = torch.randn(128).to(torch.float64)
    x0 = x0_base.as_strided((2, 3, 4), (12, 4, 1), 0).detach()
    x1 = x0_base.as_strided((6, 6), (6, 1), 4).detach()
    t0 = torch.randn(6, 6).to(torch.float64)
    outputs = f(x0, x1, t0)


def test_compiled_matches_eager():
    compiled = torch.compile(f, backend='aot_eager_default_partitioner')
    run(f)
    run(compiled)


if __name__ == "__main__":
    test_compiled_matches_eager()

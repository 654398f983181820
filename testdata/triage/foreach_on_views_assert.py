# Written by graphopt.triage. Fails on PyTorch 2.11 and 2.16
# ruff: noqa
# fmt: off
import torch


def f(t1, t5, t6):
    t4 = t1.narrow(0, 1, 3)
    torch._foreach_add_([t1, t4], [t5, t6])
    return ()


def run(f):
    torch.manual_seed(0)
    t1 = torch.randn(4).to(torch.float64)
    t5 = torch.randn(1).to(torch.float64).requires_grad_()
    t6 = torch.randn(3).to(torch.float64).requires_grad_()
    f(t1, t5, t6)


def test_compiled_matches_eager():
    compiled = torch.compile(f, backend='aot_eager_default_partitioner')
    run(f)
    run(compiled)


if __name__ == "__main__":
    test_compiled_matches_eager()

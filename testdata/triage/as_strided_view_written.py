# Written by graphopt.triage. Fails on PyTorch 2.11 and 2.16
# ruff: noqa
# fmt: off
import torch


def f(x1):
    t0 = torch.ops.aten.slice(x1, 2, 3, 4, 1)
    t1 = t0.as_strided((1,), (1,), 3)
    t1.fill_(7)
    return ()


def run(f):
    torch.manual_seed(0)
    x1 = torch.randn(2, 3, 4).to(torch.float64)
    f(x1)


def test_compiled_matches_eager():
    compiled = torch.compile(f, backend='aot_eager_default_partitioner')
    run(f)
    run(compiled)


if __name__ == "__main__":
    test_compiled_matches_eager()

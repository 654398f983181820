# Written by graphopt.triage. Fails on PyTorch 2.11
# ruff: noqa
# fmt: off
import torch


def f(x0, arange):
    t0 = x0 + x0
    t1 = t0.view(torch.float64)
    t1.index_fill_(0, arange, 2.0)
    return (t0,)


def run(f):
    x0 = torch.tensor([[918517, -781101, 325963, -757228, -781425, -839015]])
    arange = torch.tensor([0])
    outputs = f(x0, arange)


def test_compiled_matches_eager():
    compiled = torch.compile(f)
    run(f)
    run(compiled)


if __name__ == "__main__":
    test_compiled_matches_eager()

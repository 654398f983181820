# Written by graphopt.triage. Fails on PyTorch 2.11
# ruff: noqa
# fmt: off
import torch


def f(t0):
    t2 = t0.flip(0)
    return (t2,)


def run(f):
    torch.manual_seed(0)
    t0 = torch.rand(()).to(torch.float64)
    outputs = f(t0)


def test_compiled_matches_eager():
    compiled = torch.compile(f)
    run(f)
    run(compiled)


if __name__ == "__main__":
    test_compiled_matches_eager()

# Written by graphopt.triage. Fails on PyTorch 2.11
# ruff: noqa
# fmt: off
import torch


def f(x0):
    t1 = x0.view(torch.int32)
    t1.fill_(7)
    return ()


def run(f):
    torch.manual_seed(0)
    x0 = torch.randint(-1037545, 956964, (2, 3, 4))
    f(x0)


def test_compiled_matches_eager():
    compiled = torch.compile(f)
    run(f)
    run(compiled)


if __name__ == "__main__":
    test_compiled_matches_eager()

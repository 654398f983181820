# Written by graphopt.triage. Fails on PyTorch 2.11
# ruff: noqa
# fmt: off
import torch


def f(x1, x0, t1, getitem):
    x1.clone()
    x0.index_add_(0, t1, getitem)
    return ()


def run(f):
    torch.manual_seed(0)
    x1_base = torch.randint(-1045845, 1045533, (128,))
    x1 = x1_base.as_strided((4, 4), (4, 1), 0).detach()
    x0 = x1_base.as_strided((8,), (1,), 0).detach()
    t1 = torch.tensor([1, 2, 3, 4, 5, 6, 7, 0])
    getitem = torch.tensor([544348, -198480, 580158, 688864, -19473, -253969, -247342, 354755])
    f(x1, x0, t1, getitem)


def test_compiled_matches_eager():
    compiled = torch.compile(f)
    run(f)
    run(compiled)


if __name__ == "__main__":
    test_compiled_matches_eager()

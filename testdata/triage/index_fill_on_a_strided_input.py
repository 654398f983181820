# Written by graphopt.triage. Fails on PyTorch 2.11
# ruff: noqa
# fmt: off
import torch


def f(t5, arange):
    t5.index_fill_(0, arange, 2.0)
    return ()


def run(f):
    torch.manual_seed(0)
    t5 = torch.randn(128).to(torch.float64).as_strided((6,), (6,), 2).detach()
    arange = torch.tensor([0])
    f(t5, arange)


def test_compiled_matches_eager():
    compiled = torch.compile(f, backend='aot_eager_decomp_partition')
    run(f)
    run(compiled)


if __name__ == "__main__":
    test_compiled_matches_eager()

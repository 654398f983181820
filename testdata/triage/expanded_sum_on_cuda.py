# Written by graphopt.triage. Fails on PyTorch 2.11 (others not tried)
# ruff: noqa
# fmt: off
import torch


def f(t7):
    t11 = t7.narrow(3, 1, 3)
    sum_1 = t11.sum()
    return (sum_1,)


def run(f):
    torch.manual_seed(0)
    t7 = torch.randn(24).to('cuda:0', torch.float64).as_strided((2, 2, 3, 4), (0, 12, 4, 1), 0)
    outputs = f(t7)
    return outputs[0]


def test_compiled_matches_eager():
    compiled = torch.compile(f)
    torch.testing.assert_close(run(compiled), run(f), rtol=4e-10, atol=1.3e-09, equal_nan=True)


if __name__ == "__main__":
    test_compiled_matches_eager()

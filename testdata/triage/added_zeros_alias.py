# Written by graphopt.triage. Fails on PyTorch 2.11 and 2.16
# ruff: noqa
# fmt: off
import torch


def f(x0):
    t0 = torch.full_like(x0, 0)
    t1 = t0 + x0
    return (t1,)


def run(f):
    torch.manual_seed(0)
    x0 = torch.randn(6, 6).to(torch.float64)
    outputs = f(x0)
    return outputs[0].untyped_storage().data_ptr() == x0.untyped_storage().data_ptr()


def test_compiled_matches_eager():
    compiled = torch.compile(f)
    assert run(compiled) == run(f)


if __name__ == "__main__":
    test_compiled_matches_eager()

# Written by graphopt.triage. Fails on PyTorch 2.11 and 2.16
# ruff: noqa
# fmt: off
import torch


def f(t1, t3):
    t2 = t1.flip(0)
    split = t3.split(1, 0)
    split_1 = t2.split(1, 1)
    t16 = split_1[0]
    t17 = t16.select(1, 0)
    t18 = t17.diagonal(-1)
    t19 = t18.view((1,))
    return (split, t18, t19)


def run(f):
    torch.manual_seed(0)
    t1 = torch.randn(2, 3, 2).to(torch.float64)
    t3 = torch.randn(2, 2, 3).to(torch.float64)
    outputs = torch.utils._pytree.tree_leaves(f(t1, t3))
    return outputs[3].untyped_storage().data_ptr() == outputs[2].untyped_storage().data_ptr()


def test_compiled_matches_eager():
    compiled = torch.compile(f)
    assert run(compiled) == run(f)


if __name__ == "__main__":
    test_compiled_matches_eager()

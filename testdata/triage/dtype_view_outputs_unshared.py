# Written by graphopt.triage. Fails on PyTorch 2.11
# ruff: noqa
# fmt: off
import torch


def f(x2):
    t0 = x2.clone()
    t10 = t0[0:3, 1:3, 0:4]
    t12 = torch.ops.aten.slice(t10, 2, 3, 4, 1)
    t18 = t0.view(torch.float64)
    flip = t18.flip(0)
    t18.copy_(flip)
    return (t10, t12)


def run(f):
    torch.manual_seed(0)
    x2 = torch.randint(-948827, 1042966, (3, 4, 4))
    outputs = f(x2)
    return outputs[1].untyped_storage().data_ptr() == outputs[0].untyped_storage().data_ptr()


def test_compiled_matches_eager():
    compiled = torch.compile(f)
    assert run(compiled) == run(f)


if __name__ == "__main__":
    test_compiled_matches_eager()

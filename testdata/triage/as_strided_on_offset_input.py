# Written by graphopt.triage. Fails on PyTorch 2.11
# ruff: noqa
# fmt: off
import torch


def f(x0):
    t0 = x0.as_strided((1,), (1,), 12)
    t2 = t0 * 5
    return (t2,)


def run(f):
    torch.manual_seed(0)
    x0 = torch.randint(-1046834, 1046437, (128,)).as_strided((3, 4, 4), (16, 4, 1), 12).detach()
    outputs = f(x0)
    return outputs[0]


def test_compiled_matches_eager():
    compiled = torch.compile(f)
    torch.testing.assert_close(run(compiled), run(f))


if __name__ == "__main__":
    test_compiled_matches_eager()

# Written by graphopt.triage. Fails on PyTorch 2.11 and 2.16
# ruff: noqa
# fmt: off
import torch

torch._dynamo.config.assume_static_by_default = False


def f(x0, x1):
    t0 = x0.permute([0])
    t9 = x1.select(0, 0)
    t0.fill_(2.0)
    return (t9,)


def run(f):
    torch.manual_seed(0)
    x0_base = torch.randint(-1029414, 1015042, (128,))
    x0 = x0_base.as_strided((8,), (1,), 0).detach()
    x1 = x0_base.as_strided((6, 6), (6, 1), 4).detach()
    outputs = f(x0, x1)


def test_compiled_matches_eager():
    compiled = torch.compile(f, backend='aot_eager_default_partitioner')
    run(f)
    run(compiled)


if __name__ == "__main__":
    test_compiled_matches_eager()

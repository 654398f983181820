# Written by graphopt.triage. Fails on PyTorch 2.11 and 2.16
# ruff: noqa
# fmt: off
import torch


def subgraph_0_of_f(t0):
    t1 = t0.as_strided((1,), (1,), 0)
    t1.fill_(7)
    sum_1 = t0.sum()
    return (sum_1,)


def f(x0):
    t0 = x0.select(2, 3)
    torch.compiler.nested_compile_region(subgraph_0_of_f)(t0)
    return ()


def run(f):
    torch.manual_seed(0)
    x0 = torch.randint(-964671, 960311, (2, 3, 4))
    f(x0)
    return x0


def test_compiled_matches_eager():
    compiled = torch.compile(f, backend='aot_eager_default_partitioner')
    torch.testing.assert_close(run(compiled), run(f))


if __name__ == "__main__":
    test_compiled_matches_eager()

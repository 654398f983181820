# Written by graphopt.triage.
# ruff: noqa
# fmt: off
import torch


def f(t5, arange):
    t5.index_fill_(0, arange, 4613937818241073152)
    return ()


def run(f):
    torch.manual_seed(0)
    t5 = torch.randint(-4616189618054758400, 4619567317775286273, (128,)).as_strided((6, 6), (12, 2), 0)
    arange = torch.tensor([0])
    f(t5, arange)


def test_compiled_matches_eager():
    compiled = torch.compile(f, backend='aot_eager_decomp_partition')
    run(f)
    run(compiled)


if __name__ == "__main__":
    test_compiled_matches_eager()

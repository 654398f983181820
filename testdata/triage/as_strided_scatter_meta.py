# Written by graphopt.triage. Fails on PyTorch 2.11
# ruff: noqa
# fmt: off
import torch


def run():
    torch.manual_seed(0)
    DEVICE, region = ('cpu', torch.compiler.nested_compile_region)
    def program(x0, x1):
        t3 = x0[1]
        t4 = t3
        t5 = t4
        t6 = torch.ops.aten.as_strided(t5, *((1,), (1,), 9))
        t7 = torch.as_strided_scatter(t5, t6, *((1,), (1,), 9))
    storage0 = torch.tensor([-2.0, -6.0, 7.0, -5.0, 7.0, 7.0, 7.0, 5.0, 7.0, -7.0, 5.0, -3.0, 6.0, -1.0, 6.0, -2.0, 5.0, -2.0, -5.0, 7.0, 5.0, 2.0, -7.0, 5.0, 4.0, -4.0, 2.0, -7.0, -2.0, -6.0, -5.0, 3.0, -1.0, 3.0, 7.0, 4.0, -7.0, 6.0, -4.0, -4.0, -6.0, 5.0, -7.0, -5.0, 4.0, -6.0, -7.0, -2.0, 7.0, 3.0, -4.0, -4.0, 6.0, -5.0, 6.0, 0.0, -1.0, 0.0, 6.0, 7.0, 7.0, -5.0, -4.0, -3.0, 0.0, 1.0, -7.0, 2.0, 2.0, -7.0, 5.0, -7.0, 2.0, 6.0, -5.0, -7.0, 1.0, 0.0, 6.0, 1.0, -6.0, -3.0, -6.0, 5.0, 7.0, 5.0, 0.0, -4.0, -7.0, 3.0, 1.0, 1.0, 7.0, -7.0, 3.0, -7.0, 7.0, -6.0, -2.0, -5.0, -4.0, 7.0, -3.0, -4.0, -7.0, 7.0, 2.0, 3.0, -7.0, 2.0, -5.0, 7.0, -4.0, -5.0, 5.0, -7.0, 4.0, 1.0, -5.0, -7.0, 3.0, -6.0, -4.0, -6.0, 4.0, -7.0, -3.0, -1.0], dtype=torch.float64, device=DEVICE)
    storage1 = None
    torch.compile(program, fullgraph=True, dynamic=False)(storage0, storage1)


def test_compiled_matches_eager():
    with torch.compiler.set_stance("force_eager"):
        run()
    with torch.compiler.set_stance(force_backend='eager'):
        run()


if __name__ == "__main__":
    test_compiled_matches_eager()

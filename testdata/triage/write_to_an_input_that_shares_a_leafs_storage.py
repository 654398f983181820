# Written by graphopt.triage.
# ruff: noqa
# fmt: off
import torch

for stance in {'stance': 'force_eager'}, {'force_backend': 'aot_eager_default_partitioner'}:
    torch.compiler.set_stance(**stance)
    torch.manual_seed(0)
    def program(x0, x1):
        t0 = torch.ops.aten.slice(x0, 1, 2, 4, 2)
        t2 = x1
        x1.copy_(t2)
        t4 = t0 + t0
    storage0 = torch.tensor([2.0, 5.0, 0.0, -2.0, 0.0, -2.0, 4.0, 6.0, 7.0, -7.0, -3.0, 1.0, 0.0, 7.0, -4.0, -3.0, -3.0, -3.0, 5.0, 0.0, -7.0, 3.0, 2.0, -6.0, -1.0, 7.0, -1.0, -6.0, -4.0, -4.0, -4.0, 5.0, 2.0, -1.0, -3.0, -3.0, -3.0, 6.0, 6.0, 1.0, -3.0, 2.0, -4.0, -2.0, 1.0, -7.0, 3.0, 0.0, -4.0, -3.0, -6.0, -3.0, 4.0, 7.0, 4.0, -4.0, 2.0, 1.0, -2.0, 3.0, 6.0, -7.0, -5.0, 5.0, 6.0, 5.0, -7.0, 7.0, 6.0, -2.0, 3.0, -5.0, 3.0, 6.0, 6.0, 5.0, 6.0, -7.0, 0.0, -2.0, 7.0, -3.0, 1.0, -1.0, 1.0, 6.0, -3.0, 1.0, 6.0, -7.0, 7.0, 5.0, 3.0, 7.0, -7.0, 3.0, 2.0, 4.0, 3.0, -2.0, -5.0, -3.0, 4.0, 3.0, -3.0, -7.0, -5.0, 1.0, 7.0, 5.0, -1.0, -3.0, 0.0, 1.0, 4.0, 5.0, 0.0, 3.0, 1.0, 2.0, -4.0, 5.0, -3.0, 2.0, 1.0, 5.0, 5.0, -3.0], dtype=torch.float64)
    torch.compile(program, fullgraph=True, dynamic=False)(storage0.as_strided((4, 4), (8, 2), 12).detach().requires_grad_(), storage0)

# Written by graphopt.triage. Fails on PyTorch 2.11
# ruff: noqa
# fmt: off
import torch

from torch import Tensor
def _digest(x: Tensor) -> Tensor:
    weights = torch.arange(1, 2 * x.numel(), 2, device=x.device).view(x.shape)
    return (x.long() * weights).sum()
def _blend(out: Tensor, src: Tensor) -> None:
    out.mul_(3).add_(_digest(src)).add_(_digest(src) * 5)
torch.library.define('cond_custom_write::blend_', '(Tensor(a!) out, Tensor src) -> ()')
torch.library.impl('cond_custom_write::blend_', 'default', _blend)

def cond_true_0_of_f(t1):
    t0 = torch.ops.aten.slice(t1, 0, 2, 4, 1)
    torch.ops.cond_custom_write.blend_(t0, t1)
    sum_1 = t1.sum()
    return (sum_1,)

def cond_false_0_of_f(t1):
    sum_1 = t1.sum()
    return (sum_1,)

def f(eq, t1):
    torch.cond(eq, cond_true_0_of_f, cond_false_0_of_f, (t1,))
    return ()

def run(f):
    eq = torch.tensor(True, dtype=torch.bool)
    t1 = torch.tensor([7, 7, 7, 7])
    f(eq, t1)

def test_compiled_matches_eager():
    compiled = torch.compile(f, backend='aot_eager_default_partitioner')
    run(f)
    run(compiled)

if __name__ == "__main__":
    test_compiled_matches_eager()

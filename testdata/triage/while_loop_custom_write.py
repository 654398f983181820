# Written by graphopt.triage. Fails on PyTorch 2.11 and 2.16
# ruff: noqa
# fmt: off
import torch

torch._dynamo.config.assume_static_by_default = False

from torch import Tensor
def _scale(x: Tensor, by: int) -> None:
    x.mul_(by).add_(1)
torch.library.define('while_loop_custom_write::scale_', '(Tensor(a!) x, int by) -> ()')
torch.library.impl('while_loop_custom_write::scale_', 'default', _scale)

def cond_fn_0_of_f(child, child_1, s4_body_fn, t6_body_fn):
    lt = child < 2
    return lt

def body_fn_0_of_f(child, child_1, s4_body_fn, t6_body_fn):
    child_2 = child + 1
    torch.ops.while_loop_custom_write.scale_(t6_body_fn, 5)
    sum_1 = t6_body_fn.sum()
    child_3 = child_1 + sum_1
    return (child_2, child_3)

def f(child, child_1, t6):
    torch.ops.higher_order.while_loop(cond_fn_0_of_f, body_fn_0_of_f, (child, child_1), (4, t6))
    return ()

def run(f):
    child = torch.tensor(0)
    child_1 = torch.tensor(0.0, dtype=torch.float64)
    t6 = torch.tensor([[9.0, 15.0, -6.0, 3.0], [9.0, 9.0, 9.0, 9.0], [-21.0, 18.0, -15.0, 21.0], [-12.0, 21.0, 0.0, 18.0]], dtype=torch.float64)
    f(child, child_1, t6)

def test_compiled_matches_eager():
    compiled = torch.compile(f, backend='aot_eager_default_partitioner')
    run(f)
    run(compiled)

if __name__ == "__main__":
    test_compiled_matches_eager()

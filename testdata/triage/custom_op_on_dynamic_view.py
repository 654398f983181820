# Written by graphopt.triage. Fails on PyTorch 2.11 and 2.16
# ruff: noqa
# fmt: off
import torch

torch._dynamo.config.assume_static_by_default = False


from torch import Tensor
def _digest(x: Tensor) -> Tensor:
    weights = torch.arange(1, 2 * x.numel(), 2, device=x.device).view(x.shape)
    return (x.long() * weights).sum()
def _blend(out: Tensor, src: Tensor) -> None:
    out.mul_(3).add_(_digest(src)).add_(_digest(src) * 5)
torch.library.define('custom_op_on_dynamic_view::blend_', '(Tensor(a!) out, Tensor src) -> ()')
torch.library.impl('custom_op_on_dynamic_view::blend_', 'default', _blend)


def f(x0, t4):
    t0 = x0.select(1, 2)
    torch.ops.custom_op_on_dynamic_view.blend_(t0, t4)
    return ()


def run(f):
    torch.manual_seed(0)
    x0 = torch.randint(-926651, 1011790, (2, 3, 4))
    t4 = torch.randint(-926054, 1011790, (2, 2, 4))
    f(x0, t4)
    return x0


def test_compiled_matches_eager():
    compiled = torch.compile(f)
    torch.testing.assert_close(run(compiled), run(f))


if __name__ == "__main__":
    test_compiled_matches_eager()

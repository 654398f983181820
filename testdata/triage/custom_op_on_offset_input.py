# Written by graphopt.triage. Fails on PyTorch 2.11 and 2.16
# ruff: noqa
# fmt: off
import torch


from torch import Tensor
def _digest(x: Tensor) -> Tensor:
    weights = torch.arange(1, 2 * x.numel(), 2, device=x.device).view(x.shape)
    return (x.long() * weights).sum()
def _blend(out: Tensor, src: Tensor) -> None:
    out.mul_(3).add_(_digest(src)).add_(_digest(src) * 5)
torch.library.define('custom_op_on_offset_input::blend_', '(Tensor(a!) out, Tensor src) -> ()')
torch.library.impl('custom_op_on_offset_input::blend_', 'default', _blend)


def f(x1, t5):
    t4 = x1[1:7]
    torch.ops.custom_op_on_offset_input.blend_(t4, t5)
    return (t4,)


def run(f):
    torch.manual_seed(0)
    x1 = torch.randint(-1040522, 1042456, (128,)).as_strided((12,), (1,), 12).detach()
    t5 = torch.randint(-1011838, 1037452, (128,)).as_strided((6, 6), (6, 1), 0).detach()
    outputs = f(x1, t5)
    return outputs[0]


def test_compiled_matches_eager():
    compiled = torch.compile(f, backend='aot_eager_default_partitioner')
    torch.testing.assert_close(run(compiled), run(f))


if __name__ == "__main__":
    test_compiled_matches_eager()

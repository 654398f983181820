"""`--emit=fx` files run under PyTorch as they are, and compute what the captured program does."""

import runpy

import pytest

torch = pytest.importorskip("torch")

from graphopt.capture import capturing  # noqa: E402
from graphopt.kernels import interpreted  # noqa: E402


def load(path):
    members = runpy.run_path(str(path)).values()
    return next(m for m in members if isinstance(m, type) and issubclass(m, torch.nn.Module))()


def constants(x):
    table = torch.tensor([[1.5, -2.0], [float("inf"), 0.1]]).t()
    return x[:2, :2] * table, x.clamp(max=float("inf")).to(torch.bfloat16), x * (1 + 2j)


def sizes(x):
    n = x.size(0)
    return x.new_full((n // 2, 2 * n + 1), n**0.5), x[: n - 1].reshape(-1), x.t() * (max(n, 7) - 4)


def branches(x):
    return (torch.cond(x.sum() > 0, torch.sin, lambda t: t * torch.tensor([2.0]), (x,)),)


@pytest.mark.parametrize("function", [constants, sizes, branches])
def test_a_file_runs_by_itself(graphopt, function, tmp_path):
    x = torch.randn(6, 4)
    dynamic = function is sizes
    if dynamic:
        torch._dynamo.mark_dynamic(x, 0)
    torch._dynamo.reset()
    with capturing(tmp_path, codegen=False) as recorder:
        torch.compile(function, backend="aot_eager", fullgraph=True)(x)
    graphopt("--passes=cse,remove-clones,reinplace", "--emit=fx", "-o", tmp_path, *recorder.paths)
    module = load(tmp_path / "graph.py")
    for given in (x, torch.randn(9, 4) if dynamic else -x):
        arguments = (given.size(0), given) if dynamic else (given,)
        torch.testing.assert_close(module(*arguments), function(given), equal_nan=True)


@pytest.mark.parametrize("passes", ["partition", "narrow-writes,reinplace,partition"])
def test_halves_bring_their_kernels(graphopt, root, passes, tmp_path):
    source = root / "testdata" / "kernels" / "softmax.json"
    graphopt(f"--passes={passes}", "--emit=fx", "-o", tmp_path, source)
    x, dy = torch.randn(8, 100, requires_grad=True), torch.randn(8, 100)
    with interpreted():
        y, *saved = load(tmp_path / "forward.py")(x.detach().clone())
        (dx,) = load(tmp_path / "backward.py")(*saved, dy.clone())
    want = x.softmax(1)
    torch.testing.assert_close((y, dx), (want, *torch.autograd.grad(want, x, dy)))

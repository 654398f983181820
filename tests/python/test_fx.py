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


def test_every_shipped_kernel_loads(graphopt, root, tmp_path):
    for path in (root / "testdata" / "kernels").glob("*.json"):
        graphopt("--emit=fx", "-o", tmp_path / path.stem, path)
        for file in (tmp_path / path.stem).iterdir():
            assert callable(load(file).forward)


NOISE = """# graphopt: kind=joint num_fwd_outputs=1
def forward(self, primals_1: "f32[4096][1]cpu", tangents_1: "f32[4096][1]cpu"):
    seeds: "i64[2][1]cpu" = torch.ops.prims.inductor_seeds.default(2, device(type='cpu'))
    first: "i64[][]cpu" = torch.ops.prims.inductor_lookup_seed.default(seeds, 0)
    second: "i64[][]cpu" = torch.ops.prims.inductor_lookup_seed.default(seeds, 1)
    normal: "f32[4096][1]cpu" = torch.ops.prims.inductor_random.default([4096], first, 'randn')
    whole: "i64[4096][1]cpu" = torch.ops.prims.inductor_randint.default(0, 9, [4096], second)
    noise: "f32[4096][1]cpu" = torch.ops.aten.add.Tensor(normal, whole)
    y: "f32[4096][1]cpu" = torch.ops.aten.mul.Tensor(primals_1, noise)
    dx: "f32[4096][1]cpu" = torch.ops.aten.mul.Tensor(tangents_1, noise)
    return (y, dx)
"""


def test_a_backward_that_draws_again_gets_the_forwards_numbers(graphopt, tmp_path):
    assert "_draw_from" not in graphopt("--passes=partition", "--emit=fx", "-", input=NOISE).stdout
    graphopt("--passes=partition", "--max-saved=64", "--emit=fx", "-o", tmp_path, "-", input=NOISE)
    assert "inductor_randint.default" in (tmp_path / "backward.py").read_text()
    forward, backward = load(tmp_path / "forward.py"), load(tmp_path / "backward.py")
    ones = torch.ones(4096)
    (y, *saved), (later, *_) = forward(ones), forward(ones)
    assert torch.equal(backward(*saved, ones)[0], y) and not torch.equal(y, later)
    torch.testing.assert_close(torch.compile(backward, fullgraph=True)(*saved, ones)[0], y)

"""narrow-writes, check-invalid and repair-invalid on captured graphs."""

import contextlib
import json
import re
import runpy

import pytest
import torch

from graphopt.capture import capturing


@pytest.fixture
def captured(root):
    return lambda name: root / "testdata" / "kernels" / f"{name}.json"


def ops_of_halves(graphopt, path, passes, directory):
    report = directory / "report.json"
    graphopt(f"--passes={passes}", "--emit=fx", "-o", directory, f"--report={report}", path)
    texts = [(directory / f"{half}.py").read_text() for half in ("forward", "backward")]
    ops = [re.findall(r"= torch\.ops\.\w+\.(\w+)", text) for text in texts]
    return *ops, json.loads(report.read_text())


@pytest.mark.parametrize(
    "passes",
    [
        "narrow-writes,reinplace,partition",
        "partition,narrow-writes,reinplace",
        "reinplace,repair-invalid,narrow-writes,partition",
    ],
)
def test_softmax_is_one_allocation_and_one_launch_each_way(graphopt, captured, passes, tmp_path):
    forward, backward, report = ops_of_halves(graphopt, captured("softmax"), passes, tmp_path)
    assert forward == backward == ["empty", "triton_kernel_wrapper_mutation"]
    assert report["partition"]["saved_bytes"] == 8 * 100 * 4
    returned = re.search(r"return \((.*)\)", (tmp_path / "forward.py").read_text())
    output, saved = returned[1].split(", ")
    assert output == saved


@pytest.mark.parametrize(("name", "copies"), [("overwrite", ["'y'"]), ("gated_mlp", [])])
def test_only_a_returned_tensor_is_protected(graphopt, captured, name, copies, tmp_path):
    passes = "narrow-writes,reinplace,partition"
    forward, backward, _ = ops_of_halves(graphopt, captured(name), passes, tmp_path)
    cloned = re.findall(r"tensors_to_clone = \[(.+?)\]", (tmp_path / "backward.py").read_text())
    assert cloned == copies
    assert "triton_kernel_wrapper_functional" not in forward
    assert not {"clone", "copy", "copy_"} & {*forward, *backward}


@pytest.mark.parametrize(
    ("name", "verdict"), [("softmax", "never writes probs"), ("overwrite", "confirms the write")]
)
def test_the_diagnostic_says_whether_the_write_is_real(graphopt, captured, name, verdict):
    assert verdict in graphopt("--passes=check-invalid", captured(name), status=1).stderr


def test_a_write_that_the_graph_omits_is_an_error(graphopt, captured):
    module = json.loads(captured("gated_mlp").read_text())
    launch = next(n for n in module["graphs"][0]["nodes"] if n.get("kernel") == 0)
    forward = module["kernels"][0]["configs"][0]
    forward["ttir"] = re.sub(r"tt.splat %arg2 ", "tt.splat %arg0 ", forward["ttir"])
    assert "gate" not in launch["kwargs"]["tensors_to_clone"]
    errors = graphopt("--passes=narrow-writes", "-", input=json.dumps(module), status=1).stderr
    assert re.search(r"gate_forward writes gate.*\[missed-write\]", errors)


def test_a_statement_cannot_deny_what_the_ttir_shows(graphopt, captured):
    arguments = ("--passes=narrow-writes", "--writes=gate_backward:up", captured("gated_mlp"))
    assert "writes gate, but --writes leaves it out" in graphopt(*arguments, status=1).stderr


def test_unreadable_ttir_changes_nothing(graphopt, captured):
    text = captured("softmax").read_text().replace("tt.return", "tt.return %nowhere")
    done = graphopt("--passes=narrow-writes", "--emit=fx", "-", input=text)
    assert "undefined value %nowhere" in done.stderr
    assert "tensors_to_clone = ['logits', 'probs']" in done.stdout


@torch.library.custom_op("graphopt_test::scale_by_", mutates_args=["values"])
def scale_by_(values: torch.Tensor, by: torch.Tensor) -> None:
    values.mul_(by)


WRITES = {
    "add": lambda y, g: y.add_(g),
    "no_tangent": lambda y, g: y.mul_(2),
    "chain": lambda y, g: y.t().mul_(g.t()).t().view(-1).sub_(1),
    "row": lambda y, g: y[1].copy_(g[0]),
    "nested_slices": lambda y, g: y[1:, ::2][0].add_(g[0, :2]),
    "custom_op_on_a_view": lambda y, g: scale_by_(y[:, 1], g[:, 1]),
    "changes_strides": lambda y, g: y[:, :3].t().addmm_(g[:, :3], g[:, 1:]),
    "wider_operand": lambda y, g: y.add_(g.double()),
    "foreach": lambda y, g: torch._foreach_add_([y], [g]),
}
# Inductor's decompositions and passes leave these no op whose first operand is the old value.
DECOMPOSED = {
    "masked": lambda y, g: y.masked_fill_(y > 0, 2.0),
    "zero": lambda y, g: y.t()[:2].zero_(),
    "fill": lambda y, g: y.t().fill_(3),
    "copy": lambda y, g: y.copy_(g * 2),
}


@pytest.mark.parametrize("name", [*WRITES, *DECOMPOSED])
def test_a_repaired_forward_returns_what_eager_does(graphopt, name, tmp_path):
    write = (WRITES | DECOMPOSED)[name]
    backend = "inductor" if name in DECOMPOSED else "aot_eager"

    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            y = x.sin()
            ctx.save_for_backward(y)
            return y

        @staticmethod
        def backward(ctx, g):
            (y,) = ctx.saved_tensors
            write(y, g)
            return y * g

    x, g = torch.randn(3, 4, requires_grad=True), torch.randn(3, 4)
    (gradient,) = torch.autograd.grad(Sine.apply(x), x, g)
    torch._dynamo.reset()
    # PyTorch's own partitioner fails on most of these, once the graph has been written.
    with (
        capturing(tmp_path, codegen=False) as recorder,
        contextlib.suppress(torch._dynamo.exc.BackendCompilerFailed),
    ):
        torch.compile(lambda x: Sine.apply(x), backend=backend, fullgraph=True)(x)
    (joint,) = recorder.paths

    assert "[invalid-output-written]" in graphopt("--passes=check-invalid", joint, status=1).stderr
    done = graphopt("--passes=reinplace,partition", "--emit=fx", "-o", tmp_path, joint)
    assert "[repaired-output]" in done.stderr

    def load(half):
        members = runpy.run_path(str(tmp_path / f"{half}.py")).values()
        return next(m for m in members if isinstance(m, type) and issubclass(m, torch.nn.Module))()

    y, *saved = load("forward")(x.detach())
    torch.testing.assert_close(load("backward")(*saved, g)[0], gradient)
    torch.testing.assert_close(y, x.detach().sin())

"""What `graphopt.torch` promises besides right results: settings, fallback, caches, limits."""

import json
import re
import warnings
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from bridge_support import DEVICE, assert_like_eager, observe, randn, running
from torch._dynamo.utils import counters
from torch._higher_order_ops.effects import _EffectType, _register_effectful_op
from torch._inductor import config
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch.utils.checkpoint import checkpoint

import graphopt
import graphopt.torch
from graphopt.torch import FallbackWarning, GraphoptWarning, session


def mlp(x, *weights):
    for weight in weights:
        x = F.gelu(x @ weight)
    return x


def mlp_inputs(layers=6):
    torch.manual_seed(0)
    return [randn(512, 8), *((randn(8, 8) / 2).requires_grad_() for _ in range(layers))]


def figures(run):
    return run.session.reports[-1]["partition"]


def settings():
    modules = (config, torch._functorch.config, torch._dynamo.config)
    return [{name: getattr(module, name) for name in module._config} for module in modules], [
        torch._dynamo.backends.common.aot_module_simplified,
        torch._inductor.fx_passes.post_grad.reinplace_inplaceable_ops,
        torch._subclasses.functional_tensor.FunctionalTensorMode.__torch_dispatch__,
    ]


def test_leaving_restores_every_setting():
    before = settings()
    with pytest.raises(ZeroDivisionError), graphopt.torch.enabled(max_peak="1GiB"):
        outer = settings()
        assert outer != before
        with graphopt.torch.enabled():
            assert settings() != outer
        assert settings() == outer
        raise ZeroDivisionError
    assert settings() == before
    graphopt.torch.enable()
    graphopt.torch.enable(strict=True)
    graphopt.torch.disable()
    assert settings() == before


@pytest.mark.parametrize("options", [{"max_peek": "1GiB"}, {"max_peak": "lots"}])
def test_a_bad_option_fails_at_once(options):
    before = settings()
    with pytest.raises(graphopt.Error, match="max-pe"):
        graphopt.torch.enable(**options)
    assert settings() == before


def test_an_untested_version_gets_a_warning():
    with (
        mock.patch.object(torch, "__version__", "2.99.0"),
        pytest.warns(GraphoptWarning, match="2.99.0 is untested"),
        graphopt.torch.enabled(),
    ):
        pass


def test_uuid_covers_options_and_code(tmp_path):
    def uuid(**options):
        with graphopt.torch.enabled(**options):
            return config.custom_partitioner_fn.uuid()

    assert uuid() == uuid()
    assert len({uuid(), uuid(strict=True), uuid(max_peak="1GiB"), uuid(max_peak="2GiB")}) == 4
    plain = uuid()
    (tmp_path / "library").write_text("another build")
    try:
        session._code_digest.cache_clear()
        with mock.patch.object(session, "library_path", lambda: tmp_path / "library"):
            assert uuid() != plain
    finally:
        session._code_digest.cache_clear()


def test_caches_hit_only_under_the_same_options(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    inputs = [randn(4, 4, grad=True) for _ in range(3)]

    def partitions(**options):
        torch.compiler.reset()
        with graphopt.torch.enabled(strict=True, **options) as active:
            observe(torch.compile(lambda a, b, c: a @ b @ c), inputs)  # no C++ to compile
        return len(active.reports), active.step and active.step["saved_bytes"]

    assert partitions(max_saved="1KiB") == (1, 64)
    assert partitions(max_saved="1KiB") == (0, 64)
    assert partitions(max_saved=0) == (1, 0)


def test_the_users_passes_still_run():
    class Counter(CustomGraphPass):
        calls = 0

        def __call__(self, graph):
            self.calls += 1

        def uuid(self):
            return "counter"

    counter = Counter()
    with config.patch(post_grad_custom_pre_pass=counter), running() as run:
        assert_like_eager(run, mlp, *mlp_inputs(1))
    assert counter.calls == 2


def test_fallback_warns_once_and_keeps_the_graph():
    with (
        running(strict=False, max_saved=1, save="op:mm") as run,
        pytest.warns(FallbackWarning) as caught,
    ):
        assert_like_eager(run, mlp, *mlp_inputs(2))
    (message,) = [str(w.message) for w in caught if w.category is FallbackWarning]
    assert "limit-out-of-reach" in message
    kept = Path(re.search(r"JSON is in (\S+\.json)", message)[1])
    assert json.loads(kept.read_text())["graphs"][-1]["kind"] == "joint"


def test_every_stage_falls_back():
    def program(x, cache):
        cache[1:3] = x.detach().clone()[:2]
        return x.sin()

    failure = mock.patch.object(graphopt.Module, "run", side_effect=graphopt.Error("no"))
    with running(strict=False) as run, failure, pytest.warns(FallbackWarning) as caught:
        assert_like_eager(run, program, randn(4, grad=True), randn(4))
    assert sum(w.category is FallbackWarning for w in caught) == 1


def test_strict_raises():
    with (
        running(max_saved=1, save="op:mm") as run,
        pytest.raises(Exception, match="partition failed on graph"),
    ):
        run.compile(mlp)(*mlp_inputs(2))


def test_limits_and_pytorchs_budget_are_honoured():
    def compiled(**options):
        with running(**options) as run:
            assert_like_eager(run, mlp, *mlp_inputs())
        return figures(run)

    default = compiled()
    limit = default["peak_bytes"] * 3 // 4
    assert compiled(max_peak=limit)["peak_bytes"] <= limit
    with torch._functorch.config.patch(activation_memory_budget=0.5):
        assert 0 < compiled()["saved_bytes"] <= default["saved_bytes"] / 2


def test_inductor_holds_no_dead_buffers_under_a_peak_limit():
    with graphopt.torch.enabled(max_peak="1GiB"):
        assert not config.allow_buffer_reuse
        assert config.inplace_buffers
    with graphopt.torch.enabled():
        assert config.allow_buffer_reuse


@pytest.mark.parametrize(
    ("limit", "order"), [(None, ["mm_1", "mm", "mm_2"]), ("1GiB", ["mm", "mm_1", "mm_2"])]
)
def test_fusion_swaps_no_library_calls_under_a_peak_limit(limit, order):
    class Scheduled(BaseException):
        """Ends the compile before any C++."""

    def stop(nodes):
        raise Scheduled([node.node.origin_node.name for node in nodes if node.is_extern()])

    def program(g, w):
        first = g.sin() @ w
        return first, (g * (w @ w)) @ w  # both pointwise ops read g, so they can share a kernel

    settings = config.patch(_post_fusion_custom_pass=stop, reorder_for_locality=False)
    with settings, running(codegen=True, max_peak=limit) as run, pytest.raises(Scheduled) as end:
        run.compile(program)(randn(32, 32), randn(32, 32))
    assert end.value.args[0] == order


def test_reports_are_written(tmp_path):
    with running(report_dir=tmp_path) as run:
        assert_like_eager(run, mlp, *mlp_inputs(2))
    (folder,) = tmp_path.glob("*-partition")
    assert json.loads((folder / "report.json").read_text())["partition"] == figures(run)
    with graphopt.Module() as module:
        module.read_file(folder / "graph.json")
        assert set(module.emit("fx")) == {"forward.py", "backward.py"}
    step = json.loads((tmp_path / "step.json").read_text())
    assert step["saved_bytes"] == figures(run)["saved_bytes"]


def test_options_that_print_do_so(capfd):
    with running(print_after="partition") as run:
        observe(run.compile(mlp), mlp_inputs(1))
    assert "aten.mm" in capfd.readouterr().err


def test_a_regions_budget_is_honoured():
    region = getattr(torch.autograd.graph, "region_activation_memory_budget", None)
    if region is None:
        pytest.skip("this PyTorch has no budgets for regions")

    def program(*inputs):
        with region(0.0):
            return mlp(*inputs)

    with running() as run:
        observe(run.compile(program), mlp_inputs(2))
    assert figures(run)["saved_bytes"] == 0


def test_graph_breaks_with_a_write_between_the_graphs():
    def program(x, weight):
        y = x * 1  # Inductor would return x itself
        torch._dynamo.graph_break()
        y[0] = weight[0]
        return y.add_(weight).sin(), y[1]

    with running() as run:
        inputs = randn(4, 4, grad=True), randn(4, 4, grad=True)
        assert_like_eager(run, program, *inputs, fullgraph=False)
    assert len(run.session.reports) == 2


def test_an_optimizer_step_updates_in_place():
    def two_steps(wrap):
        torch.manual_seed(0)
        weights = [randn(4, 4, grad=True) for _ in range(2)]
        step = wrap(torch.optim.AdamW(weights, foreach=True).step)
        for _ in range(2):
            for weight in weights:
                weight.grad = torch.randn_like(weight)
            step()
        return weights

    with running() as run:
        actual = two_steps(lambda step: run.compile(step, fullgraph=False))
    torch.testing.assert_close(actual, two_steps(lambda step: step))
    assert "_foreach_add_" in run.ops()


def test_a_step_with_several_graphs_reports_the_total():
    x, *weights = mlp_inputs(3)
    with running(max_saved="1GiB") as run:
        block = run.compile(mlp)
        x.requires_grad_()
        block(x, weights[0])  # its result is dropped, so it is no part of the step
        for weight in weights:
            x = block(x, weight)
        with pytest.warns(GraphoptWarning, match="this step runs 3. Together they save 48 KiB"):
            x.sum().backward()
        with warnings.catch_warnings():
            warnings.simplefilter("error", GraphoptWarning)
            block(block(x.detach().requires_grad_(), weights[0]), weights[1]).sum().backward()
    assert run.session.step["saved_bytes"] == 3 * figures(run)["saved_bytes"]


def test_a_backward_compiled_after_leaving_still_uses_graphopt(tmp_path):
    with running(report_dir=tmp_path) as run:
        loss = run.compile(mlp)(*mlp_inputs(1)).sum()
    with config.patch(pattern_matcher=run.codegen):
        loss.backward()
    assert len(list(tmp_path.glob("*-reinplace"))) == 2


def test_decisions_do_not_depend_on_node_names():
    def rename(graph):
        nodes = [node for node in graph.nodes if node.op == "call_function"]
        for number, node in enumerate(reversed(nodes)):
            node._rename(f"z{number}")

    def decisions(hook):
        with config.patch(joint_custom_post_pass=hook), running(memory_budget=0.5) as run:
            observe(run.compile(mlp), mlp_inputs())
        return [
            [
                (
                    node.op == "placeholder" or node.target,
                    [graph.index(n) for n in node.all_input_nodes],
                )
                for node in graph
            ]
            for graph in run.graphs
        ]

    assert decisions(rename) == decisions(None)


@torch.library.custom_op("bridge::cube", mutates_args=())
def cube(x: torch.Tensor) -> torch.Tensor:
    return x**3


cube.register_fake(torch.empty_like)
cube.register_autograd(
    lambda ctx, grad: 3 * ctx.saved_tensors[0] ** 2 * grad,
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)

LOG = []


@torch.library.custom_op("bridge::log", mutates_args=())
def log(label: str, x: torch.Tensor) -> None:
    LOG.append((label, round(float(x.sum()), 2)))


log.register_fake(lambda label, x: None)
_register_effectful_op(torch.ops.bridge.log.default, _EffectType.ORDERED)


class Logged(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        log("forward", x)
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        log("backward", grad)
        return grad * 2


@pytest.mark.parametrize("budget", [None, 0])
def test_custom_and_effectful_ops(budget):
    def program(x):
        return Logged.apply(cube(Logged.apply(x).sin())).cos()

    LOG.clear()
    with running(memory_budget=budget) as run:
        assert_like_eager(run, program, randn(8, grad=True))
    assert len(LOG) == 8
    assert LOG[:4] == LOG[4:]


def test_control_flow_and_constants():
    def program(x, y):
        scale = torch.tensor([1.0, 2.0, 3.0], device=DEVICE)
        return torch.cond(y.sum() > 0, lambda t: t.clone().sin(), lambda t: t.cos(), (x * scale,))

    with running() as run:
        assert_like_eager(run, program, randn(3, grad=True), randn(3))


def test_nested_compile_regions():
    block = torch.compiler.nested_compile_region(mlp)
    with running() as run:
        assert_like_eager(run, lambda x, a, b: block(block(x @ a, a), b), *mlp_inputs(2))


def test_data_dependent_sizes():
    def program(x, y):
        return (x[y > 0].sin() * 2).cos().sum()

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True), running() as run:
        assert_like_eager(run, program, randn(16, grad=True), randn(16))


def test_symbols_that_pytorch_replaced():
    def program(x, y):
        return (torch.cat([x, x[:1]]) * y).sin().view(1, -1)

    with running() as run:
        assert_like_eager(run, program, randn(5, grad=True), randn(6, grad=True), dynamic=True)


def test_checkpointed_randomness_is_replayed():
    def program(x):
        return checkpoint(lambda t: F.dropout(t.sin(), 0.5).exp(), x, use_reentrant=False).cos()

    with running() as run:
        assert_like_eager(run, program, randn(64, grad=True))
    assert "run_with_rng_state" in run.ops(-1)


def test_inductors_own_randomness_is_replayed_from_its_seed():
    x = (torch.rand(4096, device=DEVICE) + 1).requires_grad_()
    with running(codegen=True, eager_random=False, memory_budget=0) as run:
        y = run.compile(lambda x: F.dropout(x, 0.5))(x)
        y.sum().backward()
    assert figures(run)["saved_bytes"] < 64
    torch.testing.assert_close(x.grad, (y / x).detach())


def test_inductor_still_finds_its_attention_patterns():
    def attention(q, k, v):
        return (q @ k.transpose(-2, -1)).div(4.0).softmax(-1) @ v

    counters.clear()
    with running(codegen=True) as run:  # on a GPU, float32 is fused only where TF32 is allowed
        inputs = [torch.randn(2, 2, 8, 16, requires_grad=True) for _ in range(3)]
        assert_like_eager(run, attention, *inputs)
    assert counters["inductor"]["fuse_attention"] > 0

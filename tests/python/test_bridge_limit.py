"""max_peak holds for whole steps. Peaks are taken from the profiler, or from CUDA's allocator."""

import copy
import gc
import warnings

import pytest
import torch
from bridge_support import DEVICE
from torch import nn
from torch._inductor import metrics
from torch._inductor.compile_fx import compile_fx_inner
from torch._inductor.decomposition import select_decomp_table
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.profiler import ProfilerActivity, profile
from torch.utils.checkpoint import checkpoint

import graphopt
import graphopt.torch
from graphopt.fx.chunked import run_chunks
from graphopt.torch import GraphoptWarning
from graphopt.torch.limit.allocator import Meter
from graphopt.torch.order import keeping_order

MIB = 1 << 20
WIDTH = 64
ROWS = 2048 if DEVICE == "cpu" else 1 << 17  # so that a GPU's workspaces do not count
UNIT = ROWS * WIDTH * 4  # the bytes between two blocks; four times that inside one


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.wide, self.narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        return self.narrow(self.wide(x).relu()) + x


def blocks(count=6, width=WIDTH):
    torch.manual_seed(0)
    return nn.Sequential(*(Block(width) for _ in range(count))).to(DEVICE)


def batch(rows=ROWS, width=WIDTH):
    return torch.randn(rows, width, device=DEVICE)


def peak_of(step):
    gc.collect()
    if DEVICE != "cpu":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return torch.cuda.max_memory_allocated() - before
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as run:
        step()
    events = sorted(run.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return int(torch.tensor([event.nbytes() for event in events]).cumsum(0).max())


def train(model, step, count):
    """The peak of each step."""
    peaks = []
    for _ in range(count):
        model.zero_grad()
        peaks.append(peak_of(step))
    return peaks


def gradients(model):
    return [parameter.grad for parameter in model.parameters()]


def assert_same_gradients(model, twin):
    for ours, theirs in zip(gradients(model), gradients(twin), strict=True):
        assert (ours - theirs).norm() <= 1e-3 * theirs.norm()


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    with warnings.catch_warnings():
        warnings.simplefilter("error", GraphoptWarning)
        yield


def test_blocks_and_eager_code_share_the_limit(capfd):
    model, x, limit = blocks(), batch().requires_grad_(), 44 * UNIT
    twin = copy.deepcopy(model)

    def step(layers):
        layers(x).repeat(1, 8).softmax(1)[:, 0].sum().backward()  # 24 units, in eager code

    for tight, (low, high) in ((True, (0, limit)), (False, (50 * UNIT, 70 * UNIT))):
        torch.compiler.reset()
        with graphopt.torch.enabled(max_peak=limit if tight else 70 * UNIT) as session:
            compiled = nn.Sequential(*map(torch.compile, model))
            peaks = train(model, lambda compiled=compiled: step(compiled), 4)
        assert low <= peaks[-1] and max(peaks) <= high
        assert session.step["measured_peak_bytes"] == pytest.approx(peaks[-1], rel=0.1)
        assert (session.step["recomputed_seconds"] > 0) == tight
    assert "the step peaks at" in capfd.readouterr().err
    step(twin)
    assert_same_gradients(model, twin)


def test_an_output_that_outlives_the_backward_does_not_hide_an_eager_input():
    model, x, kept = blocks(1), batch(), []

    def step():
        kept.append(compiled(x.repeat(1, 16)))
        kept[-1].backward(torch.ones((), device=DEVICE).expand_as(kept[-1]))

    with graphopt.torch.enabled(max_peak=200 * UNIT) as session:
        compiled = torch.compile(lambda wide: model(wide[:, :WIDTH]).repeat(1, 16))
        peaks = train(model, step, 2)
    assert session.step["measured_peak_bytes"] == pytest.approx(peaks[-1], rel=0.1)


def test_measuring_a_loop_on_the_cpu_costs_the_same_for_any_number_of_chunks(monkeypatch):
    def step(chunk, *_):
        return [chunk[0].repeat(1, 64), chunk[0].sum(0)]

    def measure(rows):
        x, meter = torch.ones(rows, 1024), Meter(torch.device("cpu"))
        before, reads, read = meter.now, [], meter._read
        monkeypatch.setattr(meter, "_read", lambda: reads.append(None) or read())
        with meter.following():
            for _ in range(2):
                run_chunks(step, [x], [[rows, None]], [[rows, None], "sum"], [rows], 16)
        return len(reads), meter.take() - before

    (few, _), (many, peak) = measure(64), measure(512)
    assert many < 1.2 * few
    assert peak == pytest.approx((512 + 16) * 64 * 1024 * 4, abs=MIB)


def as_a_gan(first, second, x):
    made = first(x)
    second(made.detach()).mean().backward()
    second(made).mean().backward()


def one_loss_after_the_other(first, second, x):
    for loss in [first(x).mean(), second(x).mean()]:
        loss.backward()


def as_a_pipeline(first, _, x):
    flying = []
    for _ in range(5):
        flying.append(first(x).mean())
        if len(flying) == 2:
            flying.pop(0).backward()
    flying.pop().backward()


def with_a_result_that_needs_no_backward(first, second, x):
    for _ in range(2):
        unused = second(x)
        first(x).mean().backward()
    del unused


def always_retaining(first, _, x):
    for _ in range(2):
        loss = first(x).mean()
        loss.backward(retain_graph=True)


@pytest.mark.parametrize(
    "step",
    [
        as_a_gan,
        one_loss_after_the_other,
        as_a_pipeline,
        with_a_result_that_needs_no_backward,
        always_retaining,
    ],
)
def test_calls_that_outlast_a_backward_count_in_the_next_step(step):
    model, x, limit = blocks(8), batch(), 36 * UNIT
    twin = copy.deepcopy(model)
    with (
        graphopt.torch.enabled(max_peak=limit, chunk_rows=0),
        torch._functorch.config.patch(donated_buffer=False),  # a cached backward may have some
    ):
        parts = torch.compile(lambda x: model[:4](x)), torch.compile(lambda x: model[4:](x))
        peaks = train(model, lambda: step(*parts, x), 6)
    assert peak_of(lambda: step(twin[:4], twin[4:], x)) > limit
    assert max(peaks) <= limit and peaks[-1] > 1.1 * peaks[0], (
        "it fits, and not at the leanest plan"
    )
    assert_same_gradients(model[:4], twin[:4])


def test_hooks_that_keep_saved_tensors_are_not_taken_for_a_checkpoint():
    model, x, limit = blocks(8), batch().requires_grad_(), 26 * UNIT

    def step():
        with torch.autograd.graph.saved_tensors_hooks(lambda t: [t], lambda box: box[0]):
            loss = compiled(x).mean()
        loss.backward()

    with graphopt.torch.enabled(max_peak=limit, chunk_rows=0):
        compiled = nn.Sequential(*map(torch.compile, model))
        assert max(train(model, step, 4)) <= limit


def test_a_step_that_defies_the_predictions_returns_to_the_leanest_plans(monkeypatch):
    monkeypatch.setattr("graphopt.torch.limit.timeline._is_checkpointed", lambda: True)
    model, x, limit = blocks(8), batch().requires_grad_(), 26 * UNIT
    with graphopt.torch.enabled(max_peak=limit, chunk_rows=0):
        compiled = nn.Sequential(*map(torch.compile, model))
        peaks = train(model, lambda: compiled(x).mean().backward(), 8)
    assert peaks[2] > limit >= max(peaks[4:])


def test_a_new_plan_still_lets_a_backward_retain_its_graph():
    model, x = blocks(3, 32), batch(width=32)
    twin = copy.deepcopy(model)

    def step(layers):
        loss = layers(x).mean()
        loss.backward(retain_graph=True)
        loss.backward()
        layers(x).mean().backward()  # the first backward after a compile decides on donation

    with graphopt.torch.enabled(max_peak=12 * UNIT, chunk_rows=0):
        compiled = torch.compile(model)
        train(model, lambda: step(compiled), 4)
    step(twin)
    assert_same_gradients(model, twin)


def test_more_calls_than_were_planned_for_turn_to_the_leanest_plan():
    model, x, limit = blocks(1), batch().requires_grad_(), 30 * UNIT
    with graphopt.torch.enabled(max_peak=limit, chunk_rows=0):
        compiled = torch.compile(model)
        few, many = (nn.Sequential(*[compiled] * count) for count in (2, 12))
        train(model, lambda: few(x).mean().backward(), 4)
        peaks = train(model, lambda: many(x).mean().backward(), 4)
    assert peaks[0] < 50 * UNIT, "its plan for two calls would take more than 60"
    assert max(peaks[1:]) <= limit


def test_a_longer_batch_gets_a_leaner_plan_within_the_recompile_limit():
    model, limit = blocks(), 24 * UNIT
    with (
        graphopt.torch.enabled(max_peak=limit, chunk_rows=0),  # the profiler's records would count
        torch._dynamo.config.patch(recompile_limit=2, fail_on_recompile_limit_hit=True),
    ):
        compiled = torch.compile(lambda x: model(x).square().mean())
        for rows, count in ((ROWS // 2, 3), (ROWS, 4), (ROWS // 3, 1)):
            x = batch(rows)
            torch._dynamo.mark_dynamic(x, 0)
            peaks = train(model, lambda x=x: compiled(x).backward(), count)
            assert max(peaks) <= limit
            assert rows != ROWS or peaks[-1] >= 0.7 * limit


def test_a_short_batch_does_not_undo_the_plan_of_a_long_one(capfd):
    model, limit = blocks(2, 4 * WIDTH), 52 * UNIT  # its gradients do not shrink with the batch
    with (
        graphopt.torch.enabled(max_peak=limit, chunk_rows=0) as session,
        torch._functorch.config.patch(enable_autograd_cache=False),  # a hit leaves no report
    ):
        compiled = torch.compile(lambda x: model(x).square().mean())
        for rows in ROWS, ROWS, ROWS, ROWS // 16, ROWS // 16, ROWS:
            x = batch(rows, 4 * WIDTH)
            torch._dynamo.mark_dynamic(x, 0)
            (peak,) = train(model, lambda x=x: compiled(x).backward(), 1)
    assert len(session.reports) == capfd.readouterr().err.count("the step peaks at") == 2
    assert session.step["measured_peak_bytes"] == pytest.approx(peak, rel=0.1)


def test_graphs_that_share_a_function_are_compiled_again_as_they_were():
    """As an encoder's and a decoder's layers do. Dynamo would make the first dynamic."""
    model, long, short = blocks(2), batch(), batch(ROWS // 2)
    with graphopt.torch.enabled(max_peak=60 * UNIT) as session:
        layer = torch.compile(lambda x, is_short: model(x + short if is_short else x).sum())
        train(model, lambda: (layer(long, False) + layer(short.clone(), True)).backward(), 4)
    assert session.step["recomputed_seconds"] == 0
    assert len(session.limit._graphs) == 2


def test_gradients_are_accumulated_as_they_are_made():
    width = 256 if DEVICE == "cpu" else 2048
    model, batches = blocks(4, width), [batch(16, width), batch(16, width)]
    twin, seen = copy.deepcopy(model), []
    size = sum(parameter.nbytes for parameter in model.parameters())
    model[0].wide.weight.register_hook(lambda gradient: seen.append(gradient.shape))

    def step(function):
        for x in batches:
            function(x).sum().backward()

    step(twin)
    with graphopt.torch.enabled(max_peak=int(1.6 * size)):
        compiled = torch.compile(model)
        assert max(train(model, lambda: step(compiled), 2)) <= 1.6 * size
        assert seen == [(4 * width, width)] * 4
        assert_same_gradients(model, twin)
        asked = torch.autograd.grad(compiled(batches[0]).sum(), list(model.parameters()))
    assert_same_gradients(model, twin)
    expected = torch.autograd.grad(twin(batches[0]).sum(), list(twin.parameters()))
    torch.testing.assert_close(asked, expected, rtol=1e-3, atol=1e-3)


def test_a_checkpoint_around_compiled_blocks_survives_new_plans():
    model, x = blocks(3), batch().requires_grad_()
    twin = copy.deepcopy(model)
    with graphopt.torch.enabled(max_peak=40 * UNIT):
        compiled = nn.Sequential(*map(torch.compile, model))
        peaks = train(
            model, lambda: checkpoint(compiled, x, use_reentrant=False).sum().backward(), 4
        )
    twin(x).sum().backward()
    assert_same_gradients(model, twin)
    assert max(peaks) <= 40 * UNIT


def test_a_limit_out_of_reach_is_told_on_every_run():
    model, x = blocks(1), batch()
    for _ in range(2):
        torch.compiler.reset()
        with graphopt.torch.enabled(max_peak=UNIT), pytest.warns(match="out of reach.*largest are"):
            torch.compile(model)(x).sum().backward()
    torch.compiler.reset()
    with (
        graphopt.torch.enabled(max_peak=UNIT, strict=True),
        pytest.raises(Exception, match="out of"),
    ):
        torch.compile(model)(x)


def test_auto_takes_free_memory_less_what_is_reserved():
    model, x = blocks(1), batch()
    limits = []
    for reserved in (0, 1 << 30):
        torch.compiler.reset()
        with graphopt.torch.enabled(max_peak="auto", reserved=reserved) as session:
            compiled = torch.compile(model)
            train(model, lambda compiled=compiled: compiled(x).sum().backward(), 4)
        assert session.step["recomputed_seconds"] == 0
        limits.append(session.step["max_peak"])
    assert limits[0] > limits[1] > 0


@pytest.mark.parametrize("options", [{}, {"padding_idx": 3, "scale_grad_by_freq": True}])
def test_an_embeddings_gradient_takes_one_table(options):
    torch.manual_seed(0)
    table = nn.Embedding(16 * ROWS, 16, device=DEVICE, dtype=torch.bfloat16, **options)
    indices = torch.randint(12, (5, 8), device=DEVICE, dtype=torch.int32)
    weights = torch.randn(5, 8, 16, device=DEVICE, dtype=torch.bfloat16)
    twin = copy.deepcopy(table).double()
    with graphopt.torch.enabled(max_peak=2 * table.weight.nbytes):
        compiled = torch.compile(lambda: (table(indices) * weights).sum())
        peaks = train(table, lambda: compiled().backward(), 2)
    (twin(indices) * weights).sum().backward()
    torch.testing.assert_close(table.weight.grad, twin.weight.grad.bfloat16())
    assert peaks[-1] < 1.6 * table.weight.nbytes  # a float32 sum of all rows would take 3


def test_a_tensor_that_is_padded_for_a_matmul_exists_only_so():
    def products(x, tall, w):
        g = x.repeat(1, 8)[:, 3:].sin()
        return g.t() @ tall, nn.functional.pad(g, (0, 3)) @ w

    inputs = batch(), batch(ROWS, 4), batch(8 * WIDTH, 4)
    with graphopt.torch.enabled(max_peak=100 * UNIT):
        compiled = torch.compile(products)
        torch.testing.assert_close(compiled(*inputs), products(*inputs), rtol=1e-3, atol=1e-2)
    assert peak_of(lambda: compiled(*inputs)) < 9 * UNIT


@pytest.mark.parametrize("spare", [0, 64 * UNIT])
def test_a_backward_with_room_fuses_across_two_matmuls(spare):
    def backward(g, z, w):
        return g.t() @ z.sin(), (g @ w) * z.cos()

    inputs = batch(), batch(), batch(WIDTH)
    graph = make_fx(backward, select_decomp_table())(*inputs)
    metrics.reset()
    with (
        keeping_order(lambda: spare),
        torch._inductor.config.patch(fx_graph_cache=False),
        torch._guards.tracing(
            torch._guards.TracingContext(mode := FakeTensorMode(shape_env=ShapeEnv()))
        ),
    ):
        compiled = compile_fx_inner(
            graph, [mode.from_tensor(x, static_shapes=True) for x in inputs], is_backward=True
        )
    got = tuple(compiled(list(inputs)))
    torch.testing.assert_close(got, backward(*inputs), rtol=1e-3, atol=1e-3)
    assert metrics.generated_kernel_count == (1 if spare else 2)

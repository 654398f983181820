"""Saved tensors that wait in host memory: the plan, its check, and the ops that run it."""

import contextlib
import json
from unittest import mock

import pytest
import torch
from bridge_support import DEVICE, assert_like_eager, randn, running
from torch._inductor import config
from torch._inductor.utils import run_fw_bw_and_get_code
from torch.utils.checkpoint import (
    CheckpointPolicy,
    checkpoint,
    create_selective_checkpoint_contexts,
)

import graphopt
from graphopt import pinned

LAYERS, TENSOR = 12, 64 << 20


def stack():
    """x = sin(x @ w), on tensors whose copy takes less time than a product."""
    tall, square = '"bf16[512, 65536][65536, 1]cuda:0"', '"bf16[65536, 65536][65536, 1]cuda:0"'
    call = f": {tall} = torch.ops.aten."
    lines = [f"def forward(self, x0: {tall}, w: {square}, tangents_1: {tall}):"]
    for i in range(1, LAYERS + 1):
        lines += [f"h{i}{call}mm.default(x{i - 1}, w)", f"x{i}{call}sin.default(h{i})"]
    lines.append(f"d{LAYERS}{call}neg.default(tangents_1)")
    for i in range(LAYERS, 0, -1):
        lines.append(f"c{i}{call}cos.default(h{i})")
        lines.append(f"g{i}{call}mul.Tensor(d{i}, c{i})")
        lines.append(f"d{i - 1}{call}mm.default(g{i}, w)")
    return "\n    ".join([*lines, f"return (x{LAYERS}, d0, None)\n"])


def partition(text=None, **options):
    with graphopt.Module({name.replace("_", "-"): v for name, v in options.items()}) as module:
        module.read(text or stack())
        module.run("partition,reinplace")
        (text,) = module.emit("json").values()
        return module.report()["partition"], json.loads(text)


@pytest.mark.parametrize("model", ["eager", "inductor"])
def test_copies_that_hide_take_the_place_of_recomputation(model):
    limit = {"max_peak": 7 * TENSOR, "memory_model": model}
    without, _ = partition(**limit)
    figures, _ = partition(**limit, max_offload="8GiB")
    assert without["recomputed_flops"] > 0
    assert "offloaded_bytes" not in without
    assert figures["recomputed_flops"] == 0
    assert figures["peak_bytes"] <= 7 * TENSOR
    assert figures["offloaded_bytes"] + figures["saved_bytes"] >= LAYERS * TENSOR


def test_host_memory_is_capped():
    figures, _ = partition(max_peak=7 * TENSOR, max_offload=3 * TENSOR)
    assert 0 < figures["offloaded_bytes"] <= 3 * TENSOR


def test_a_slow_link_is_not_used_where_recomputing_fits():
    figures, _ = partition(max_peak=8 * TENSOR, max_offload="8GiB", link_bandwidth="100MB")
    assert "offloaded_bytes" not in figures


def test_a_limit_pins_little_more_than_it_needs():
    figures, _ = partition(max_peak=12 * TENSOR, max_offload="8GiB")
    assert figures["recomputed_flops"] == 0
    assert 0 < figures["offloaded_bytes"] <= 5 * TENSOR


def test_the_device_waits_for_copies_rather_than_miss_a_limit():
    slow = {"max_offload": "8GiB", "link_bandwidth": "1GB", "closest": True}
    lowest, _ = partition(max_peak=1, **slow)
    without, _ = partition(max_peak=1, closest=True)
    assert lowest["peak_bytes"] < without["peak_bytes"]
    assert lowest["limit"]["recomputed_seconds"] > lowest["offloaded_bytes"] / 1e9


def test_policies_in_a_file_are_honoured_within_the_cap():
    text = stack().replace("h3:", "# recompute: MUST_CPU_OFFLOAD File: m.py:1 in f\n    h3:", 1)
    text = text.replace("x3:", "# File: m.py:2 in f\n    x3:", 1)
    with graphopt.Module({}) as module:
        module.read(text)
        (saved,) = module.emit("json").values()
    assert partition(saved, max_offload="1GiB")[0]["offloaded_bytes"] == TENSOR
    assert "offloaded_bytes" not in partition(saved)[0]


def test_the_frontier_of_a_step_keeps_to_the_cap(graphopt, tmp_path):
    (tmp_path / "joint.txt").write_text(stack())
    module = json.loads(graphopt("--emit=json", tmp_path / "joint.txt").stdout)
    module["step"] = [{"graph": "000-joint.json", "bytes": 0}] * 3
    (tmp_path / "000-joint.json").write_text(json.dumps(module))
    shown = graphopt("frontier", f"--max-offload={7 * TENSOR}", "--emit=json", tmp_path).stdout
    assert max(point.get("offloaded_bytes", 0) for point in json.loads(shown)["peak"]) == 6 * TENSOR


def test_a_tensor_that_is_only_scaled_is_fetched_where_the_result_is_used():
    """As a chunked loss's gradient for tied embeddings is."""
    tall = '"bf16[512, 65536][65536, 1]cuda:0" = torch.ops.aten.'
    text = stack().replace("    h2:", f"    unit: {tall}mm.default(h1, w)\n    h2:")
    text = text.replace("sin.default(h2)", "add.Tensor(h2, unit)")
    scale = '    k: "bf16[][]cuda:0" = torch.ops.aten.sum.default(tangents_1)\n'
    text = text.replace("    c12:", f"{scale}    scaled: {tall}mul.Tensor(unit, k)\n    c12:")
    text = text.replace(
        "return (x12, d0,", f"dx: {tall}add.Tensor(d0, scaled)\n    return (x12, dx,"
    )
    lowest = {"max_peak": 1, "closest": True, "max_offload": "8GiB", "memory_model": "inductor"}
    assert partition(text, **lowest)[0]["peak_bytes"] < partition(**lowest)[0]["peak_bytes"] + 99


@pytest.mark.parametrize("name", ["h3", "c3"])
def test_a_tensor_that_another_stream_uses_stays(name):
    with graphopt.Module({}) as module:
        module.read(stack())
        (text,) = module.emit("json").values()
    asked = {"offload": "h3", "max_offload": "1GiB"}
    assert partition(text, **asked)[0]["offloaded_bytes"] == TENSOR
    aside = text.replace(f'"name":"{name}",', f'"name":"{name}","placement":{{"stream":"1"}},')
    assert "offloaded_bytes" not in partition(aside, **asked)[0]


def read_before_the_wait(nodes):
    nodes["c3"]["args"] = ["%h3_host"]


def never_waited_for(nodes):
    nodes["h3_fetched"]["args"][0] = "%h3_host"


def freed_early(nodes):
    nodes["h3_host"]["args"][1] = "%x3"


def overwritten_early(nodes):
    nodes["h4"].update(op="aten.mul_.Tensor", args=["%h3", 1])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (read_before_the_wait, "must be the only use"),
        (never_waited_for, "is not waited for"),
        (freed_early, "freed before it is done"),
        (overwritten_early, "overwritten before it is done"),
    ],
)
def test_the_check_refuses_an_unsafe_copy(graphopt, tmp_path, spoil, message):
    _, module = partition(offload="h3", max_offload="1GiB")
    joint, halves = tmp_path / "joint.txt", tmp_path / "halves.json"
    joint.write_text(stack())
    halves.write_text(json.dumps(module))
    graphopt("equiv", joint, halves)
    nodes = [node for graph in module["graphs"][-2:] for node in graph["nodes"]]
    spoil({node["name"]: node for node in nodes if node["op"] != "input"})
    halves.write_text(json.dumps(module))
    assert message in graphopt("equiv", joint, halves, status=1).stderr


def park_products(_context, op, *_args, **_kwargs):
    parked = op is torch.ops.aten.mm.default
    return CheckpointPolicy.MUST_CPU_OFFLOAD if parked else CheckpointPolicy.PREFER_RECOMPUTE


def contexts():
    return create_selective_checkpoint_contexts(park_products)


def tagged(x, w):
    def layers(x, w):
        return ((x @ w).t().sin().t() @ w).sin()

    if not torch.compiler.is_compiling():
        return layers(x, w)
    return checkpoint(layers, x, w, use_reentrant=False, context_fn=contexts)


def test_tags_are_honoured_through_code_generation():
    keeping = torch._functorch.config.patch(donated_buffer=False)  # as retain_graph needs
    with keeping, running(codegen=True) as run:
        compiled = run.compile(tagged, dynamic=True)
        w = randn(8, 8, grad=True)
        inputs = [randn(rows, 8, grad=True) for rows in (5, 9, 6)]
        losses = [compiled(x, w).sum() for x in inputs]  # the last never has its backward
        for x, loss in zip(inputs[:2], losses, strict=False):
            expected = torch.autograd.grad(tagged(x, w).sum(), (x, w))
            for _ in range(2):
                actual = torch.autograd.grad(loss, (x, w), retain_graph=True)
                torch.testing.assert_close(actual, expected)
    assert [run.ops(0).count("offload"), run.ops(1).count("fetch")] == [2, 2]


@pytest.mark.parametrize("options", [{"max_offload": 0}, {}], ids=["no room", "CUDA graphs"])
def test_tags_are_saves_where_offloading_is_off(options):
    with running(**options) as run, config.patch({"triton.cudagraphs": not options}):
        assert_like_eager(run, tagged, randn(5, 8, grad=True), randn(8, 8, grad=True))
    assert "offload" not in run.ops()


def test_inputs_are_offloaded_when_asked():
    def block(x, w):
        return (x.flatten(0, 1) @ w).sin()

    with running(offload="primals_1") as run:
        assert_like_eager(run, block, randn(2, 5, 8, grad=True), randn(8, 8, grad=True))
    assert run.session.reports[0]["partition"]["offloaded_bytes"] == 2 * 5 * 8 * 4


def test_a_copy_in_host_memory_has_the_traced_strides():
    """Inductor would lay out the cosines as their operand is, and then copy them on the host."""

    def rotate(x, rates, positions):
        angles = (rates @ positions).mT
        return (x * torch.cat([angles, angles], -1).cos()).sum()

    inputs = randn(5, 32, 16, grad=True), randn(1, 8, 2), randn(1, 2, 32)
    with running(codegen=True, offload="cos", save="cos") as run:
        _, (forward, _) = run_fw_bw_and_get_code(lambda: run.compile(rotate)(*inputs))
    torch.testing.assert_close(inputs[0].grad, torch.autograd.grad(rotate(*inputs), inputs[0])[0])
    assert "empty_strided_cpu((1, 32, 16)" not in forward.split("offload_wait.default(")[1]


def test_marks_for_pytorchs_own_offloading_are_honoured():
    def mark(graph):
        for node in graph.find_nodes(op="call_function", target=torch.ops.aten.mm.default):
            node.meta["should_offload"] = True

    with (
        torch._functorch.config.patch(enable_activation_offloading=True),
        config.patch(joint_custom_post_pass=mark),
        running() as run,
    ):
        inputs = randn(5, 8, grad=True), randn(8, 8, grad=True)
        assert_like_eager(run, lambda x, w: (x @ w).sin(), *inputs)
    assert run.ops().count("offload") == 1


on_a_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="needs a second stream")


@pytest.fixture
def deterministic(monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def delayed_copies():
    real = pinned.copy_stream

    def slow(device):
        with torch.cuda.stream(stream := real(device)):
            torch.cuda._sleep(20_000_000)
        return stream

    return mock.patch.object(pinned, "copy_stream", slow)


@on_a_gpu
def test_a_hook_on_saved_tensors_sees_a_finished_copy():
    x, w = randn(4096, 512, grad=True), randn(512, 512, grad=True)
    expected = torch.autograd.grad(tagged(x, w).sum(), w)
    with running() as run, delayed_copies():
        compiled = run.compile(tagged)
        compiled(2 * x.detach().requires_grad_(), w)
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
            loss = compiled(x, w).sum()
        torch.testing.assert_close(torch.autograd.grad(loss, w), expected, rtol=1e-2, atol=10)


@on_a_gpu
def test_copies_are_replayed_by_a_cuda_graph_that_the_user_captured():
    def there_and_back(x):
        ops = torch.ops.graphopt
        host = ops.offload_wait(ops.offload(x), x)
        return ops.fetch_wait(ops.fetch(host, x.device), host, x.device)

    x, graph = randn(1000, 300).t(), torch.cuda.CUDAGraph()
    there_and_back(x)
    with torch.cuda.graph(graph):
        back = there_and_back(x)
    pinned.pool.trim()
    x.normal_()
    graph.replay()
    assert torch.equal(back, x)


@on_a_gpu
@pytest.mark.parametrize("delayed", [False, True])
@pytest.mark.usefixtures("deterministic")
def test_gradients_are_bit_for_bit_on_a_gpu(delayed):
    def layers(x, weights):
        for weight in weights:
            x = (x @ weight).sin()
        return x.float().square().mean()

    def train(**options):
        torch.manual_seed(0)
        weights = [(randn(1024, 1024) / 32).requires_grad_() for _ in range(10)]
        with running(codegen=True, **options) as run:
            step, seen = run.compile(layers), []
            for _ in range(20):
                x = randn(4096, 1024)
                torch.cuda.reset_peak_memory_stats()
                before = torch.cuda.memory_allocated()
                gradients = torch.autograd.grad(step(x, weights), weights)
                peak = torch.cuda.max_memory_allocated() - before
                seen.append([gradient.cpu() for gradient in gradients])
                del gradients
        return seen, peak, run.ops()

    expected, full_peak, _ = train()
    names = ["mm", *(f"mm_{i}" for i in range(1, 8))]
    with delayed_copies() if delayed else contextlib.nullcontext():
        actual, peak, ops = train(max_offload="1GiB", offload=names)
    assert ops.count("offload") == len(names)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    assert peak < full_peak - 3 * 4096 * 1024 * 4

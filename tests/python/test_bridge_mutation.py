"""Programs that write and alias match eager under torch.compile, and lose their copies."""

import importlib

import pytest
import torch
from bridge_programs import INFERENCE, KERNELS, TRAINING, gate_mlp
from bridge_support import DEVICE, assert_like_eager, randn, running
from torch._inductor import config

COPIES = {"clone", "copy", "copy_", "slice_scatter", "select_scatter", "index_put"}
NEED_NO_COPY = {
    "kv_index_put",
    "kv_layers",
    "op_on_views",
    "op_read_after",
    "op_with_a_list_and_a_result",
    "clone_chain",
    "foreach_update",
    "add_fresh",
    "add_into_input",
    "add_into_rows",
    "add_shared_empty",
    "gate_mlp",
}


@pytest.mark.parametrize("name", [*INFERENCE, *TRAINING, *KERNELS])
def test_pattern(name):
    program, inputs = {**INFERENCE, **TRAINING, **KERNELS}[name]
    with running(triton=name in KERNELS) as run:
        assert_like_eager(run, program, *inputs())
    if name in NEED_NO_COPY:
        assert not COPIES.intersection(run.ops())


@pytest.mark.parametrize("table", [INFERENCE, TRAINING], ids=["inference", "training"])
def test_patterns_in_generated_code(table):
    """All in one graph, since each run of the C++ compiler takes seconds."""
    calls = [(program, inputs()) for program, inputs in table.values()]

    def together(*flat):
        results, start = [], 0
        for program, count in shape:
            results.append(program(*flat[start : start + count]))
            start += count
        return results

    shape = [(program, len(inputs)) for program, inputs in calls]
    with running(codegen=True) as run:
        assert_like_eager(run, together, *(tensor for _, inputs in calls for tensor in inputs))


@pytest.mark.parametrize("name", ["kv_layers", "op_on_views", "overlapping_shift", "slice_chain"])
def test_pattern_with_dynamic_shapes(name):
    program, inputs = INFERENCE[name]
    with running() as run:
        assert_like_eager(run, program, *inputs(), dynamic=True)


@pytest.mark.parametrize("name", ["op_reads_what_it_writes", "op_with_a_list_and_a_result"])
def test_pattern_under_the_first_auto_functionalized(name):
    program, inputs = INFERENCE[name]
    with config.patch(enable_auto_functionalized_v2=False), running() as run:
        assert_like_eager(run, program, *inputs())


def test_a_repair_is_reported():
    program, inputs = TRAINING["backward_adds_to_output"]
    with running() as run, pytest.warns(UserWarning, match="graphopt: .*add"):
        assert_like_eager(run, program, *inputs())


def test_an_input_that_the_caller_overwrites_after_the_forward():
    def program(x):
        y = x.clone().sin()
        x.mul_(2)
        return y

    def gradient(function):
        leaf = torch.arange(8.0, device=DEVICE, requires_grad=True)
        x = leaf + 0
        (function(x) + x).sum().backward()
        return leaf.grad

    with running() as run:
        torch.testing.assert_close(gradient(run.compile(program)), gradient(program))


def test_a_second_backward_finds_its_saved_tensors_whole():
    inputs = KERNELS["gate_mlp"][1]()
    x, left, right, down = inputs
    expected = torch.autograd.grad((((x @ left) * (x @ right)) @ down).sum(), inputs)
    with running(triton=True) as run:
        loss = run.compile(lambda *tensors: gate_mlp(*tensors).sum())(*inputs)
        for _ in range(2):
            actual = torch.autograd.grad(loss, inputs, retain_graph=True)
            torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.fixture(scope="module")
def softmax(root):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(root / "testdata/kernels")
        function = importlib.import_module("softmax").Softmax
    return lambda x: function.apply(x)


def test_softmax_on_a_leaf_is_one_launch_each_way(softmax):
    with running(triton=True) as run:
        assert_like_eager(run, softmax, randn(8, 100, grad=True))
    for half in (0, 1):
        assert run.ops(half)[1:] == ["triton_kernel_wrapper_mutation"]
        assert run.ops(half)[0].startswith("empty")


def test_a_false_write_does_not_spoil_other_users_of_the_leaf(softmax):
    x = randn(8, 100, grad=True)
    (expected,) = torch.autograd.grad((x.square() * x.softmax(1)).sum(), x)
    with running(triton=True) as run:
        (actual,) = torch.autograd.grad((x.square() * run.compile(softmax)(x)).sum(), x)
    torch.testing.assert_close(actual, expected)


@pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
def test_softmax_launches_two_kernels_and_no_copy(softmax):
    x, grad = randn(8, 100, grad=True), randn(8, 100)
    with running(triton=True) as run:
        compiled = run.compile(softmax)
        torch.autograd.grad(compiled(x), x, grad)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            torch.autograd.grad(compiled(x), x, grad)
            torch.cuda.synchronize()
    launched = [event.name for event in profile.events() if event.device_type.name == "CUDA"]
    assert [name.removesuffix("_0") for name in launched] == ["softmax_forward", "softmax_backward"]

"""What PyTorch's partitioner does besides the cut: the table in docs/partition.md."""

from unittest import mock

import pytest
import torch
from bridge_support import DEVICE, assert_like_eager, randn, running
from torch._functorch import config as functorch_config
from torch._inductor import config
from torch.utils.checkpoint import checkpoint

from graphopt.fx import halves
from graphopt.torch import FallbackWarning


def twice(annotation):
    def program(x, frozen):
        here = (frozen @ frozen).sin()
        with torch.fx.traceback.annotate(annotation):
            there = (frozen @ frozen).cos()
        return x.sin(), here, there

    return program


def joint_ops(program, *inputs, **options):
    """The ops of each half as it leaves the partitioner."""
    seen = []

    def record(half, *_, **__):
        seen.append([getattr(node.target, "__name__", "") for node in half.graph.nodes])
        return torch._functorch.aot_autograd.make_boxed_func(half.forward)

    def backend(graph, examples):
        return torch._inductor.compile_fx.compile_fx(graph, examples, record)

    with running(**options):
        torch.compile(program, backend=backend, fullgraph=True)(*inputs)[0].sum().backward()
    return seen


@pytest.mark.parametrize(
    ("annotation", "cse", "products"),
    [({"stream": 1}, True, 2), ({"mempool": 1}, True, 2), ({"note": 1}, True, 1), ({}, False, 2)],
)
def test_repeats_are_merged_within_a_stream_and_pool(annotation, cse, products):
    with functorch_config.patch(cse=cse):
        forward, _ = joint_ops(twice(annotation), randn(4, 4, grad=True), randn(4, 4))
    assert forward.count("mm.default") == products


@pytest.mark.parametrize("aggressive", [False, True])
def test_aggressive_recomputation_repeats_a_kernel_but_no_draw(aggressive):
    def program(x):
        return ((x.cumsum(0) * torch.rand_like(x)).sin() * x,)

    with functorch_config.patch(aggressive_recomputation=aggressive):
        _, backward = joint_ops(program, randn(4, 4, grad=True))
    assert backward.count("cumsum.default") == 1 + aggressive
    assert not any("rand" in op for op in backward)


def stashing(stash, also_saved=False):
    class Project(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.stashed = stash(weight)
            if also_saved:
                ctx.save_for_backward(weight)
            return x @ weight

        @staticmethod
        def backward(ctx, grad):
            return grad @ ctx.stashed + sum(ctx.saved_tensors), None

    return lambda x, weight: Project.apply(x, weight)


def gradient_after_an_update(program):
    torch.manual_seed(0)
    x, weight = randn(4, 4, grad=True), randn(4, 4)
    y = program(x, weight)
    weight.add_(1)
    y.sum().backward()
    return x.grad


@pytest.mark.parametrize("stash", [lambda w: w.t(), lambda w: w.split(1)[2].expand(4, 4)])
def test_a_stashed_view_may_be_updated(stash):
    program = stashing(stash)
    with running() as run:
        actual = gradient_after_an_update(run.compile(program))
    torch.testing.assert_close(actual, gradient_after_an_update(program))


def test_a_tensor_that_is_also_saved_is_still_checked():
    with running() as run, pytest.raises(RuntimeError, match="modified by an inplace operation"):
        gradient_after_an_update(run.compile(stashing(torch.t, also_saved=True)))


def test_halves_that_pytorch_would_reject_fall_back():
    def drop_an_input(_, backward):
        first = backward.find_nodes(op="placeholder")[0]
        first.replace_all_uses_with(first.next)
        backward.erase_node(first)

    with (
        mock.patch.object(halves, "_pass_traced_symbols", drop_an_input),
        running(strict=False) as run,
        pytest.warns(FallbackWarning, match="convention"),
    ):
        assert_like_eager(run, lambda x, w: (x @ w).sin(), *(randn(4, 4, grad=True) for _ in "xw"))


@pytest.mark.skipif(DEVICE != "cuda", reason="needs CUDA graphs")
def test_a_checkpointed_draw_in_a_cuda_graph_goes_to_pytorch():
    def program(x):
        return checkpoint(lambda y: torch.poisson(torch.ones_like(y)) * y, x, use_reentrant=False)

    x = randn(64, grad=True).detach().abs().add(1).requires_grad_()
    with (
        running(strict=False, eager_random=False) as run,
        config.patch({"triton.cudagraphs": True}),
        pytest.warns(FallbackWarning, match="CUDA graph"),
    ):
        y = run.compile(program)(x)
        expected = y.detach() / x.detach()
        y.sum().backward()
    torch.testing.assert_close(x.grad, expected)


def test_a_device_is_asked_for_in_each_half():
    library = torch.library.Library("graphopt_tests", "FRAGMENT")
    library.define("current_device() -> Device")
    library.impl("current_device", lambda: torch.device(DEVICE), "CompositeExplicitAutograd")

    def ask(graph):
        factories = [node for node in graph.nodes if "device" in node.kwargs]
        with graph.inserting_before(factories[0]):
            device = graph.call_function(torch.ops.graphopt_tests.current_device.default)
        device.meta["val"] = torch.device(DEVICE)
        for node in factories:
            node.update_kwarg("device", device)

    def program(x):
        return ((x + torch.arange(4, device=x.device)).sin(),)

    with config.patch(joint_custom_post_pass=ask):
        both = joint_ops(program, randn(4, 4, grad=True))
    assert [half.count("current_device.default") for half in both] == [1, 1]

"""PyTorch is told what a Triton kernel writes, and arguments that overlap stay in one memory."""

import json

import pytest
import torch
from bridge_support import DEVICE, assert_like_eager, randn, running
from torch._inductor.ir import Buffer, FixedLayout, TensorBox

from graphopt.capture import capturing
from graphopt.kernels.writes import written_arguments

triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")


@triton.jit
def take_turns(first, second, turns):
    """PyTorch does not follow pointers that change places."""
    at = tl.arange(0, 4)
    for _ in range(turns):
        tl.store(second + at, tl.load(first + at) + 1)
        first, second = second, first


@triton.jit
def both(source, target):
    return source, target


@triton.jit
def double(source, target):
    """PyTorch takes `source` for written."""
    read, written = both(source + tl.arange(0, 4), target + tl.arange(0, 4))
    tl.store(written, 2 * tl.load(read))


@triton.jit
def add_then_double(first, second, step: tl.constexpr = 1):
    at = tl.arange(0, 4)
    tl.store(first + at, tl.load(first + at) + step)
    tl.debug_barrier()
    tl.store(second + at, 2 * tl.load(second + at))


@triton.jit
def fill_then_copy(filled, source, target):
    at = tl.arange(0, 4)
    tl.store(filled + at, 7.0)
    tl.debug_barrier()
    tl.store(target + at, tl.load(source + at))


@triton.jit
def fill_either(first, second, SECOND: tl.constexpr):
    tl.store(second if SECOND else first, 1.0)


tuned_pair = triton.autotune(
    [triton.Config({"step": 3}, n) for n in (1, 2)], [], restore_value=["first", "second"]
)(add_then_double)


def swapping(x):
    a, b = x + 1, x + 2
    take_turns[(1,)](a, b, 2)
    return a * b


def doubling(x):
    y = torch.empty_like(x)
    double[(1,)](x, y)
    return y


def test_a_write_that_pytorch_misses_is_kept():
    with running(triton=True) as run:
        assert_like_eager(run, swapping, randn(4))


def test_a_false_write_never_enters_the_graph(tmp_path):
    with running(triton=True, report_dir=tmp_path) as run:
        assert_like_eager(run, doubling, randn(4))
    assert cloned(min(tmp_path.glob("*/input.json"))) == {"target"}


def cloned(path):
    nodes = json.loads(path.read_text())["graphs"][-1]["nodes"]
    return {name for node in nodes for name in node.get("kwargs", {}).get("tensors_to_clone", ())}


@pytest.mark.parametrize(
    ("program", "names"), [(swapping, {"first", "second"}), (doubling, {"source", "target"})]
)
def test_capture_adds_missed_writes_and_keeps_false_ones(program, names, tmp_path):
    torch.compiler.reset()
    with capturing(tmp_path, codegen=False) as recorder:
        torch.compile(program, backend="aot_eager", fullgraph=True)(randn(4))
    assert cloned(recorder.paths[0]) == names


def test_inductor_learns_the_writes_of_every_config():
    configs = [triton.Config({"SECOND": which}) for which in (False, True)]
    table = torch._higher_order_ops.triton_kernel_wrap.kernel_side_table
    table.add_kernel(triton.autotune(configs, [])(fill_either))
    layout = FixedLayout(torch.device("cpu"), torch.float32, [4])
    arguments = {n: TensorBox.create(Buffer(name=n, layout=layout)) for n in ("first", "second")}
    assert written_arguments(fill_either, {**arguments, "SECOND": False}) == ["first", "second"]


@pytest.mark.parametrize(
    ("kernel", "views", "dynamic"),
    [
        (add_then_double, lambda y: (y, y), False),
        (add_then_double, lambda y: (y[-6:], y[-4:]), True),
        (add_then_double, lambda y: (y.view(torch.int32)[3:], y[1:]), False),
        (tuned_pair, lambda y: (y.detach(), y.view(2, 4)[0, 1:]), False),
        (fill_then_copy, lambda y: (y, y[1:5], y[4:]), False),
    ],
    ids=["same", "shifted", "other dtype", "autotuned", "read"],
)
def test_overlapping_arguments_see_each_other(kernel, views, dynamic):
    def program(x):
        y = x + 1
        kernel[(1,)](*views(y))
        kernel[(1,)](*views(x))
        return y

    with running(triton=True) as run:
        assert_like_eager(run, program, randn(8), dynamic=dynamic)


def test_overlapping_arguments_are_found_in_an_input_that_was_written_whole():
    def program(x):
        earlier = x[3:]
        x.mul_(3)
        add_then_double[(1,)](earlier, x[1:], 1)

    storages = [torch.arange(16.0, device=DEVICE) for _ in range(2)]
    with running(triton=True) as run:
        for function, storage in zip((program, run.compile(program)), storages, strict=True):
            function(storage[2:10].detach())
    torch.testing.assert_close(*storages)


def test_interleaved_arguments_keep_their_kernel(tmp_path):
    def program(x):
        y = x + 1
        add_then_double[(1,)](y[:, :4], y[:, 4:], 1)
        return y

    with running(triton=True, report_dir=tmp_path) as run:
        assert_like_eager(run, program, randn(3, 8))
    assert cloned(min(tmp_path.glob("*/input.json"))) == {"first", "second"}

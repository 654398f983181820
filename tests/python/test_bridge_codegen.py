"""Writes in place, through Inductor's code generation."""

import importlib
import os

import pytest
import torch
from bridge_support import DEVICE, OLD_TORCH, assert_like_eager, randn, running
from torch._inductor.codegen.triton import TritonScheduling


@torch.library.custom_op("codegen::negate_", mutates_args=["x"])
def negate_(x: torch.Tensor) -> None:
    x.neg_()


def rows(*numbers):
    return torch.tensor(numbers, device=DEVICE)


def read_before_custom_write(x, y):
    pending = x * y
    negate_(x)
    return pending - 1


def scatter_of_own_rows(x, y):
    h = x @ y
    return h.scatter(0, rows(1, 2, 3, 0)[:, None].expand(4, 4), h * 2) @ y


def write_through_dtype_view(x, y):
    x[1:].view(torch.int32)[rows(0, 2)] = 1 << 30
    return x + y


def foreach_write_after_read(x, y):
    y.copy_(x.flip(0) + 1)
    torch._foreach_mul_([x], 3)


def write_into_concatenation(x, y):
    part = x @ y
    whole = torch.cat([part, y @ x])
    negate_(whole)
    return whole + 1, part.sum(0)


def window_of_scatter(x, y):
    updated = torch.select_scatter(x[2:], y[0], 0, 1)
    negate_(updated[0])
    return updated + 1


def whole_buffer_overwritten(x, y):
    stored = x.index_put((rows(1),), y[:1])
    return torch.slice_scatter(stored, y, 0, 0, 9), y.t()


def window_of_repeated_scatter(x, y):
    tail = x[2:]
    for _ in range(2):  # the second finds the first in the cache of fake results
        updated = torch.slice_scatter(tail, y[:1], 0, 0, 1)
    return updated.as_strided([2], [1], 9) + 1


def custom_write_through_narrower_view(x, y):
    pending = x + y
    x[0].mul_(3)
    negate_(x[1].view(torch.int16)[::2])
    return pending * 2


def two_views_of_one_scatter(x, y):
    updated = torch.slice_scatter((x + 1).t(), y[:, :1], 1, 1, 2, 2).t()
    return updated.t()[:, 1::2].t()[:, 1:], updated.t()


PROGRAMS = [
    two_views_of_one_scatter,
    read_before_custom_write,
    scatter_of_own_rows,
    write_through_dtype_view,
    foreach_write_after_read,
    write_into_concatenation,
    window_of_scatter,
    window_of_repeated_scatter,
    whole_buffer_overwritten,
    custom_write_through_narrower_view,
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_write_holds_after_code_generation(program):
    with running(codegen=True) as run:
        assert_like_eager(run, program, randn(4, 4), randn(4, 4))


@pytest.mark.parametrize("skipped", [3, 8])
def test_a_custom_op_writes_the_right_slice_of_an_input_with_an_offset(skipped):
    def program(x):
        negate_(x[:1])
        x[3] = 2
        negate_(x[1:3])

    storages = [torch.arange(32.0, device=DEVICE) for _ in range(2)]
    with running(codegen=True) as run:
        for function, storage in zip((program, run.compile(program)), storages, strict=True):
            function(storage[skipped : skipped + 16].view(4, 4).detach())
    torch.testing.assert_close(*storages)


@pytest.mark.parametrize("part", [slice(1, 3), (slice(None), slice(1, None, 2))])
def test_a_custom_op_finds_its_part_of_an_input_that_was_written_whole(part):
    def program(x):
        earlier = x[part]
        x.mul_(3)
        negate_(x[part][:1])
        negate_(earlier)

    storages = [torch.arange(32.0, device=DEVICE) for _ in range(2)]
    with running() as run:
        for function, storage in zip((program, run.compile(program)), storages, strict=True):
            function(storage[4:20].view(4, 4).detach())
    torch.testing.assert_close(*storages)


def test_a_reader_in_another_order_stays_before_the_write():
    def program(x):
        x.tril_()
        torch._foreach_add_([x.t()], 1)
        return x + 1

    with running(codegen=True) as run:
        assert_like_eager(run, program, randn(4, 4).t())


def test_a_fill_is_not_taken_for_uniform_as_a_narrower_dtype():
    def program(x):
        return x * torch.full((2,), 7, device=DEVICE).view(torch.int32)

    with running() as run:
        assert_like_eager(run, program, randn(4))


def test_parts_of_a_tensor_with_dynamic_sizes_keep_their_offsets():
    def program(x):
        negate_(x.unbind(0)[2])
        return x

    with running(codegen=True) as run:
        assert_like_eager(run, program, randn(3, 4, 5), dynamic=True)


def test_the_results_of_a_foreach_op_are_not_stored_into_views():
    def program(x, y):
        torch._foreach_add_([x[:2], x[2:]], [y[1:3], y[:2]])

    with running() as run:
        assert_like_eager(run, program, randn(4), randn(4))
    assert run.ops().count("slice_scatter") == 2


def store(cache, row):
    cache[1] = row
    return cache.sum(0)


region = torch.compiler.nested_compile_region(store)


def in_region(cache, row):
    return region(cache, region(cache, row))


def in_branch(cache, row):
    return torch.cond(row.sum() > -99, store, lambda cache, row: row * 2, (cache, row))


def in_loop(cache, row):
    start = torch.zeros((), dtype=torch.int64, device=DEVICE)
    return torch.while_loop(lambda i, _: i < 2, lambda i, r: (i + 1, store(cache, r)), (start, row))


@pytest.mark.skipif(OLD_TORCH, reason="PyTorch 2.11 refuses a body that writes")
@pytest.mark.parametrize("call", [in_region, in_branch, in_loop])
def test_a_higher_order_op_writes_its_operand_and_no_copy(call):
    def program(cache, row):
        made = cache + 1
        pending = made * 2
        return call(cache, row), call(made, row), pending - made

    with torch.no_grad(), running(codegen=True) as run:
        assert_like_eager(run, program, randn(4, 4), randn(4))
    assert not {"clone", "copy_"} & set(run.ops(-1))


def test_generated_programs_match_eager(root, monkeypatch):
    monkeypatch.syspath_prepend(root)
    source = importlib.import_module("tools.generate.programs.compiled.source")
    verdict = importlib.import_module("tools.generate.programs.compiled.verdict").verdict
    for seed in range(200 if os.environ.get("GRAPHOPT_SLOW") else 12):
        script = source.generate(seed)
        ours = verdict(script, "graphopt", DEVICE)
        assert ours.startswith("right") or verdict(script, "stock", DEVICE) != "right", (
            script.source
        )


def uneven_parts(z):
    return sum(part.logsumexp(-1).sum().sin() for part in z.chunk(3, 1))


def foreach_on_a_transpose(x):
    x = (x @ x).t()
    before = x.t() + 2
    x.tril_()
    between = x + 3
    torch._foreach_add_([x], 1)
    x.copy_(x.t() + 1)
    return x + 1, before, between, x


@pytest.mark.parametrize(
    ("program", "sizes", "dynamic"),
    [(uneven_parts, (3, 11, 37), True), (foreach_on_a_transpose, (4, 4), False)],
)
def test_a_gpus_scheduler_takes_the_graph(program, sizes, dynamic, monkeypatch):
    pytest.importorskip("triton")

    def stop_at_the_code(graph):  # which no CPU can run
        raise RuntimeError(graph.codegen()[0].value)

    monkeypatch.setattr("torch.utils._triton.triton_hash_with_backend", lambda: "")
    monkeypatch.setattr("torch._inductor.graph.GraphLowering.compile_to_module", stop_at_the_code)
    monkeypatch.setattr("torch._inductor.scheduler.BaseSchedulerNode.is_cpu", lambda node: False)
    monkeypatch.setattr("torch._inductor.scheduler.is_gpu", lambda kind: True)
    monkeypatch.setattr("torch._inductor.ir.is_gpu", lambda kind: True)
    monkeypatch.setattr(
        "torch._inductor.scheduler.Scheduler.create_backend",
        lambda scheduler, device: TritonScheduling(scheduler),
    )
    with (
        running(codegen=True),
        torch._inductor.config.patch(cpu_backend="triton"),
        pytest.raises(RuntimeError, match=r"@triton\.jit"),
    ):
        torch.compile(program, dynamic=dynamic)(randn(*sizes).requires_grad_(dynamic))

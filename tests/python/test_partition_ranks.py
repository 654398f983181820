"""A rank's sizes and limit decide nothing about which collectives it runs, or their order."""

import json

import pytest
import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as collectives
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils.checkpoint import checkpoint

import graphopt
from graphopt.capture import capturing


def gather(shard):
    def whole(part):
        return collectives.all_gather_tensor_autograd(part, 0, dist.group.WORLD)

    return checkpoint(whole, shard, use_reentrant=False)


def residual(x, a, b, c):
    return x + (torch.tanh(x @ gather(a)) * (x @ gather(b))) @ gather(c)


def stack(x, a, b, c):
    return (((x @ gather(a)).sin() @ gather(b)).sin() @ gather(c)).sin()


def needed_only_to_recompute(x, a, b, c):
    """The backward reads `a` only if it recomputes the sum, and `c` only through a cast."""
    shifted = (x[:, None, :8] + gather(a)[:4, :8]).sin().flatten(1)
    return ((shifted @ gather(b)).tanh().double() @ gather(c).double()).float()


def sequence_parallel(x, a, b, c):
    """No checkpoint: only --regather repeats these gathers, one of them along the columns."""

    def whole(part, dim=0):
        return collectives.all_gather_tensor_autograd(part, dim, dist.group.WORLD)

    hidden = (whole(x) @ whole(a)).tanh() @ whole(b.t().contiguous(), 1) * c.sum()
    return x + collectives.reduce_scatter_tensor_autograd(hidden, "sum", 0, dist.group.WORLD)


@torch.library.custom_op("ranks::all_gather", mutates_args=())
def own_gather(part: torch.Tensor) -> torch.Tensor:
    return part.repeat(2, 1)


@torch.library.custom_op("ranks::reduce_scatter", mutates_args=())
def own_scatter(whole: torch.Tensor) -> torch.Tensor:
    return whole.unflatten(0, (2, -1)).sum(0)


own_gather.register_fake(lambda part: part.repeat(2, 1))
own_scatter.register_fake(lambda whole: whole.unflatten(0, (2, -1)).sum(0))
own_gather.register_autograd(lambda _, gradient: own_scatter(gradient))


def custom_ops(x, *shards):
    """Nothing says that these communicate."""
    a, b, c = (checkpoint(own_gather, shard, use_reentrant=False) for shard in shards)
    shifted = (x[:, None, :8] + a[:4, :8]).sin().flatten(1)
    return x + (shifted @ b).tanh() @ c


@pytest.fixture(
    scope="module",
    params=[residual, stack, needed_only_to_recompute, sequence_parallel, custom_ops],
)
def joint(request, tmp_path_factory):
    def loss(x, shards):
        for i in range(0, len(shards), 3):
            x = request.param(x, *shards[i : i + 3])
        return x.square().sum()

    x = torch.randn(10, 32, requires_grad=True)
    torch._dynamo.mark_dynamic(x, 0)
    shards = [torch.randn(16, 32, requires_grad=True) for _ in range(9)]
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    try:
        torch.compiler.reset()
        with capturing(tmp_path_factory.mktemp("ranks"), codegen=False) as recorder:
            torch.compile(loss, backend="aot_eager", fullgraph=True)(x, shards)
    finally:
        dist.destroy_process_group()
    return recorder.paths[0].read_text()


def plan(joint, rows, **options):
    """The collectives of each half, and how many nodes the backward runs."""
    (symbol,) = json.loads(joint)["symbols"]
    with graphopt.Module(
        {"hint": f"{symbol['name']}={rows}", "closest": True, "regather": True, **options}
    ) as module:
        module.read(joint)
        module.run("partition,reinplace")
        (text,) = module.emit("json").values()
    halves = [
        [n for n in g["nodes"] if n["op"] != "input"] for g in json.loads(text)["graphs"][-2:]
    ]
    kinds = ("all_gather", "reduce_scatter")
    names = [tuple(n["name"] for n in half if n["name"].startswith(kinds)) for half in halves]
    return tuple(names), len(halves[-1])


ROWS = (2, 70, 5000)


@pytest.mark.parametrize("model", ["eager", "inductor"])
def test_under_a_limit(joint, model):
    limits = [{"max-peak": size} for size in (1, "400KiB", "1GiB")]
    limits += [{"max-saved": "64KiB"}, {"memory-budget": 0}]
    plans = [plan(joint, n, **limit, **{"memory-model": model}) for n in ROWS for limit in limits]
    assert len({size for _, size in plans}) > 2
    ((forward, backward),) = {order for order, _ in plans}
    assert sum(name.startswith("all_gather") for name in forward) == 9
    assert len(set(forward) & set(backward)) in (6, 9)


def test_without_a_limit(joint):
    assert len({plan(joint, rows)[0] for rows in ROWS}) == 1

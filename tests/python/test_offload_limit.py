"""When `max_peak` offloads, and how a step's graphs share the host's memory."""

import collections
import copy
import json
from unittest import mock

import pytest
import torch
from bridge_support import DEVICE, randn, running
from test_offload import LAYERS, TENSOR, on_a_gpu, stack

import graphopt
from graphopt import pinned
from graphopt.torch import passes
from graphopt.torch.limit import host
from graphopt.torch.limit.graphs import Graph
from graphopt.torch.limit.plans import Job, Joint, Moment, Request

CAP, MIB = 64 * TENSOR, 1 << 20


def graph_of(prefers_host=False, room=CAP, **more):
    graph = Graph()
    options = {"memory-model": "inductor", "for-inductor": True}
    graph.joint = Joint(stack(), "partition", options, [], False, room, prefers_host, **more)
    return graph


def choose(graph, limit, calls=1, cap=CAP):
    """Returns the plan and the step's peak, once the partitioner has given that very plan."""
    moments = [Moment(0, collections.Counter({graph: calls - 1}), graph)]
    with mock.patch.object(pinned.pool, "max_offload", cap):
        plans, peak = host.choose(limit, limit, {graph: calls}, moments)
    plan = plans[graph]
    assert host.held(plans, moments) == calls * plan.offloaded <= cap
    with graphopt.Module(
        Job(Request(plan, (), 0, False, False)).options_for(graph.joint)
    ) as module:
        module.read(graph.joint.graph)
        module.run(graph.joint.passes)
        assert module.report()["partition"].get("offloaded_bytes", 0) == plan.offloaded
    return plan, peak


def lowest(graph):
    return min(plan.peak for plan in graph.plans())


def test_by_default_only_a_limit_that_needs_it_offloads():
    graph = graph_of()
    assert not choose(graph, lowest(graph))[0].offloaded
    plan, peak = choose(graph, lowest(graph) - 1)
    assert plan.offloaded
    assert peak < lowest(graph)
    assert not choose(graph_of(room=0), lowest(graph) - 1)[0].offloaded


def test_nothing_is_pinned_for_a_trifle_under_a_limit_out_of_reach():
    graph = graph_of()
    moments = [Moment(1000 * TENSOR, collections.Counter(), graph)]
    assert not host.choose(TENSOR, TENSOR, {graph: 1}, moments)[0][graph].offloaded


def test_max_offload_offloads_where_that_is_faster():
    recomputing, offloading = (choose(graph_of(given), 8 * TENSOR)[0] for given in (False, True))
    assert offloading.offloaded
    assert offloading.seconds < recomputing.seconds / 10
    assert not choose(graph_of(True), 2 * LAYERS * TENSOR)[0].offloaded


def test_the_calls_of_a_step_share_the_cap():
    plan, _ = choose(graph_of(True), 16 * TENSOR, calls=4, cap=13 * TENSOR)
    assert plan.offloaded == 3 * TENSOR


def test_the_first_step_offloads_only_if_its_graph_alone_needs_that():
    graph = graph_of()
    for limit in lowest(graph), lowest(graph) - 1:
        plan = graph.joint.leanest((), Request(None, (), limit, False, False))
        assert plan.peak <= limit
        assert bool(plan.offloaded) == (limit < lowest(graph))


def test_a_joint_graph_is_kept_with_its_room():
    joint = graph_of(True, activations=["x0"]).joint
    assert Joint(**json.loads(joint.text())) == joint


class Block(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = torch.nn.Linear(width, width, device=DEVICE)
        torch.nn.init.orthogonal_(self.linear.weight)

    def forward(self, x):
        return self.linear(x).sin()


def train(blocks, x, steps):
    """The last step's gradients, and each step's peak."""
    peaks = []
    for _ in range(steps):
        for block in blocks:
            block.zero_grad()
        if x.is_cuda:
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
        y = x.detach().requires_grad_() * 1
        for block in blocks:
            y = block(y)
        y = y.mean()
        y.backward()
        peaks += [torch.cuda.max_memory_allocated() - before] if x.is_cuda else []
    return [p.grad for block in blocks for p in block.parameters()], peaks


def test_blocks_that_are_compiled_one_by_one_offload_their_inputs(capsys):
    blocks, x = [Block(64) for _ in range(3)], randn(512, 64)
    expected, _ = train(copy.deepcopy(blocks), x, 1)
    with (
        mock.patch.object(passes, "host_room", lambda _: 16 * MIB),  # also on the CPU
        running(max_peak="8MiB", max_offload="16MiB") as run,
    ):
        actual, _ = train([run.compile(block) for block in blocks], x, 2)
    torch.testing.assert_close(actual, expected)
    assert run.session.step["offloaded_bytes"] == 3 * x.nbytes
    assert "it offloads 384 KiB to host memory" in capsys.readouterr().err


@on_a_gpu
@pytest.mark.parametrize("whole", [False, True])
def test_a_limit_that_needs_offloading_is_met_on_a_gpu(whole, capsys):
    blocks, x = [Block(512) for _ in range(40)], randn(32768, 512)
    expected, _ = train(copy.deepcopy(blocks), x, 1)
    limit = 8 * x.nbytes
    with running(max_peak=limit) as run:
        parts = [torch.nn.Sequential(*blocks)] if whole else blocks
        actual, peaks = train([run.compile(part) for part in parts], x, 7)
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-5)
    assert max(peaks[-3:]) <= limit
    assert 0 < run.session.step["offloaded_bytes"] <= pinned.pool.bytes
    assert "to host memory" in capsys.readouterr().err

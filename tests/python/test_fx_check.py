"""equiv, diff and the checking decorator on FX graphs."""

import copy

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.infra.pass_base import PassResult

from graphopt import Error, Status
from graphopt.fx import checked, diff, equiv

aten = torch.ops.aten


def program(x):
    y = x.sin().clone()
    return y + 1, y.cos() / 2


def traced(function=program):
    return make_fx(function, tracing_mode="fake")(torch.ones(3, 4))


def only(graph, target):
    (node,) = graph.find_nodes(op="call_function", target=target)
    return node


def drop_the_clone(graph):
    clone = only(graph, aten.clone.default)
    clone.replace_all_uses_with(clone.args[0])
    graph.erase_node(clone)


def add_in_place(graph):
    only(graph, aten.add.Tensor).target = aten.add_.Tensor


def multiply(graph):
    div = only(graph, aten.div.Tensor)
    div.target, div.args = aten.mul.Tensor, (div.args[0], 0.5)


def subtract(graph):
    only(graph, aten.add.Tensor).target = aten.rsub.Scalar


def changed(change):
    module = traced()
    change(module.graph)
    return module


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        (drop_the_clone, Status.OK, ""),
        (add_in_place, Status.FINDING, "add overwrites clone at [0, 0] before cos reads it"),
        (multiply, Status.OK, "up to rounding"),
        (
            subtract,
            Status.UNDECIDED,
            "calls aten.rsub.Scalar where the original calls aten.add",
        ),
    ],
)
def test_equiv_gives_a_verdict_and_its_cause(change, status, words):
    verdict = equiv(traced(), changed(change))
    assert verdict.status == status and bool(verdict) == (status == Status.OK)
    assert words in verdict.message


def test_new_nodes_need_no_values():
    after = traced()
    cos = only(after.graph, aten.cos.default)
    with after.graph.inserting_before(cos):
        flat = after.graph.call_function(aten.view.default, (cos.args[0], [12]))
        cos.args = (after.graph.call_function(aten.view.default, (flat, [3, 4])),)
    assert equiv(traced(), after)
    cos.args[0].args = (flat, [4, 3])
    assert not equiv(traced(), after)


def test_diff_ignores_names_and_enters_branches():
    def branching(op):
        return traced(lambda x: torch.cond(x.sum() > 0, op, lambda u: u.neg(), (x,)))

    subtractd = traced()
    only(subtractd.graph, aten.sin.default).name = "other"
    assert diff(traced(), subtractd) == ""
    listing = diff(branching(lambda u: u.sin()), branching(lambda u: u.exp()))
    assert "--- before (true_graph_0)" in listing and "false_graph_0)" not in listing
    assert [line[0] for line in listing.splitlines() if "aten.exp" in line] == ["+"]


def test_a_checked_pass_raises_if_it_is_wrong_and_warns_if_that_is_open():
    checked(drop_the_clone)(traced().graph)
    with pytest.raises(
        Error, match=r"add_in_place changed the graph's behaviour(.|\n)*\+ add.*add_"
    ):
        checked(add_in_place)(traced().graph)
    with pytest.warns(UserWarning, match="subtract made a change that is not proved right"):
        checked(subtract)(traced().graph)


@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: m.graph, lambda m: PassResult(m, True)])
def test_the_graph_that_a_pass_returns_is_the_one_checked(wrap):
    class Pass:
        @checked
        def __call__(self, module):
            result = copy.deepcopy(module)
            add_in_place(result.graph)
            return wrap(result)

    with pytest.raises(Error):
        Pass()(traced())


def test_a_custom_pass_of_inductor_is_checked():
    def compile_with(change):
        torch._dynamo.reset()
        settings = {"post_grad_custom_pre_pass": checked(change), "force_disable_caches": True}
        with torch._inductor.config.patch(settings):
            torch.compile(lambda x: (x + 1, x.cos()))(torch.ones(3, 4))

    with pytest.raises(Exception, match=r"input arg0_1 differs|overwrites arg0_1"):
        compile_with(add_in_place)

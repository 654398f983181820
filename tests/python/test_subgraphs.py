"""Passes rewrite the bodies of higher-order ops, and the decoder brings them back to FX."""

import torch
from torch.fx.experimental.proxy_tensor import make_fx

import graphopt
from graphopt.fx import encode
from graphopt.fx.answer import Answer
from graphopt.fx.decode import replace_in_place


def wasteful(x):
    return x.clone().sin() + x.sin()


def nested(p, x):
    def outer(y):
        return torch.cond(y.sum() > 0, wasteful, lambda z: z.cos(), (y,))

    return torch.cond(p, outer, lambda y: y.exp(), (x,))


def reached(module):
    yield module
    for node in module.graph.find_nodes(op="get_attr"):
        yield from reached(getattr(module, node.target))


def calls(module):
    return [str(node.target) for inner in reached(module) for node in inner.graph.nodes]


def test_changed_bodies_come_back_and_the_others_stay():
    x = torch.rand(4)
    traced = make_fx(nested, tracing_mode="fake")(torch.tensor(True), x)
    old_bodies = list(reached(traced))[1:]
    assert calls(traced).count("aten.sin.default") == 2
    encoded = encode(traced)
    with graphopt.Module({"delta": True}) as module:
        module.read(encoded.text())
        module.run("remove-clones,cse")
        assert module.report()["checked"]
        (text,) = module.emit("json").values()
    replace_in_place(traced, Answer(encoded, text))
    traced.graph.lint()
    traced.recompile()

    assert calls(traced).count("aten.sin.default") == 1
    assert "aten.clone.default" not in calls(traced)
    assert sum(body in old_bodies for body in reached(traced)) == 2  # cos and exp
    assert "aten.clone.default" in calls(old_bodies[0])
    for p, given in [(True, x), (True, -x), (False, x)]:
        p = torch.tensor(p)
        assert torch.equal(traced(p, given), nested(p, given))

"""The quick ways between FX and JSON give what the plain ones give."""

import json

import torch
from torch.fx import Graph
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.immutable_collections import immutable_list

import graphopt
from graphopt.fx import encode
from graphopt.fx.answer import Answer
from graphopt.fx.copier import Copier
from graphopt.fx.decode import Decoder, by_name
from graphopt.fx.types import Types
from graphopt.fx.values import Values


def traced():
    def program(x, y):
        z = torch.cat([x * 1e-6, y.to(torch.float64)]).sum(0, keepdim=True)
        return z.sin().sin(), torch.full((2,), -0.0, dtype=torch.int8)

    return make_fx(program, tracing_mode="fake")(torch.ones(2), torch.ones(3))


def test_a_copied_graph_is_one_that_fx_could_have_made():
    old, graph, stand_ins = traced().graph, Graph(), {}
    copier = Copier(graph, stand_ins)
    *nodes, output = old.nodes
    for node in nodes:
        stand_ins[node] = (
            copier.input(node) if node.op == "placeholder" else copier.call(node, node.meta)
        )
        assert stand_ins[node].meta == node.meta
    assert copier.call(nodes[-1], {}) is None
    graph.node_copy(output, stand_ins.__getitem__)
    graph.lint()
    plain = Graph()
    plain.output(plain.graph_copy(old, {}))
    assert vars(graph).keys() == vars(plain).keys() and len(graph.nodes) == len(old.nodes)
    assert [(n.name, n.op, str(n.args), str(n.kwargs), str(n.users)) for n in graph.nodes] == [
        (n.name, n.op, str(n.args), str(n.kwargs), str(n.users)) for n in old.nodes
    ]
    first, second = graph.find_nodes(op="call_function", target=torch.ops.aten.sin.default)
    assert graph.call_function(torch.ops.aten.sin.default, (first,)).name not in {"sin", "sin_1"}
    second.replace_all_uses_with(first)
    graph.erase_node(second)
    assert len(graph.find_nodes(op="placeholder")) == 2


def test_every_unchanged_call_is_only_a_position():
    module = traced()
    encoded = encode(module)
    with graphopt.Module({"delta": True}) as library:
        library.read(encoded.text())
        answer = Answer(encoded, library.emit()["graph.json"])
    assert not answer.differs(answer.graphs["main"])
    decoder = Decoder(module, answer, by_name(module))
    graph = decoder.build(answer.graphs["main"])
    pairs = zip(graph.nodes, module.graph.nodes, strict=True)
    assert all(new.meta is old.meta for new, old in pairs if new.op == "call_function")


def test_equal_values_of_other_types_keep_their_own_text():
    items = [1, True, 1.0, 0.0, -0.0, 0, False, None, -2, 2**60, "%a", 'a"\n', [1.0, [True]], (1,)]
    values = Values(Types())
    items += map(immutable_list, ([1, 0], [True, 0], [1.0, 0], [1, 0]))
    assert repr(json.loads(f"[{values.items_text(items)}]")) == repr(values.encode(items))

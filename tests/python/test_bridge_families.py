"""graphopt stands in for Inductor's reinplacer and no-op removal, so it has all their rewrites."""

from unittest import mock

import pytest
import torch
from bridge_support import DEVICE, assert_like_eager, randn, running
from torch._inductor import config
from torch._inductor.fx_passes import reinplace
from torch.fx.experimental.proxy_tensor import make_fx

from graphopt.torch import passes
from graphopt.torch.session import Session

aten, prims = torch.ops.aten, torch.ops.prims


def first():
    return [torch.zeros(1, dtype=torch.int64, device=DEVICE)]


def written_back(op, *more):
    return lambda x, y: [aten.copy_.default(x, op(x, *(part(y) for part in more)))]


def foreach(op, *more):
    return lambda x, y: [aten.copy_.default(x, op([x], *(part(y) for part in more))[0])]


WRITES = {
    "index_put": written_back(aten.index_put, lambda _: first(), lambda y: y[:1]),
    "_unsafe_index_put": written_back(aten._unsafe_index_put, lambda _: first(), lambda y: y[:1]),
    "slice_scatter": written_back(lambda x, y: aten.slice_scatter(x, y, 0, 1, 2), lambda y: y[:1]),
    "select_scatter": written_back(lambda x, y: aten.select_scatter(x, y, 0, 1), lambda y: y[0]),
    "diagonal_scatter": written_back(aten.diagonal_scatter, lambda y: y[0]),
    "as_strided_scatter": written_back(
        lambda x, y: aten.as_strided_scatter(x, y, [4], [2], 1), lambda y: y[0]
    ),
    "nested_scatters": written_back(
        lambda x, y: aten.slice_scatter(x, aten.select_scatter(x[1:], y, 1, 2), 0, 1),
        lambda y: y[0, 1:],
    ),
    "_foreach_add": foreach(aten._foreach_add.List, lambda y: [y]),
    "_foreach_mul": foreach(aten._foreach_mul.Scalar, lambda _: 2),
    "_foreach_div": foreach(aten._foreach_div.List, lambda y: [y]),
    "_foreach_copy": foreach(aten._foreach_copy.default, lambda y: [y]),
    "_foreach_addcmul": foreach(aten._foreach_addcmul.Scalar, lambda y: [y], lambda y: [y]),
    "_foreach_addcdiv": foreach(aten._foreach_addcdiv.Scalar, lambda y: [y], lambda y: [y]),
}
NO_OPS = {
    "clone": aten.clone,
    "alias": aten.alias,
    "copy": lambda x: aten.copy(x + 1, x),
    "slice": lambda x: aten.slice(x, 0, 0, 9),
    "slice_scatter": lambda x: aten.slice_scatter(x + 1, x, 0, 0, 9),
    "slice_scatter_of_itself": lambda x: aten.slice_scatter(x, x[1:], 0, 1),
    "view": lambda x: aten.view(x, x.shape),
    "view_dtype": lambda x: aten.view.dtype(x, x.dtype),
    "convert_element_type": lambda x: prims.convert_element_type(x, x.dtype),
    "device_put": lambda x: prims.device_put(x, x.device),
    "repeat": lambda x: aten.repeat(x, [1, 1]),
    "constant_pad_nd": lambda x: aten.constant_pad_nd(x, [0, 0]),
    "pow": lambda x: aten.pow(x, 1),
    "cat": lambda x: aten.cat([x]),
    **{name: getattr(aten, name) for name in ("ceil", "floor", "round", "trunc")},
}


def traced(program, *inputs):
    return make_fx(program, tracing_mode="fake")(*inputs)


def ops_of(module):
    calls = (node for node in module.graph.nodes if node.op == "call_function")
    return [node.target.__name__.split(".")[0] for node in calls]


@pytest.mark.parametrize("name", WRITES)
def test_each_write_is_made_in_place(name):
    inputs = [randn(4, 4), randn(4, 4)]
    module = traced(WRITES[name], *inputs)
    expected = [tensor.clone() for tensor in inputs]
    WRITES[name](*expected)
    passes.reinplace(Session({}, strict=True), module.graph, pytest.fail)
    module.recompile()
    module(*inputs)
    torch.testing.assert_close(inputs, expected)
    assert name not in ops_of(module)
    assert not [op for op in ops_of(module) if op.endswith("_scatter")]


@pytest.mark.parametrize("name", NO_OPS)
def test_each_no_op_is_removed(name):
    x = torch.arange(16, device=DEVICE).view(4, 4)
    module = traced(lambda x: [NO_OPS[name](x).neg()], x)
    passes.remove_clones(Session({}, strict=True), module.graph)
    module.graph.eliminate_dead_code()
    assert ops_of(module) == ["neg"]


def test_inductors_tables_hold_no_rewrite_that_graphopt_lacks():
    tables = [*reinplace.inplaceable_ops, *reinplace.inplaceable_foreach_ops]
    ops = [op for op in tables if isinstance(op, torch._ops.OpOverload)]
    assert {str(op).removesuffix(".default") for op in ops} <= passes._REINPLACED


def test_pytorch_reinplaces_a_graph_with_a_kind_that_only_it_knows():
    added = {aten.cumsum.default: reinplace.InplaceableOp(aten.cumsum_.default, 0)}
    with mock.patch.dict(reinplace.inplaceable_ops, added), running() as run:
        assert_like_eager(run, lambda x: (x @ x).cumsum(0) + 1, randn(4, 4))
    assert "cumsum_" in run.ops()


def test_pytorch_reinplaces_the_launch_of_another_kernel_language():
    wrappers = pytest.importorskip("torch._higher_order_ops.cutedsl_kernel_wrap")
    graph = torch.fx.Graph()
    arguments = {"kwargs": {"out": graph.placeholder("out")}, "tensors_to_clone": ["out"]}
    graph.output(graph.call_function(wrappers.cutedsl_kernel_wrapper_functional, (), arguments))
    theirs = mock.Mock()
    passes.reinplace(Session({}, strict=True), graph, theirs)
    theirs.assert_called_once()


@pytest.mark.skipif(not hasattr(config, "reinplace_whenever_possible"), reason="a newer setting")
def test_the_settings_of_pytorchs_reinplacer_are_honoured():
    with config.patch(reinplace_whenever_possible=True), running() as run:
        assert_like_eager(run, lambda x: (x + 1).select_scatter(x[0], 0, 1) * 2, randn(4, 4))
    assert "copy_" in run.ops()


def test_an_unwritable_report_dir_stops_no_compile(tmp_path):
    (tmp_path / "file").touch()
    with running(report_dir=tmp_path / "file" / "reports") as run, pytest.warns(match="no more"):
        assert_like_eager(run, torch.sin, randn(4, grad=True))
    assert run.session.reports


def test_a_users_pass_is_told_whether_the_graph_is_for_inference():
    hooks = pytest.importorskip("torch._inductor.custom_graph_pass")
    if not hasattr(hooks, "CustomInferenceAwareGraphPass"):
        pytest.skip("a newer kind of pass")
    told = []

    class Listen(hooks.CustomInferenceAwareGraphPass):
        def __call__(self, graph, is_inference):
            told.append(is_inference)

        def uuid(self):
            return None

    with config.patch(post_grad_custom_pre_pass=Listen()), running() as run:
        assert_like_eager(run, torch.sin, randn(4, grad=True))
    assert told == [False, False]

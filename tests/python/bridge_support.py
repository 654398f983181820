"""Compiles a program with graphopt and compares it with eager PyTorch.

Generating code takes most of a compile's time. So by default a graph goes through Inductor's joint
and post-grad passes, where graphopt is, and then runs op by op; tests ask for code where it proves
something. GRAPHOPT_TEST_INDUCTOR=1 generates code for all, and GRAPHOPT_TEST_DEVICE=cuda does so
on a GPU.
"""

import contextlib
import copy
import os
from unittest import mock

import torch
from torch._functorch.aot_autograd import make_boxed_func
from torch._inductor import compile_fx as inductor
from torch._inductor import config
from torch._inductor.fx_passes import joint_graph
from torch._inductor.virtualized import V
from torch.utils._pytree import tree_leaves

import graphopt.torch
from graphopt.kernels import trace_without_gpu

DEVICE = os.environ.get("GRAPHOPT_TEST_DEVICE", "cpu")
ALWAYS_CODEGEN = DEVICE != "cpu" or os.environ.get("GRAPHOPT_TEST_INDUCTOR") == "1"
OLD_TORCH = torch.__version__ < "2.12"

torch.backends.cudnn.allow_tf32 = False


class Run:
    """`graphs` are those that reach Inductor's lowering, in the order they were compiled."""

    def __init__(self, codegen):
        self.codegen = codegen
        self.graphs = []
        self.session = None

    def compile(self, program, fullgraph=True, **options):
        backend = "inductor" if self.codegen else self._backend
        return torch.compile(program, backend=backend, fullgraph=fullgraph, **options)

    def ops(self, index=None):
        graphs = self.graphs if index is None else [self.graphs[index]]
        nodes = [node for graph in graphs for node in graph if node.op == "call_function"]
        return [getattr(node.target, "__name__", "").split(".")[0] for node in nodes]

    def _backend(self, graph, inputs):
        return inductor.compile_fx(graph, inputs, inner_compile=_op_by_op)


def _op_by_op(graph, inputs, is_inference=False, **_):
    with torch.no_grad():
        inductor.view_to_reshape(graph)
        mode = inductor.fake_tensor_prop(graph, inputs)
    with V.set_fake_mode(mode):
        inductor._recursive_post_grad_passes(graph, is_inference=is_inference)
    return make_boxed_func(graph.forward)


@contextlib.contextmanager
def running(codegen=False, triton=False, stock=False, eager_random=True, **options):
    """A fresh compiler with graphopt enabled and strict, or with `stock`, without it."""
    run = Run((codegen or ALWAYS_CODEGEN) and not (triton and DEVICE == "cpu"))
    passes = inductor._recursive_post_grad_passes

    def recording(graph, *args, **kwargs):
        passes(graph, *args, **kwargs)
        run.graphs.append(list(graph.graph.nodes))

    torch.compiler.reset()
    with contextlib.ExitStack() as stack:
        enter = stack.enter_context
        enter(config.patch(fallback_random=eager_random, fx_graph_cache=False))
        enter(torch._functorch.config.patch(enable_autograd_cache=False))
        enter(mock.patch.object(inductor, "_recursive_post_grad_passes", recording))
        if not run.codegen:
            # Patterns take seconds to set up, and some leave calls that only Inductor can run.
            enter(config.patch(pattern_matcher=False))
            enter(mock.patch.object(joint_graph, "lazy_init", lambda *_: None))
        if triton:
            enter(trace_without_gpu(interpret=True))
        if not stock:
            run.session = enter(graphopt.torch.enabled(**{"strict": True, **options}))
        yield run


def randn(*sizes, grad=False):
    return torch.randn(*sizes, device=DEVICE).requires_grad_(grad)


def _aliasing(tensors):
    storages = [tensor.untyped_storage().data_ptr() for tensor in tensors]
    return [storages.index(storage) for storage in storages]


def observe(program, inputs):
    """Runs a forward, and a backward if there is one, on copies of the inputs."""
    inputs = copy.deepcopy(inputs)
    torch.manual_seed(0)
    outputs = [leaf for leaf in tree_leaves(program(*inputs)) if leaf is not None]
    seen = {
        "outputs": [output.detach().clone() for output in outputs],
        "aliasing": _aliasing([*inputs, *outputs]),
        "inputs after the forward": [tensor.detach().clone() for tensor in inputs],
    }
    if roots := [output for output in outputs if output.requires_grad]:
        torch.manual_seed(1)
        torch.autograd.backward(roots, [torch.randn_like(root) for root in roots])
        seen["gradients"] = [tensor.grad for tensor in inputs if tensor.requires_grad]
    return {**seen, "inputs": [tensor.detach() for tensor in inputs]}


def assert_like_eager(run, program, *inputs, **options):
    actual, expected = observe(run.compile(program, **options), inputs), observe(program, inputs)
    assert actual.pop("aliasing") == expected.pop("aliasing")
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def train_step(model, step, *inputs):
    """The loss, gradients and buffers after `step(*inputs)` and its backward."""
    model.zero_grad()
    torch.manual_seed(0)
    loss = step(*inputs)
    loss.backward()
    gradients = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    assert gradients
    return {"loss": loss.detach(), "gradients": gradients, "buffers": dict(model.named_buffers())}


def assert_trains_like_eager(run, model, loss, batches, tolerance=1e-3, **options):
    """`loss(model, *batch)` gives a scalar. Errors are measured against the largest element."""
    model = model.to(DEVICE).train()
    twin = copy.deepcopy(model)
    compiled = run.compile(lambda *batch: loss(model, *batch), **options)
    for batch in batches:
        batch = [tensor.to(DEVICE) for tensor in batch]
        actual = train_step(model, compiled, *batch)
        expected = train_step(twin, lambda *inputs: loss(twin, *inputs), *batch)
        for part in expected:
            floats = [t for t in tree_leaves(expected[part]) if t.is_floating_point()]
            scale = max((float(tensor.abs().max()) for tensor in floats), default=0)
            torch.testing.assert_close(
                actual[part], expected[part], rtol=tolerance, atol=tolerance * scale / 10
            )
    assert run.session is None or run.session.reports

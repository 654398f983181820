"""Inductor's own no-op removal and reinplacing, as a peer. Its private names are those of 2.16."""

import functools
from unittest import mock

import torch
from torch import Tensor
from torch._guards import detect_fake_mode
from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table
from torch._inductor.fx_passes import post_grad
from torch._inductor.fx_passes.reinplace import reinplace_inplaceable_ops
from torch._inductor.fx_utils import FakeTensorUpdater
from torch._inductor.virtualized import V
from torch.fx.experimental.proxy_tensor import make_fx
from triton import JITFunction

from .execute import forward_of

# The passes look a kernel up only to log its name.
_KERNEL = mock.Mock(spec=JITFunction, fn=forward_of)


def trace(text: str, inputs: list[Tensor], mode: str = "fake") -> torch.fx.GraphModule:
    forward = functools.partial(forward_of(text, stand_ins=False), None)
    with torch._dispatch.python.enable_python_dispatcher():
        return make_fx(lambda *args: forward(*args), tracing_mode=mode)(*inputs)


def dump(module: torch.fx.GraphModule) -> str:
    return str(module.print_readable(print_output=False, include_stride=True, include_device=True))


def rewrite(text: str, inputs: list[Tensor]) -> tuple[str, str]:
    """Dumps of a functional graph before and after those passes."""
    module = trace(text, inputs)
    before = dump(module)
    graph = module.graph
    fake_mode = detect_fake_mode([node.meta["val"] for node in graph.find_nodes(op="placeholder")])
    with (
        V.set_fake_mode(fake_mode),
        mock.patch.object(kernel_side_table, "get_kernel", lambda _: _KERNEL),
    ):
        graph.eliminate_dead_code()
        updater = FakeTensorUpdater(module)
        post_grad.remove_noop_ops(graph)
        updater.incremental_update()
        reinplace_inplaceable_ops(updater, graph, rewire_auto_functionalized_outputs=True)
        post_grad.fix_auto_functionalized_dtype_views(graph)
        post_grad.decompose_user_kernel_wrapper_functional(graph)
        post_grad.decompose_auto_functionalized(graph)
    return before, dump(module)

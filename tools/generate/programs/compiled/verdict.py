"""Compiles one program, and says how it differs from eager PyTorch."""

import contextlib
import warnings

import torch
from torch import Tensor
from torch._functorch import config as functorch_config
from torch._inductor import config as inductor_config

import graphopt.torch

from .source import Script, observe

RIGHT = "right"
BY_FALLBACK = "right: a pass of PyTorch's took over"


def _close(want: list[Tensor], got: list[Tensor]) -> bool:
    def same(a: Tensor, b: Tensor) -> bool:
        return torch.allclose(a, b, 1e-9, 1e-6) if a.is_floating_point() else torch.equal(a, b)

    alike = [(t.dtype, t.shape) for t in want] == [(t.dtype, t.shape) for t in got]
    return alike and all(map(same, want, got))


def _sharing(tensors: list[Tensor]) -> list[int]:
    storages = [tensor.untyped_storage().data_ptr() for tensor in tensors]
    return [storages.index(storage) for storage in storages]


def verdict(script: Script, compiler: str, device: str) -> str:
    """RIGHT, or what is wrong. `compiler` is "graphopt", "stock" or a backend of Dynamo's."""
    want = observe(script, script.function(device, compiled=False), device)
    torch.compiler.reset()
    with (
        warnings.catch_warnings(record=True, action="always") as said,
        inductor_config.patch(fx_graph_cache=False, compile_threads=1),
        functorch_config.patch(enable_autograd_cache=False),
        graphopt.torch.enabled() if compiler == "graphopt" else contextlib.nullcontext(),
    ):
        compiled = torch.compile(
            script.function(device, compiled=True),
            backend="inductor" if compiler in ("graphopt", "stock") else compiler,
            fullgraph=True,
            dynamic=script.dynamic,
        )
        try:
            got = observe(script, compiled, device)
            wrong = [part for part in want if not _close(want[part], got[part])]
        except Exception as error:
            return f"raises: {type(error).__name__}: {' '.join(str(error).split())[:400]}"
    if wrong:
        return wrong[0]
    if _sharing(want["values"]) != _sharing(got["values"]):
        return "aliasing"
    return BY_FALLBACK if any(w.category is graphopt.torch.FallbackWarning for w in said) else RIGHT

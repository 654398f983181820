"""Keeps the gradient of an embedding small under a limit.

Inductor sums it into a float32 copy of the whole table. Once the logits are chunked, that copy is
the peak of a language model. Eager's CUDA kernel also sums in float32, but only the rows in use.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch._inductor import lowering

_BACKWARD = torch.ops.aten.embedding_dense_backward.default


def with_lean_embedding(decompositions: Mapping[Any, Callable[..., Any]]) -> dict[Any, Any]:
    def decompose(gradient: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if gradient.is_cuda and gradient.itemsize == 2:
            return NotImplemented
        return decompositions[_BACKWARD](gradient, *args, **kwargs)

    if _BACKWARD not in lowering.lowerings:
        lowering.make_fallback(_BACKWARD, warn=False, override_decomp=True)
    return (
        {**decompositions, _BACKWARD: decompose}
        if _BACKWARD in decompositions
        else {**decompositions}
    )

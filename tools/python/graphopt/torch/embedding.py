"""Keeps the gradient of an embedding small under a limit.

Inductor sums it into a float32 copy of the whole table. Once the logits are chunked, that copy is
the peak of a language model. Here each index is summed into the row of its first occurrence, and
the table is looked up from those rows. Inductor fuses the lookup with the sum of a tied head's
gradient, so no second table exists.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from graphopt.fx.types import hint

_BACKWARD = torch.ops.aten.embedding_dense_backward.default


def with_lean_embedding(decompositions: Mapping[Any, Callable[..., Any]]) -> dict[Any, Any]:
    theirs = decompositions.get(_BACKWARD, _BACKWARD)

    def decompose(gradient: Any, indices: Any, rows: Any, padding: Any, by_frequency: bool) -> Any:
        count = indices.numel()
        # This needs no guard, since either form is right at any size.
        if not 0 < 2 * (hint(count) or 0) <= (hint(rows) or 0):
            return theirs(gradient, indices, rows, padding, by_frequency)
        indices = indices.long()
        positions = torch.arange(count, device=indices.device)
        unused = indices.new_full((rows,), count)  # the last row of `sums`, which stays zero
        first = unused.scatter_reduce(0, indices.flatten(), positions, "amin")
        sums = theirs(gradient, first[indices], count + 1, -1, by_frequency)
        if sums is NotImplemented:
            return sums
        is_padding = torch.arange(rows, device=indices.device) == padding
        return sums[torch.where(is_padding, unused, first)]

    return {**decompositions, **({_BACKWARD: decompose} if _BACKWARD in decompositions else {})}

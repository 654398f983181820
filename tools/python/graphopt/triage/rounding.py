"""Tells rounding from a bug, by measuring how far rounding can move this very computation.

Eager runs again with each inexact op's result disturbed in its last bits. That shows cancellation,
and also where a comparison, a maximum or a floor may fall either way.
"""

import re
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from graphopt.triage.inputs import is_plain

# A difference may be this many times the largest that the disturbed runs show.
MARGIN = 4

_EXACT = re.compile(
    r"clone|neg|abs|where|m(ax|in)imum|fm(ax|in)|clamp.*|clip|relu|hardtanh.*|threshold.*"
    r"|masked_fill|sign|sgn|copysign|floor|ceil|round|trunc|nan_to_num|_?conj.*"
)
_SUMS = re.compile(
    r"mm$|mv$|dot|conv|sum|mean|norm|softmax|attention|^var|^std|prod|avg_pool|loss|linear"
    r"|upsample|grid_sampler|fft|linalg|dist|rnn|embedding_(bag|dense)|index_add|scatter_add"
)


def is_inexact(value: Any) -> bool:
    return is_plain(value) and (value.is_floating_point() or value.is_complex())


def relative_tolerance(dtype: torch.dtype) -> float:
    """What any op may lose, whatever the disturbed runs show."""
    eps = torch.finfo(dtype).eps
    return 2 * eps if eps > 1e-4 else float(eps**0.6)


class Disturbed(TorchDispatchMode):
    """Seed 0 disturbs nothing. Under any mode eager takes other formulas for some ops, as a
    compiler does, so the spread is measured from that run."""

    supports_higher_order_operators = True

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._is_still = not seed
        self._generator = torch.Generator().manual_seed(seed)

    def _noise(self, like: Tensor) -> Tensor:
        noise = torch.rand(like.shape, generator=self._generator, dtype=torch.float32, device="cpu")
        return (2 * noise - 1).to(like.device)

    def _disturb(self, value: Any) -> Any:
        if not is_inexact(value) or value.itemsize == 1:
            return value
        eps = torch.finfo(value.dtype).eps
        # In half precision eager rounds after each op, and fused kernels do not: that is all.
        noise = self._noise(value) * (eps if eps > 1e-4 else 4 * eps)
        if not value.is_complex():  # small whole numbers come out exact
            noise = noise * ((value != value.round()) | (value.abs() * eps > 1 / 16))
        moved = torch.where(value.isfinite(), value + value * noise, value)
        return value.clone().copy_(moved)

    def _within(self, function: Any) -> Any:
        def disturbed(*args: Any) -> Any:
            with self:
                return function(*args)

        return disturbed

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._is_still:
            return op(*args, **(kwargs or {}))
        if isinstance(op, torch._ops.HigherOrderOperator):
            if op.name() in ("cond", "while_loop", "invoke_subgraph"):
                args = [self._within(a) if callable(a) else a for a in args]
                return op(*args, **(kwargs or {}))
            return pytree.tree_map(self._disturb, op(*args, **(kwargs or {})))
        name, pure = op._opname, not op._schema.is_mutable and not op.is_view
        sums = pure and op.namespace == "aten" and bool(_SUMS.search(name))
        if sums and "batch_norm" not in name:  # which writes its statistics
            args = pytree.tree_map(self._disturb, args)
        result = op(*args, **(kwargs or {}))
        if "empty" in name and is_plain(result) and pure:
            return result.copy_(self._noise(result) * 100)
        pointwise = torch.Tag.pointwise in op.tags and not _EXACT.fullmatch(name.rstrip("_"))
        if pointwise and name.endswith("_") and is_inexact(result):
            return result.copy_(self._disturb(result))
        narrows = name == "_to_copy" and result.itemsize < args[0].itemsize
        if sums or narrows or (pure and pointwise):
            return pytree.tree_map(self._disturb, result)
        return result


def _wide(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", torch.complex128 if tensor.is_complex() else torch.float64)


def excess(want: Tensor, got: Tensor) -> Tensor:
    """By element, how much `got` is off beyond the relative tolerance. 0 or 1 for integers."""
    if not is_inexact(want):
        return (want != got).to("cpu", torch.float64)
    a, b = _wide(want), _wide(got)
    same = (a == b) | (a.isnan() & b.isnan())
    off = ((a - b).abs() - relative_tolerance(want.dtype) * a.abs()).clamp(min=0)
    return off.nan_to_num(torch.inf, torch.inf).masked_fill(same, 0)


def absolute_tolerance(want: Tensor) -> float:
    sizes = _wide(want).abs().nan_to_num(0, 0)
    if not is_inexact(want) or not sizes.any():
        return 0
    return relative_tolerance(want.dtype) * float(sizes[sizes > 0].median())


def is_close(want: Tensor, got: Tensor) -> bool:
    return not want.numel() or float(excess(want, got).max()) <= absolute_tolerance(want)


def beyond_rounding(want: Tensor, got: Tensor, disturbed: list[Tensor]) -> float | None:
    """The absolute tolerance that `got` exceeds, or None if rounding explains it.

    `disturbed` has the values under `Disturbed`, by seed.
    """
    off = excess(want, got)
    if len(disturbed) < 2:  # so assume the worst of half precision
        coarse = 0.05 * float(_wide(want).abs().nan_to_num(0, 0).max()) * is_inexact(want)
        return coarse if off.max() > coarse else None
    if any(other.shape != want.shape for other in disturbed):
        return None
    noises = [excess(disturbed[0], other) for other in disturbed[1:]]
    if not is_inexact(want):
        return 0 if off.sum() > MARGIN * max(float(noise.sum()) for noise in noises) else None
    noise = torch.stack(noises).amax(0)
    unstable = noise.isinf()  # where rounding decides between a number and NaN or infinity
    allowed = MARGIN * float(noise.masked_fill(unstable, 0).max()) + absolute_tolerance(want)
    return allowed if off.masked_fill(unstable, 0).max() > allowed else None

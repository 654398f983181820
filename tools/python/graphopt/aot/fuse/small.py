"""Launches our own kernels for the few ATen calls that Inductor puts between its own."""

from typing import Any

import torch
import triton

from ..variants import Json
from . import small_kernels as kernels
from .record import Recorder, Rewrite

aten = torch.ops.aten


def draw_seeds(recorder: Recorder, seeds: torch.Tensor) -> None:
    def grid(BLOCK: int) -> tuple[int]:
        return (triton.cdiv(seeds.numel(), BLOCK),)

    values = {"seeds": seeds, "seed": recorder.seed, "draw": next(recorder.tables.draws)}
    values["count"] = seeds.numel()
    recorder.launch_own(
        kernels.draw_seeds, grid, values, [triton.Config({"BLOCK": 128})], ["seeds"]
    )


def _randint(recorder: Recorder, op: Any, named: Json, out: torch.Tensor) -> bool:
    """Inductor draws the seeds of all its random kernels by one such call."""
    if is_seeds := bool(named["high"] - named["low"] == 2**64 - 1):
        draw_seeds(recorder, out)
    return is_seeds


def _sum_rows(recorder: Recorder, x: torch.Tensor, out: torch.Tensor, config: Json) -> bool:
    def grid(COLUMNS: int, **_: int) -> tuple[Any]:
        return ((out.shape[0] + COLUMNS - 1) // COLUMNS,)

    if x.dtype != torch.float32 or not x.is_contiguous() or not out.is_floating_point():
        return False
    values = {"out": recorder.allocated(out), "x": x, "columns": out.shape[0]}
    values["rows"] = x.shape[0] if x.dim() == 2 else 1
    recorder.launch_own(kernels.sum_rows, grid, values, [triton.Config(config)], ["out"])
    return True


def _sum(recorder: Recorder, op: Any, named: Json, out: torch.Tensor) -> bool:
    """A kernel that reduces both ways, as a norm's backward does, leaves partial sums in rows."""
    fits = named["self"].dim() == 2 and named["dim"] == [0] and out.dim() == 1
    return fits and _sum_rows(recorder, named["self"], out, {"ROWS": 256, "COLUMNS": 16})


def _convert(recorder: Recorder, op: Any, named: Json, out: torch.Tensor) -> bool:
    """Those sums are then rounded to the weight's dtype."""
    return out.dim() == 1 and _sum_rows(recorder, named["self"], out, {"ROWS": 1, "COLUMNS": 512})


REWRITES: dict[Any, Rewrite] = {
    aten.randint.low_out: _randint,
    aten.sum.dim_IntList: _sum,
    aten._to_copy.default: _convert,
}

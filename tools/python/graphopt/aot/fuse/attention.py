"""Launches our own kernels in place of PyTorch's attention ops."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import triton

from ..variants import Json
from . import attention_kernels as kernels
from .record import Recorder, Rewrite
from .small import draw_seeds

aten = torch.ops.aten

# (queries in a block, keys in a block, warps, stages). The last of each fits the least memory.
_FORWARD = [(128, 128, 8, 3), (128, 64, 8, 3), (128, 64, 4, 3), (64, 64, 4, 3), (32, 32, 4, 1)]
_QUERIES = [(128, 64, 8, 3), (128, 64, 4, 3), (128, 32, 4, 4), (64, 64, 4, 3), (32, 16, 4, 1)]
_KEYS = [(64, 128, 8, 3), (32, 128, 4, 4), (32, 64, 4, 3), (64, 64, 4, 3), (16, 32, 4, 1)]


def _problem(op: Any, named: Json) -> Json:
    """The arguments that the three kernels share."""
    q, k, v = named["query"], named["key"], named["value"]
    bias = named.get("attn_bias", named.get("attn_mask"))
    width, value_width = int(q.shape[3]), int(v.shape[3])
    # Only FlashAttention aligns a causal mask with the last key rather than the first.
    from_end = "flash" in op.name() and "cpu" not in op.name()
    return {
        "q": q,
        "k": k,
        "v": v,
        "bias": None if bias is None else bias.expand(*q.shape[:3], k.shape[2]),
        "heads": q.shape[1],
        "n_queries": q.shape[2],
        "n_keys": k.shape[2],
        "diagonal": k.shape[2] - q.shape[2] if from_end else 0,
        "GROUP": int(q.shape[1] // k.shape[1]),
        "WIDTH": width,
        "VALUE_WIDTH": value_width,
        "SCALE": 1 / math.sqrt(width) if named["scale"] is None else float(named["scale"]),
        "CAUSAL": bool(named["is_causal"]),
        "DROPOUT": float(named["dropout_p"]),
    }


def _run(
    recorder: Recorder, function: Any, values: Json, blocks: list[Any], writes: Sequence[str]
) -> None:
    by_keys = function is kernels.attention_keys_backward
    batch, heads, length, _ = values["k" if by_keys else "q"].shape

    def grid(QUERIES: int, KEYS: int) -> tuple[Any, ...]:
        block = KEYS if by_keys else QUERIES
        return (batch * heads * ((length + block - 1) // block),)

    # Large blocks of float32 would spill, and are slow to compile.
    fitting = blocks if values["q"].itemsize == 2 else blocks[-2:]
    configs = [triton.Config({"QUERIES": m, "KEYS": n}, *rest) for m, n, *rest in fitting]
    for name in function.arg_names:
        if name.endswith("_strides"):
            tensor = values[name.removesuffix("_strides")]
            values = values | {name: None if tensor is None else tensor.stride()}
    taken = {name: values[name] for name in function.arg_names if name in values}
    written = [name for name in writes if taken[name] is not None]
    recorder.launch_own(function, grid, taken, configs, written)


def _forward(recorder: Recorder, op: Any, named: Json, results: Any) -> bool:
    values = _problem(op, named)
    for result in results:
        if isinstance(result, torch.Tensor):
            recorder.allocated(result)
    out, lse = results[:2]
    by_name = dict(zip((result.name for result in op._schema.returns), results, strict=True))
    # The op's own result carries the seed to the backward.
    seed = by_name.get("philox_seed", by_name.get("rng_state")) if values["DROPOUT"] else None
    if seed is not None:
        draw_seeds(recorder, seed)
    has_lse = lse is not None and named.get("compute_log_sumexp", True)
    values |= {"out": out, "lse": lse if has_lse else None, "seed": seed}
    _run(recorder, kernels.attention_forward, values, _FORWARD, ["out", "lse"])
    return True


def _backward(recorder: Recorder, op: Any, named: Json, results: Any) -> bool:
    values = _problem(op, named)
    wanted = [*results, None][:4]
    made = [recorder.allocated(x) if isinstance(x, torch.Tensor) else None for x in wanted]
    values |= dict(zip(("dq", "dk", "dv", "dbias"), made, strict=True))
    values |= {
        "out": named["out"],
        "dout": named.get("grad_out", named.get("grad_out_")),
        "lse": named["logsumexp"],
        "delta": values["q"].new_empty(values["q"].shape[:3], dtype=torch.float32),
        "seed": named["philox_seed"] if values["DROPOUT"] else None,
    }
    if values["dbias"] is not None and values["CAUSAL"]:
        values["dbias"].zero_()  # the kernel skips the blocks above the diagonal
    _run(recorder, kernels.attention_queries_backward, values, _QUERIES, ["dq", "dbias", "delta"])
    _run(recorder, kernels.attention_keys_backward, values, _KEYS, ["dk", "dv"])
    return True


REWRITES: dict[Any, Rewrite] = {}
for _kind in (
    "cudnn_attention",
    "efficient_attention",
    "flash_attention",
    "flash_attention_for_cpu",
):
    REWRITES[getattr(aten, f"_scaled_dot_product_{_kind}").default] = _forward
    REWRITES[getattr(aten, f"_scaled_dot_product_{_kind}_backward").default] = _backward

"""Holds what graphopt says of a call against what PyTorch did. Each function yields differences.

graphopt may be more careful than a call needs: only a claim that could make a rewrite wrong counts.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from calls import Call, duplicate
from claims import Claims
from experiments import Run, agree, layouts_of, run, storage_id, with_operand
from torch.utils.flop_counter import flop_registry

# Their guessed indices or strides write an element twice, and then any of the values may stay.
WRITES_TWICE = ("hacked_twin", "copy_strided", "inductor_force_stride_order")


def effects(done: Run, claims: Claims) -> Iterator[str]:
    if done.drew and not claims.call["random"]:
        yield "draws random numbers"
    for i, facts in enumerate(claims.operands):
        if done.written[i] and not facts["written"]:
            yield "writes an operand"
        if done.reshaped[i] and not facts["reshaped"]:
            yield "resizes or restrides an operand"


def aliases(done: Run, claims: Claims) -> Iterator[str]:
    operands = list(zip(done.operands, claims.operands, strict=True))
    results = [pair for pair in claims.results if pair[0].numel()]
    pairs = [("an operand", *pair) for pair in itertools.product(results, operands)]
    pairs += [("another result", *pair) for pair in itertools.combinations(results, 2)]
    for what, (a, of_a), (b, of_b) in pairs:
        shared = storage_id(a) == storage_id(b)
        if shared and of_a["group"] != of_b["group"]:
            yield f"returns the storage of {what}"
        if not shared and of_a["storage"] == of_b["storage"] and not of_a["uncertain"]:
            yield f"does not return the storage of {what}"


def placements(claims: Claims) -> Iterator[str]:
    for tensor, facts in claims.results:
        if facts["uncertain"] or not tensor.numel():
            continue
        if (tensor.is_conj() or tensor.is_neg()) and not facts["flipped"]:
            yield "returns a conjugate or negative bit"
        if facts.get("offset", tensor.storage_offset()) != tensor.storage_offset():
            yield "returns another offset"
        if "sizes" in facts and (
            tuple(facts["sizes"]) != tensor.shape
            or any(
                size > 1 and said != stride
                for size, said, stride in zip(
                    tensor.shape, facts["strides"], tensor.stride(), strict=True
                )
            )
        ):
            yield "returns another view"


def flops(done: Run, claims: Claims) -> Iterator[str]:
    formula = flop_registry.get(done.call.op.overloadpacket)
    # PyTorch's formula for this one cannot take the op's own arguments.
    if formula and claims.results and "_slow_conv2d" not in str(done.call.op):
        counted = formula(*done.call.args, **done.call.kwargs, out_val=done.result)
        if counted != claims.call["flops"]:
            yield "has other FLOPs"


def layout(
    base: Run, claims: Claims, change: str, position: int, other: Run | None
) -> Iterator[str]:
    """`other` is the run with that change to the layout of that operand, or None if it raised."""
    call, operand = claims.call, claims.operands[position]
    if other is None:  # a pass must not bring this layout about
        need = {"offset": "needs_address", "gaps": "needs_strides", "order": "needs_order"}
        worked_out = call["view"] and change != "offset"
        if change in need and not (operand[need[change]] or operand["uncertain"] or worked_out):
            yield f"raises after a change to an operand's {change}"
    elif not agree(base.values, other.values):
        column = {"offset": "reads_storage", "bits": "reads_bits"}.get(change, "reads_strides")
        # Draws are dealt out in the order of memory.
        allowed = call[column] or (call["random"] and operand["needs_strides"])
        allowed |= change == "order" and any(name in str(base.call.op) for name in WRITES_TWICE)
        if not allowed and not (call["reads_storage"] and change == "bits"):
            yield f"has values that depend on an operand's {change}"
    elif change in ("gaps", "order") and layouts_of(base.result) != layouts_of(other.result):
        need_name = "needs_strides" if change == "gaps" else "needs_order"
        if not (operand[need_name] or operand["uncertain"] or call["view"]):
            yield f"has strides that depend on an operand's {change}"


def unread_operand(base: Run, claims: Claims) -> Iterator[str]:
    if not base.operands or claims.call["reads_first"] or claims.call["view"]:
        return
    changed = duplicate(base.call.operands()[0])
    changed.untyped_storage().fill_(1)
    other = run(with_operand(base.call, 0, changed))
    count = len(base.values) - len(base.operands)
    if other and not agree(base.values[:count], other.values[:count]):
        yield "reads its first operand"


def twin(base: Run, claims: Claims) -> Iterator[str]:
    """Where the result is like the first operand, the in-place form must leave it there."""
    if "twin" not in claims.call or claims.call["random"] or len(claims.results) != 1:
        return
    (result, facts), first = claims.results[0], base.operands[0]
    if facts["uncertain"] or (result.shape, result.dtype) != (first.shape, first.dtype):
        return
    if not first.numel() or not torch.ops.aten.is_non_overlapping_and_dense(first):
        return
    op: Any = functools.reduce(getattr, claims.call["twin"].split("."), torch.ops)
    other = run(Call(op, base.call.args, base.call.kwargs))
    if other is None or not agree(base.values[:1], other.values[-len(other.operands) :][:1]):
        yield "differs from its in-place twin"

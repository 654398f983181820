"""The loop of a `chunked` node. FX output holds a copy of this file, so it needs only PyTorch."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

# A chunk's results from its operands, its number of rows and how many of those a slice keeps.
# Tensors have their rows in dimension 0. A pair of matrices stands for their product.
ChunkStep = Callable[[list[Any], int, int], Sequence[Any]]


def _row_dims(sizes: list[Any]) -> list[int]:
    return [dim for dim, size in enumerate(sizes) if size is not None]


def _row_count(sizes: list[Any]) -> int:
    return int(math.prod(size for size in sizes if size is not None))


def _rows_first(x: torch.Tensor, sizes: list[Any]) -> torch.Tensor:
    dims = _row_dims(sizes)
    return x.movedim(dims, list(range(len(dims)))).flatten(0, len(dims) - 1)


def _rows_back(x: torch.Tensor, sizes: list[Any], extents: list[Any]) -> torch.Tensor:
    dims = _row_dims(sizes)
    return x.reshape(*extents, *x.shape[1:]).movedim(list(range(len(dims))), dims)


def _spans(count: int, most: int) -> list[slice]:
    """Of nearly equal lengths, which are multiples of 16 where they can be."""
    length = max(1, math.ceil(count / max(1, math.ceil(count / most))))
    length = min(most, length + -length % 16)
    return [slice(first, min(count, first + length)) for first in range(0, max(1, count), length)]


def _chunks(
    rows: list[int], window: slice | None, most: int, device: torch.device
) -> Iterator[tuple[Any, slice]]:
    """Each chunk's place among all rows, and among those that the window keeps."""
    if window is None:
        yield from ((span, span) for span in _spans(math.prod(rows), most))
        return
    start, stop, _ = window.indices(rows[-1])
    order = torch.arange(math.prod(rows), device=device).view(math.prod(rows[:-1]), rows[-1])
    inside = order[:, start:stop].flatten()
    outside = torch.cat([order[:, :start], order[:, max(start, stop) :]], 1).flatten()
    yield from ((inside[span], span) for span in _spans(len(inside), most))
    yield from ((outside[span], slice(0, 0)) for span in _spans(len(outside), most) if span.stop)


def _accumulate(total: Any, part: Any, join: str, weight: float) -> torch.Tensor:
    """Sums in float32: a sum in 16 bits would be rounded again with each chunk."""
    if is_product := isinstance(part, tuple):
        a, b = part
        if a.itemsize == 2 and a.is_cuda:
            beta = int(total is not None)
            total = total if beta else a.new_empty(len(a), b.size(1), dtype=torch.float32)
            return torch.addmm(total, a, b, torch.float32, beta=beta, out=total)
        if a.itemsize > 2 and total is not None:
            return torch.addmm(total, a, b, out=total)
        part = a @ b
    if total is None:
        is_narrow = part.is_floating_point() and part.itemsize == 2
        total = part.to(torch.float32 if is_narrow else part.dtype, copy=not is_product)
        return torch.mul(total, weight) if join == "mean" else total
    if join in ("max", "min"):
        return (torch.maximum if join == "max" else torch.minimum)(total, part)
    return torch.add(total, part, alpha=weight if join == "mean" else 1, out=total)


@torch.no_grad()
def run_chunks(
    step: ChunkStep,
    operands: list[Any],
    splits: list[Any],
    joins: list[Any],
    rows: list[int],
    chunk_rows: int,
) -> list[torch.Tensor]:
    count, operands = math.prod(rows), list(operands)
    bounds = [operands[splits.index(name)] for name in ("start", "stop") if name in splits]
    split_rows = {i: _row_count(split) for i, split in enumerate(splits) if isinstance(split, list)}
    for i, split in enumerate(splits):
        if i in split_rows:
            x = operands[i][(None,) * (len(split) - operands[i].dim())]
            operands[i] = _rows_first(x.expand([-1 if n is None else n for n in split]), split)
        elif split == "repeated":
            operands[i] = operands[i][:1]
    device = operands[min(split_rows)].device if bounds else torch.device("cpu")
    needs_all = any(isinstance(join, str) or _row_count(join) == count for join in joins)
    results: list[Any] = [None] * len(joins)
    dtypes: dict[int, torch.dtype] = {}
    for taken, kept in _chunks(rows, slice(*bounds) if bounds else None, chunk_rows, device):
        n_kept = kept.stop - kept.start
        if dtypes and not (n_kept or needs_all):
            break
        length = n_kept if taken is kept else len(taken)
        chunk = list(operands)
        for i, own in split_rows.items():
            chunk[i] = operands[i][taken if own == count else kept].contiguous()
        for i, (part, join) in enumerate(zip(step(chunk, length, n_kept), joins, strict=True)):
            dtypes[i] = (part[0] if isinstance(part, tuple) else part).dtype
            if isinstance(join, str):
                results[i] = _accumulate(results[i], part, join, length / max(1, count))
                continue
            if results[i] is None:
                results[i] = part.new_empty(_row_count(join), *part.shape[1:])
            results[i][taken if _row_count(join) == count else kept] = part
        part = None  # or it would be alive during the next chunk
    for i, join in enumerate(joins):
        if isinstance(join, list):
            results[i] = _rows_back(results[i], join, [join[dim] for dim in _row_dims(join)])
        results[i] = results[i].to(dtypes[i]).contiguous()
    return results


def run_body(
    body: Callable[..., Any],
    splits: list[Any],
    joins: list[Any],
    chunk: list[Any],
    length: Any,
    kept: Any,
) -> list[Any]:
    """Calls the body on a chunk, whose rows go into the last of each tensor's row dimensions."""
    sizes = {"one": 1, "rows": length, "kept": kept, "start": 0, "stop": kept}
    arguments = [
        _rows_back(x, split, [1] * (len(_row_dims(split)) - 1) + [x.size(0)])
        if isinstance(split, list)
        else sizes.get(split, x)
        for x, split in zip(chunk, splits, strict=True)
    ]
    parts = zip(body(*arguments), joins, strict=True)
    return [_rows_first(x, join) if isinstance(join, list) else x for x, join in parts]

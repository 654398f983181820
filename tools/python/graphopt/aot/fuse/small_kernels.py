"""Kernels for the few ATen calls that Inductor puts between its own."""

# mypy: ignore-errors

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["draw", "count"])
def draw_seeds(seeds, seed, draw, count, BLOCK: tl.constexpr):
    """The seeds that Inductor's call number `draw` would get after `torch.manual_seed(seed)`."""
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    zero = tl.zeros_like(index)
    high, low, _, _ = tl.philox(tl.load(seed), zero + draw, zero, index, zero)
    bits = ((high.to(tl.uint64) ^ 0x80000000) << 32) | low.to(tl.uint64)
    tl.store(seeds + index, bits.to(seeds.dtype.element_ty, bitcast=True), index < count)


@triton.jit
def sum_rows(out, x, rows, columns, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """Of a contiguous float32 matrix. The store converts to the dtype of `out`."""
    column = tl.program_id(0).to(tl.int64) * COLUMNS + tl.arange(0, COLUMNS)
    sums = tl.zeros([ROWS, COLUMNS], tl.float32)
    for first in range(0, rows, ROWS):
        row = first + tl.arange(0, ROWS)[:, None]
        sums += tl.load(
            x + row.to(tl.int64) * columns + column, (row < rows) & (column < columns), 0.0
        )
    tl.store(out + column, tl.sum(sums, 0), column < columns)

"""The Triton kernel that programs launch on a GPU. Like `blend_`, it reads again after writing."""

import triton
import triton.language as tl
from torch import Tensor


@triton.jit(do_not_specialize=["n", "m"])
def _blend(out, src, n, m):  # type: ignore[no-untyped-def]
    i = tl.arange(0, 256)
    for _ in tl.static_range(2):
        total = tl.sum(tl.load(src + i, i < m, other=0).to(tl.int64)) % 8
        tl.store(out + i, tl.load(out + i, i < n) * 3 + total, i < n)
        tl.debug_barrier()


def launch(out: Tensor, src: Tensor) -> None:
    _blend[(1,)](out, src, out.numel(), src.numel())

"""Attention a block at a time, as in FlashAttention-2, with a bias, a causal mask, dropout and
grouped queries. No result is summed by atomics, so each run gives the same bits.

Tensors are [batch, head, position, feature], at any strides. A query sees the keys up to its own
position plus `diagonal`. Each loop runs twice: over blocks that need no mask, then the rest.
"""

# mypy: ignore-errors

import triton
import triton.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)


@triton.constexpr_function
def _padded(width):
    return max(16, 1 << (width - 1).bit_length())


@triton.jit
def _head(x, strides, batch, head):
    return x + batch.to(tl.int64) * strides[0] + head.to(tl.int64) * strides[1]


@triton.jit
def _rows(x, strides, first, COUNT: tl.constexpr, WIDTH: tl.constexpr):
    within = tl.arange(0, COUNT)[:, None] * strides[2]
    within += tl.arange(0, _padded(WIDTH))[None, :] * strides[3]
    return x + tl.cast(first, tl.int64) * strides[2] + within


@triton.jit
def _inside(first, end, COUNT: tl.constexpr, WIDTH: tl.constexpr, EDGE: tl.constexpr):
    inside = tl.arange(0, _padded(WIDTH))[None, :] < WIDTH
    if EDGE:
        inside = inside & (first + tl.arange(0, COUNT)[:, None] < end)
    return inside


@triton.jit
def _load(x, strides, first, end, COUNT: tl.constexpr, WIDTH: tl.constexpr, EDGE: tl.constexpr):
    pointers = _rows(x, strides, first, COUNT, WIDTH)
    if EDGE or _padded(WIDTH) != WIDTH:
        block = tl.load(pointers, _inside(first, end, COUNT, WIDTH, EDGE), 0.0)
    else:
        block = tl.load(pointers)
    return block


@triton.jit
def _store(x, strides, first, end, block, WIDTH: tl.constexpr):
    pointers = _rows(x, strides, first, block.shape[0], WIDTH)
    tl.store(pointers, block, _inside(first, end, block.shape[0], WIDTH, True))


@triton.jit
def _dot(a, b, total=None):
    return tl.dot(a.to(b.dtype), b, total, input_precision="tf32x3")


@triton.jit
def _scores(
    products, bias, bias_strides, queries, keys, n_queries, n_keys, diagonal,
    SCALE: tl.constexpr, CAUSAL: tl.constexpr, EDGE: tl.constexpr,
):  # fmt: skip
    """In units of `_unit`. `queries` and `keys` are positions, one a row and the other a column."""
    if bias is not None or SCALE <= 0:
        products *= SCALE
    if bias is not None:
        pointers = bias + queries.to(tl.int64) * bias_strides[2] + keys * bias_strides[3]
        products += tl.load(pointers, (queries < n_queries) & (keys < n_keys), 0.0).to(tl.float32)
    if EDGE:
        seen = keys < n_keys
        if CAUSAL:
            seen = seen & (keys <= queries + diagonal)
        products = tl.where(seen, products, float("-inf"))
    return products


@triton.constexpr_function
def _unit(unbiased, scale):
    """Where it can, the scale is left for `_exp`, in which it costs nothing."""
    return scale if unbiased and scale > 0 else 1.0


@triton.jit
def _exp(scores, less, UNIT: tl.constexpr):
    """exp(UNIT * scores - less). A mask of the lowest float must not overflow on the way."""
    power = (scores - less) * LOG2_E if UNIT == 1.0 else scores * (UNIT * LOG2_E) - less * LOG2_E
    return tl.exp2(power)


@triton.jit
def _dropped(x, seed, head, queries, keys, n_keys, DROPOUT: tl.constexpr):
    """Philox gives each head two keys for a hash of the position, which is far cheaper."""
    if DROPOUT > 0:
        first, second, _, _ = tl.randint4x(tl.load(seed), head)
        bits = (queries * n_keys + keys).to(tl.uint32) + first
        bits = (bits ^ (bits >> 16)) * 0x7FEB352D + second
        bits = (bits ^ (bits >> 15)) * 0x46CA68B5
        bits = (bits ^ (bits >> 16)) * 0x2C1B3C6D
        kept = (bits >> 8).to(tl.int32) >= DROPOUT * 2**24 // 1
        x = tl.where(kept, x * (1 / (1 - DROPOUT) if DROPOUT < 1 else 0.0), 0.0)
    return x


@triton.jit
def _query_block(
    heads, n_queries, n_keys, diagonal,
    CAUSAL: tl.constexpr, QUERIES: tl.constexpr, KEYS: tl.constexpr,
):  # fmt: skip
    """This program's batch, head and first query; and where its keys begin to need a mask, and
    end. Later queries see more keys, so they start first."""
    blocks = tl.cdiv(n_queries, QUERIES)
    first = (blocks - 1 - tl.program_id(0) % blocks) * QUERIES
    plain, end = n_keys, n_keys
    if CAUSAL:
        plain = tl.minimum(n_keys, tl.maximum(first + diagonal + 1, 0))
        end = tl.minimum(n_keys, first + diagonal + QUERIES)
    both = tl.program_id(0) // blocks
    return both // heads, both % heads, first, plain // KEYS * KEYS, end


@triton.jit
def attention_forward(
    q, q_strides, k, k_strides, v, v_strides, bias, bias_strides, out, out_strides,
    lse, lse_strides, seed, heads, n_queries, n_keys, diagonal,
    GROUP: tl.constexpr, WIDTH: tl.constexpr, VALUE_WIDTH: tl.constexpr, SCALE: tl.constexpr,
    CAUSAL: tl.constexpr, DROPOUT: tl.constexpr, QUERIES: tl.constexpr, KEYS: tl.constexpr,
):  # fmt: skip
    UNIT: tl.constexpr = _unit(bias is None, SCALE)
    batch, head, first, plain, end = _query_block(
        heads, n_queries, n_keys, diagonal, CAUSAL, QUERIES, KEYS
    )
    k, v = _head(k, k_strides, batch, head // GROUP), _head(v, v_strides, batch, head // GROUP)
    if bias is not None:
        bias = _head(bias, bias_strides, batch, head)
    queries = first + tl.arange(0, QUERIES)
    mine = _load(
        _head(q, q_strides, batch, head), q_strides, first, n_queries, QUERIES, WIDTH, True
    )
    most = tl.zeros([QUERIES], tl.float32)  # the highest score, once `total` is above 0
    total = tl.zeros([QUERIES], tl.float32)
    result = tl.zeros([QUERIES, _padded(VALUE_WIDTH)], tl.float32)
    for edge in tl.static_range(2):
        for start in range(plain if edge else 0, end if edge else plain, KEYS):
            keys = start + tl.arange(0, KEYS)[None, :]
            scores = _scores(
                _dot(mine, _load(k, k_strides, start, n_keys, KEYS, WIDTH, edge).T),
                bias, bias_strides, queries[:, None], keys, n_queries, n_keys, diagonal,
                SCALE, CAUSAL, edge,
            )  # fmt: skip
            top = tl.max(scores, 1) * UNIT
            before, most = most, tl.where(total > 0, tl.maximum(most, top), top)
            most = tl.where(most == float("-inf"), 0.0, most)
            weights = _exp(scores, most[:, None], UNIT)
            decay = tl.where(total > 0, _exp(before, most, 1.0), 0.0)
            total = total * decay + tl.sum(weights, 1)
            weights = _dropped(
                weights, seed, batch * heads + head, queries[:, None], keys, n_keys, DROPOUT
            )
            values = _load(v, v_strides, start, n_keys, KEYS, VALUE_WIDTH, edge)
            result = _dot(weights, values, result * decay[:, None])
    most, total = tl.where(total == 0, 0.0, most), tl.where(total == 0, 1.0, total)
    result *= (1 / total)[:, None]
    _store(_head(out, out_strides, batch, head), out_strides, first, n_queries, result, VALUE_WIDTH)
    if lse is not None:
        pointers = _head(lse, lse_strides, batch, head) + queries * lse_strides[2]
        tl.store(pointers, most + tl.log(total), queries < n_queries)


@triton.jit
def attention_queries_backward(
    q, q_strides, k, k_strides, v, v_strides, bias, bias_strides, out, out_strides,
    dout, dout_strides, dq, dq_strides, dbias, dbias_strides, lse, lse_strides,
    delta, delta_strides, seed, heads, n_queries, n_keys, diagonal,
    GROUP: tl.constexpr, WIDTH: tl.constexpr, VALUE_WIDTH: tl.constexpr, SCALE: tl.constexpr,
    CAUSAL: tl.constexpr, DROPOUT: tl.constexpr, QUERIES: tl.constexpr, KEYS: tl.constexpr,
):  # fmt: skip
    """Also leaves each row's sum of `out * dout` in `delta`, for the keys' kernel."""
    UNIT: tl.constexpr = _unit(bias is None, SCALE)
    batch, head, first, plain, end = _query_block(
        heads, n_queries, n_keys, diagonal, CAUSAL, QUERIES, KEYS
    )
    k, v = _head(k, k_strides, batch, head // GROUP), _head(v, v_strides, batch, head // GROUP)
    if bias is not None:
        bias = _head(bias, bias_strides, batch, head)
    queries = first + tl.arange(0, QUERIES)
    real = queries < n_queries
    out, dout = _head(out, out_strides, batch, head), _head(dout, dout_strides, batch, head)
    mine = _load(
        _head(q, q_strides, batch, head), q_strides, first, n_queries, QUERIES, WIDTH, True
    )
    tangent = _load(dout, dout_strides, first, n_queries, QUERIES, VALUE_WIDTH, True)
    result = _load(out, out_strides, first, n_queries, QUERIES, VALUE_WIDTH, True)
    sums = tl.sum(result.to(tl.float32) * tangent.to(tl.float32), 1)
    tl.store(_head(delta, delta_strides, batch, head) + queries, sums, real)
    logs = tl.load(_head(lse, lse_strides, batch, head) + queries * lse_strides[2], real, 0.0)
    gradient = tl.zeros([QUERIES, _padded(WIDTH)], tl.float32)
    for edge in tl.static_range(2):
        for start in range(plain if edge else 0, end if edge else plain, KEYS):
            keys = start + tl.arange(0, KEYS)[None, :]
            theirs = _load(k, k_strides, start, n_keys, KEYS, WIDTH, edge)
            values = _load(v, v_strides, start, n_keys, KEYS, VALUE_WIDTH, edge)
            scores = _scores(
                _dot(mine, theirs.T), bias, bias_strides, queries[:, None], keys,
                n_queries, n_keys, diagonal, SCALE, CAUSAL, edge,
            )  # fmt: skip
            dweights = _dropped(
                _dot(tangent, values.T), seed, batch * heads + head, queries[:, None], keys,
                n_keys, DROPOUT,
            )  # fmt: skip
            dscores = _exp(scores, logs[:, None], UNIT) * (dweights - sums[:, None])
            if dbias is not None:
                row = _head(dbias, dbias_strides, batch, head)
                row += queries[:, None].to(tl.int64) * dbias_strides[2]
                tl.store(row + keys * dbias_strides[3], dscores, real[:, None] & (keys < n_keys))
            gradient = _dot(dscores, theirs, gradient)
    _store(
        _head(dq, dq_strides, batch, head), dq_strides, first, n_queries, gradient * SCALE, WIDTH
    )


@triton.jit
def attention_keys_backward(
    q, q_strides, k, k_strides, v, v_strides, bias, bias_strides, dout, dout_strides,
    dk, dk_strides, dv, dv_strides, lse, lse_strides, delta, delta_strides,
    seed, heads, n_queries, n_keys, diagonal,
    GROUP: tl.constexpr, WIDTH: tl.constexpr, VALUE_WIDTH: tl.constexpr, SCALE: tl.constexpr,
    CAUSAL: tl.constexpr, DROPOUT: tl.constexpr, QUERIES: tl.constexpr, KEYS: tl.constexpr,
):  # fmt: skip
    """Works on transposed scores. Queries past the end are zeros, and so add nothing; keys past the
    end reach only rows that are not stored."""
    UNIT: tl.constexpr = _unit(bias is None, SCALE)
    blocks = tl.cdiv(n_keys, KEYS)
    first, both = tl.program_id(0) % blocks * KEYS, tl.program_id(0) // blocks
    batch, shared = both // (heads // GROUP), both % (heads // GROUP)
    keys = first + tl.arange(0, KEYS)[:, None]
    mine = _load(_head(k, k_strides, batch, shared), k_strides, first, n_keys, KEYS, WIDTH, True)
    v = _head(v, v_strides, batch, shared)
    values = _load(v, v_strides, first, n_keys, KEYS, VALUE_WIDTH, True)
    key_gradient = tl.zeros([KEYS, _padded(WIDTH)], tl.float32)
    value_gradient = tl.zeros([KEYS, _padded(VALUE_WIDTH)], tl.float32)
    begin, plain = 0, 0
    if CAUSAL:
        begin = tl.maximum(first - diagonal, 0) // QUERIES * QUERIES
        plain = tl.cdiv(tl.maximum(first + KEYS - 1 - diagonal, 0), QUERIES) * QUERIES
        plain = tl.minimum(plain, n_queries)
    for member in range(GROUP):
        head = shared * GROUP + member
        its_q, its_dout = _head(q, q_strides, batch, head), _head(dout, dout_strides, batch, head)
        its_lse = _head(lse, lse_strides, batch, head)
        its_delta = _head(delta, delta_strides, batch, head)
        for edge in tl.static_range(2 if CAUSAL else 1):
            for start in range(begin if edge else plain, plain if edge else n_queries, QUERIES):
                queries = start + tl.arange(0, QUERIES)
                real = queries < n_queries
                theirs = _load(its_q, q_strides, start, n_queries, QUERIES, WIDTH, True)
                tangent = _load(
                    its_dout, dout_strides, start, n_queries, QUERIES, VALUE_WIDTH, True
                )
                logs = tl.load(its_lse + queries * lse_strides[2], real, 0.0)
                sums = tl.load(its_delta + queries, real, 0.0)
                scores = _scores(
                    _dot(mine, theirs.T),
                    None if bias is None else _head(bias, bias_strides, batch, head),
                    bias_strides, queries[None, :], keys, n_queries, n_keys, diagonal,
                    SCALE, CAUSAL, edge,
                )  # fmt: skip
                weights = _exp(scores, logs[None, :], UNIT)
                number = batch * heads + head
                kept = _dropped(weights, seed, number, queries[None, :], keys, n_keys, DROPOUT)
                value_gradient = _dot(kept, tangent, value_gradient)
                dweights = _dot(values, tangent.T)
                if DROPOUT > 0:
                    dscores = kept * dweights - weights * sums[None, :]
                else:
                    dscores = weights * (dweights - sums[None, :])
                key_gradient = _dot(dscores, theirs, key_gradient)
    dk, dv = _head(dk, dk_strides, batch, shared), _head(dv, dv_strides, batch, shared)
    _store(dk, dk_strides, first, n_keys, key_gradient * SCALE, WIDTH)
    _store(dv, dv_strides, first, n_keys, value_gradient, VALUE_WIDTH)

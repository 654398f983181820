"""Small kernels that reach memory in many ways, for checking the write analysis.

Every parameter without an annotation or a value in `@sample` is a tensor of 64 floats. Each kernel
runs on a grid of 2, which takes it down every path that its scalars allow.
"""

import dataclasses

import torch
import triton
import triton.language as tl

N = tl.constexpr(32)
SAMPLES = []


@dataclasses.dataclass
class Sample:
    kernel: object
    given: dict  # values, or functions of the arguments so far
    descriptors: tuple

    @property
    def function(self):
        return self.kernel.fn if hasattr(self.kernel, "configs") else self.kernel

    def arguments(self):
        arguments = {}
        for param in self.function.params:
            if param.name in self.given:
                value = self.given[param.name]
                arguments[param.name] = value(arguments) if callable(value) else value
            elif not param.is_constexpr:
                arguments[param.name] = torch.rand(64) + 1
        return arguments


def sample(descriptors=(), **given):
    def register(kernel):
        SAMPLES.append(Sample(kernel, given, descriptors))
        return kernel

    return register


def indices(_):
    return torch.randperm(64, dtype=torch.int32)


def zeros(_):
    return torch.zeros(64, dtype=torch.int32)


def matrix(_):
    return torch.rand(8, 8) + 1


@triton.jit
def lanes():
    return tl.program_id(0) * N + tl.arange(0, N)


@triton.jit
def fetch(source):
    at = lanes()
    return tl.load(source + at), at


@triton.jit
def fetch_doubled(source):
    values, at = fetch(source)
    return at, values * 2


@triton.jit
def put(target, values):
    tl.store(target + lanes(), values)


@triton.jit
def both_offset(first, second):
    return first + lanes(), second + lanes()


@triton.jit
def choose(first, second, third):
    if tl.program_id(0) == 0:
        return first, third
    return second, third


@triton.jit(noinline=True)
def move_one(source, target):
    tl.store(target, tl.load(source) + 1)


@triton.jit
def larger(a, b):
    return tl.maximum(a, b)


# Straight lines


@sample()
@triton.jit
def copy(x, out):
    tl.store(out + lanes(), tl.load(x + lanes()))


@sample()
@triton.jit
def in_place(x, y):
    tl.store(x + lanes(), tl.load(x + lanes()) + tl.load(y + lanes()))


@sample(n=50)
@triton.jit
def two_outputs(x, n, low, high, unused):
    values = tl.load(x + lanes(), lanes() < n)
    tl.store(low + lanes(), values - 5, lanes() < n)
    tl.store(high + lanes(), values + 5, lanes() < n)


@sample(index=indices)
@triton.jit
def scatter(x, index, out):
    tl.store(out + tl.load(index + lanes()), tl.load(x + lanes()))


@sample()
@triton.jit
def reduce_and_scan(x, best, sums):
    values = tl.load(x + lanes())
    tl.store(best + tl.argmax(values, 0), tl.reduce(values, 0, larger))
    tl.store(sums + lanes(), tl.cumsum(values, 0))


@sample()
@triton.jit
def matmul(a, b, out):
    at = tl.arange(0, 16)[:, None] % 4 * 16 + tl.arange(0, 16)[None, :]
    tl.store(out + at, tl.dot(tl.load(a + at), tl.trans(tl.load(b + at))))


# Calls


@sample()
@triton.jit
def helper_returns_indices(x, out):
    values, at = fetch(x)
    tl.store(out + at, values)


@sample()
@triton.jit
def nested_helpers(x, y, out):
    at, values = fetch_doubled(x)
    other, _ = fetch(y)
    tl.store(out + at, values + other)


@sample()
@triton.jit
def helper_stores(x, out):
    put(out, tl.load(x + lanes()))


@sample()
@triton.jit
def helper_returns_pointers(x, out):
    source, target = both_offset(x, out)
    tl.store(target, tl.load(source))


@sample()
@triton.jit
def helper_used_twice(x, y, out):
    first, target = both_offset(x, out)
    _, second = both_offset(out, y)
    tl.store(target, tl.load(first) + tl.load(second))


@sample()
@triton.jit
def helper_returns_early(x, a, b):
    target, source = choose(a, b, x)
    put(target, tl.load(source + lanes()))


@sample()
@triton.jit
def helper_not_inlined(x, out):
    move_one(x, out)


# Loops


@sample(n=4)
@triton.jit
def loop_advances(x, out, n):
    for _ in range(n):
        tl.store(out, tl.load(x))
        x += 1
        out += 1


@sample(n=3)
@triton.jit
def loop_rotates(x, a, b, c, n):
    for _ in range(n):
        tl.store(a, tl.load(x))
        a, b, c = b, c, a


@sample(n=2)
@triton.jit
def loop_result(x, a, b, n):
    target = a
    for _ in range(tl.program_id(0) * n):
        target = b
        x += 1
    tl.store(target, tl.load(x))


@sample(n=2)
@triton.jit
def nested_loops(x, out, n):
    for _ in range(n):
        for _ in range(n):
            values, at = fetch(x)
            tl.store(out + at, values)


@sample(n=3)
@triton.jit
def while_swaps(x, a, b, n):
    i = 0
    while i < n:
        tl.store(a + i, tl.load(x))
        a, b = b, a
        x += 1
        i += 1


@sample(ends=indices)
@triton.jit
def loaded_bound(x, ends, out):
    for i in range(tl.max(tl.load(ends + lanes()), 0)):
        tl.store(out + i, tl.load(x + i))


# Branches


@sample()
@triton.jit
def branch_stores(x, a, b):
    if tl.program_id(0) == 0:
        put(a, tl.load(x + lanes()))
    else:
        put(b, tl.load(x + lanes()))


@sample()
@triton.jit
def branch_yields(x, y, a, b):
    if tl.program_id(0) == 0:
        source, target = x, a
    else:
        source, target = y, b
    tl.store(target, tl.load(source))


@sample()
@triton.jit
def early_return(x, a, b):
    if tl.program_id(0) == 0:
        tl.store(a, tl.load(x))
        return
    tl.store(b, tl.load(x))


@sample()
@triton.jit
def select_pointer(x, a, b):
    values, at = fetch(x)
    tl.store(tl.where(at % 2 == 0, a + at, b + at), values)


@sample(mode=0, scale=1.0)
@triton.jit
def scalar_flags(x, out, extra, scaled, mode, scale):
    put(out, tl.load(x + lanes()))
    if mode > 0:
        put(extra, tl.load(x + lanes()))
    if scale != 1.0:
        put(scaled, tl.load(x + lanes()) * scale)


@sample(keep=True)
@triton.jit
def scalar_flag_set(x, out, kept, keep):
    if keep:
        put(kept, tl.load(x + lanes()))
    put(out, tl.load(x + lanes()))


@sample(extra=None)
@triton.jit
def optional_pointer(x, extra, out):
    if extra is not None:
        put(extra, tl.load(x + lanes()))
    put(out, tl.load(x + lanes()))


@sample()
@triton.autotune([triton.Config({"SPLIT": False}), triton.Config({"SPLIT": True})], key=[])
@triton.jit
def second_config_writes(x, out, partial, SPLIT: tl.constexpr):
    if SPLIT:
        put(partial, tl.load(x + lanes()))
    put(out, tl.load(x + lanes()))


# Atomics


@sample()
@triton.jit
def atomic_add(x, total):
    tl.atomic_add(total, tl.sum(tl.load(x + lanes()), 0))


@sample()
@triton.jit
def atomic_float_max(x, best):
    tl.atomic_max(best + lanes(), tl.load(x + lanes()) + 5)


@sample(lock=zeros)
@triton.jit
def spin_lock(x, lock, out):
    while tl.atomic_cas(lock, tl.program_id(0), -1) != tl.program_id(0):
        pass
    tl.store(out, tl.load(out) + tl.load(x))
    tl.debug_barrier()
    tl.atomic_xchg(lock, tl.program_id(0) + 1)


@sample(counter=zeros)
@triton.jit
def atomic_ticket(x, counter, out):
    tl.store(out + tl.atomic_add(counter, 1), tl.load(x))


# Block pointers, which Triton has dropped since 3.6

if hasattr(tl, "advance"):

    @sample()
    @triton.jit
    def block_pointer(x, out):
        source = tl.make_block_ptr(x, (8, 8), (8, 1), (0, 0), (8, 8), (1, 0))
        target = tl.make_block_ptr(out, (8, 8), (8, 1), (0, 0), (8, 8), (1, 0))
        tl.store(target, tl.load(source), boundary_check=(0, 1))

    @sample(n=4)
    @triton.jit
    def block_pointer_loop(x, out, n):
        source = tl.make_block_ptr(x, (64,), (1,), (0,), (16,), (0,))
        target = tl.make_block_ptr(out, (64,), (1,), (0,), (16,), (0,))
        for _ in range(n):
            tl.store(target, tl.load(source))
            source = tl.advance(source, (16,))
            target = tl.advance(target, (16,))


# Descriptors


@triton.jit
def describe(first, second):
    return (
        tl.make_tensor_descriptor(first, [8, 8], [8, 1], [8, 8]),
        tl.make_tensor_descriptor(second, [8, 8], [8, 1], [8, 8]),
    )


@sample()
@triton.jit
def device_descriptor(x, out):
    source, target = describe(x, out)
    target.store([0, 0], source.load([0, 0]))


@sample(descriptors=("x", "out"), x=matrix, out=matrix, n=0)
@triton.jit
def host_descriptor(x, n, out, plain):
    block = x.load([n, 0])
    out.store([n, 0], block)
    tl.store(plain, tl.sum(block))


# Pointers as integers


@sample()
@triton.jit
def through_integer(x, out):
    values, at = fetch(x)
    address = out.to(tl.int64) + at.to(tl.int64) * 4
    tl.store(address.to(tl.pointer_type(tl.float32)), values)


@sample()
@triton.jit
def aligned_integer(x, out):
    address = (out.to(tl.int64) + 15) & -16
    tl.store(address.to(tl.pointer_type(tl.float32)), tl.load(x))


@sample()
@triton.jit
def retyped_pointer(x, out):
    tl.store(out.to(tl.pointer_type(tl.int32)) + lanes(), tl.load(x + lanes()).to(tl.int32))


@sample()
@triton.jit
def pointer_difference(x, base, out):
    distance = (out.to(tl.int64) - base.to(tl.int64)) // 4
    tl.store(base + distance, tl.load(x))


@sample(table=lambda arguments: torch.tensor([arguments["out"].data_ptr()]))
@triton.jit
def pointer_table(x, out, table):
    tl.store(tl.load(table).to(tl.pointer_type(tl.float32)), tl.load(x))


@sample(slot=lambda _: torch.zeros(1, dtype=torch.int64))
@triton.jit
def pointer_through_memory(x, out, slot):
    tl.store(slot, out.to(tl.int64))
    tl.store(tl.load(slot).to(tl.pointer_type(tl.float32)), tl.load(x))


@sample(table=lambda arguments: torch.tensor([arguments["out"].data_ptr()]))
@triton.jit
def base_cancelled(x, out, table):
    tl.store(x + (tl.load(table) - x.to(tl.int64)) // 4, 0.0)

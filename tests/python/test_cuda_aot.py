"""Kernels are built ahead as Triton would build them. With a GPU, their stubs also run on it."""

import json
import os
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
sys.path += [str(HERE / "cuda"), str(HERE.parents[1] / "tools" / "bench" / "cuda")]
triton = pytest.importorskip("triton")

import simulate  # noqa: E402
import stubs  # noqa: E402
import torch  # noqa: E402
import triton.language as tl  # noqa: E402

from graphopt.aot import CompileError, compile_kernels  # noqa: E402
from graphopt.aot.variants import divisor  # noqa: E402

pytestmark = pytest.mark.skipif(not stubs.toolkit(), reason="the CUDA toolkit is not installed")
GPU = torch.cuda.is_available()
CAPABILITY = torch.cuda.get_device_capability() if GPU else (9, 0)
ARCH = "sm_{}{}".format(*CAPABILITY)


@triton.jit
def describe(out, arrived, n, wide: tl.int64, elements):
    tl.atomic_add(arrived, 1)
    last = 0
    for start in range(0, n, 16):  # does not compile unless n has 32 bits, as `last` has
        last = start
    tl.store(out, last)
    tl.store(out + 1, elements + wide)
    if tl.target_info.cuda_capability_geq(9, 0):
        tl.store(out + 2, 909090)
    else:
        tl.store(out + 2, 808080)


TILES = [(128, 6), (64, 2), (32, 2)]  # too large for shared memory; refused below; fine


@triton.autotune([triton.Config({"TILE": t}, num_stages=s) for t, s in TILES], key=[])
@triton.jit
def square(a, c, n, TILE: tl.constexpr):
    tl.static_assert(TILE != 64, "no tiles of 64")
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, n, TILE):
        k = start + tl.arange(0, TILE)
        total += tl.dot(tl.load(a + rows * n + k[None, :]), tl.load(a + k[:, None] * n + columns))
    tl.store(c + rows * n + columns, total.to(tl.float16))


def program(x, a):
    out, arrived, c = x.new_empty(3), x.new_zeros(1), torch.empty_like(a)
    n = x.size(0)
    describe[(4,)](out, arrived, n, n, x.numel(), launch_cooperative_grid=True)
    square[lambda meta: (128 // meta["TILE"], 128 // meta["TILE"])](a, c, 128)
    return out, arrived, c


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("aot")
    inputs = {"x": torch.ones(40, 32, dtype=torch.int32), "a": torch.eye(128, dtype=torch.half) * 2}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder))
        graph = stubs.capture(program, stubs.placed(inputs, "cuda" if GPU else "cpu"), True, folder)
        with pytest.warns(UserWarning, match="config 1 of square is skipped.*no tiles of 64"):
            module = stubs.write_stubs(os.environ["GRAPHOPT"], graph, ARCH, folder)
    return folder, inputs, module


def only(module, name):
    """A copy of the module whose other kernels are never launched."""
    module = json.loads(json.dumps(module))
    (index,) = (i for i, kernel in enumerate(module["kernels"]) if kernel["name"] == name)
    for graph in module["graphs"]:
        graph["nodes"] = [node for node in graph["nodes"] if node.get("kernel", index) == index]
    return module, module["kernels"][index]


def test_sizes_have_tritons_types_and_divisors(built):
    _, kernel = only(built[2], "describe")
    assert "ttir" in kernel["configs"][0]
    assert kernel["compiled"][0]["args"][2:] == [
        {"name": "n", "type": "i32"},
        {"name": "wide", "type": "i64"},
        {"name": "elements", "type": "i32", "multiple_of": 16},
    ]


def test_what_divides_a_size():
    sizes = "16*s0 + 32", "-4*s0*(2*s0 - 4)", "(32*s0)//3", "?"
    assert list(map(divisor, sizes)) == [16, 8, 1, 1]


def test_a_kernel_sees_the_architecture_that_it_is_built_for(built, tmp_path):
    module, kernel = only(built[2], "describe")
    compile_kernels(module, ["sm_80", "sm_90"], jobs=1, cache=tmp_path)
    code = {form["arch"]: form["configs"][0]["ptx"] for form in kernel["compiled"]}
    assert "808080" in code["sm_80"] and "909090" in code["sm_90"]


def test_a_kernel_with_no_config_that_compiles_is_an_error(built, tmp_path):
    module, kernel = only(built[2], "square")
    kernel["configs"] = kernel["configs"][1:2]
    with pytest.raises(CompileError, match=r"(?s)does not compile.*no tiles of 64"):
        compile_kernels(module, [ARCH], jobs=1, cache=tmp_path)


MAIN = r"""
#include "graph.h"
#include <stdio.h>
#include <string.h>
extern char stand_in_log[];
int main(void) {
    graph_context ctx;
    void *p;
    const int64_t grid[3] = {1, 1, 1};
    cudaMalloc(&p, 1 << 20);
    if (graph_load(&ctx))
        return puts(ctx.error), 1;
    printf("chose %d\n", ctx.config_square);
    for (int config = 0; config < 2; config++)
        if (graph_launch_square(&ctx, config, grid, p, p, 128, NULL))
            puts(ctx.error);
    return graph_launch_describe(&ctx, 0, grid, p, p, 1, 1, 16, NULL) || puts(stand_in_log) < 0;
}
"""


@pytest.mark.skipif(GPU, reason="the stand-in is an H100")
def test_the_stubs_skip_configs_and_launch_cooperatively(built):
    folder = built[0]
    (folder / "main.c").write_text(MAIN)
    said = stubs.call(stubs.build(folder, "main", [folder / "main.c", simulate.stand_in()], []))
    assert "chose 2" in said and said.count("did not compile, or does not fit") == 2
    assert "cooperative launch describe" in said


@pytest.mark.skipif(not GPU, reason="needs a GPU")
def test_the_stubs_run_on_a_gpu(built):
    folder, inputs, module = built
    lib = f"{stubs.toolkit()}/lib64"
    flags = [f"-L{lib}", f"-Wl,-rpath,{lib}", "-lcudart"]
    driver = stubs.build(folder, "driver", [stubs.HERE / "driver.c"], flags)
    case = stubs.Case(program, stubs.placed(inputs, "cuda"), module, folder / "run")
    stubs.call(driver, *case.arguments(2))
    case.check(0)
    with pytest.raises(RuntimeError, match="does not fit the device"):
        stubs.call(driver, *case.arguments(0))

"""The kernel table, and the write analysis against kernels that really run."""

import importlib
import os
import runpy

import pytest
import torch

from graphopt import kernels

HELPERS = """
import triton
import triton.language as tl

SCALE = tl.constexpr(3.0)

@triton.constexpr_function
def twice(n):
    return 2 * n

@triton.jit
def step(x, shift=SCALE):
    return x * SCALE + shift + twice(1)
"""

KERNEL = """
import triton
import triton.language as tl
from triton.language import sigmoid as logistic

import bundled_helpers as helpers

SCALE = tl.constexpr(-float("inf"))

@triton.jit
def step(x):
    return tl.maximum(helpers.step(x), SCALE)

def make(bias):
    @triton.autotune([triton.Config({"BLOCK": 4}, num_warps=2), triton.Config({"BLOCK": 8})], [])
    @triton.jit
    def kernel(x, out, n, ACT: tl.constexpr, TYPE: tl.constexpr, BLOCK: tl.constexpr, gain=2.0):
        at = tl.arange(0, BLOCK)
        tl.store(out + at, ACT(logistic(step(tl.load(x + at))) * gain + bias).to(TYPE), at < n)
    return kernel

@triton.jit
def negate(x):
    return -x
"""


def test_an_entry_runs_without_the_modules_that_it_came_from(tmp_path, monkeypatch):
    import triton.language as tl

    (tmp_path / "bundled_helpers.py").write_text(HELPERS)
    (tmp_path / "bundled_kernel.py").write_text(KERNEL)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("bundled_kernel")
    x, out = -2 * torch.rand(8), torch.zeros(8)
    constants = {"n": 8, "ACT": module.negate, "TYPE": tl.float32}
    entry = kernels.describe_kernel(module.make(tl.constexpr(5)), {"x": x, "out": out}, constants)

    assert "bundled" not in entry["source"]
    assert [p["type"] for p in entry["params"]] == [
        *("*fp32", "*fp32", "i32"),
        *("constexpr", "constexpr", "constexpr", "fp32"),
    ]
    assert [(c["kwargs"]["BLOCK"], c["num_warps"]) for c in entry["configs"]] == [(4, 2), (8, 4)]
    for config in entry["configs"]:
        assert f"tensor<{config['kwargs']['BLOCK']}xf32>" in config["ttir"]
        assert str(tmp_path) not in config["ttir"]

    loaded = kernels.load_kernel(entry)
    values = {k: kernels.decode_constant(v, loaded) for k, v in entry["constants"].items()}
    with kernels.interpreted():
        loaded[(1,)](x, out, BLOCK=8, **values)
    torch.testing.assert_close(out, -((x * 3 + 5).sigmoid() * 2 + 5))


@pytest.fixture(scope="module")
def rows(root):
    bench = runpy.run_path(str(root / "tools" / "bench" / "kernel_writes.py"))
    return bench["compare"](os.environ["GRAPHOPT"])


def test_write_sets_hold_every_write_that_is_seen(rows):
    assert len(rows) >= 25
    assert all(row.seen for row in rows)
    assert {row.name: row.seen - row.graphopt for row in rows if row.seen - row.graphopt} == {}


def test_write_sets_are_exact_where_addresses_can_be_followed(rows):
    inexact = {row.name for row in rows if row.graphopt != row.seen}
    assert inexact == {
        "base_cancelled",
        "pointer_difference",
        "pointer_table",
        "pointer_through_memory",
    }

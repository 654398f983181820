"""The op table against what PyTorch's ops do, and the passes on what only JSON can state."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.fx.passes.fake_tensor_prop import FakeTensorProp

import graphopt.fx
from graphopt import Module

aten = torch.ops.aten
FACTS = Path(os.environ["GRAPHOPT"]).parent / "tools" / "ops" / "op-facts"
# One of each kind that a schema does not show.
SURPRISES = [
    *("aten.data.default", "aten.set.source_Tensor", "aten.storage_offset.default"),
    *("aten.resize.default", "aten._reshape_alias.default", "aten._neg_view.default"),
    *("aten.is_neg.default", "inductor.resize_storage_bytes_.default", "vdot"),
]


def observe(root, *arguments):
    command = [sys.executable, root / "tools/ops/observe.py", FACTS, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def ops_observed(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return int(re.search(r"(\d+) ops, .* 0 differences", done.stdout)[1])


def test_a_sample_of_ops_does_what_the_table_says(root):
    assert ops_observed(observe(root, "--sample=5", *SURPRISES)) > 20


@pytest.mark.skipif(not os.getenv("GRAPHOPT_SLOW"), reason="takes minutes")
def test_every_op_does_what_the_table_says(root):
    assert ops_observed(observe(root)) > 1500


def scatters_its_own_negation(x):
    y = aten.sin.default(x)
    return (
        aten.slice_scatter.default(
            y, aten._neg_view.default(aten.slice.Tensor(y, 0, 0, 1)), 0, 0, 1
        ),
    )


def conjugates_itself(x):
    aten.copy_.default(x, aten._conj.default(aten.neg.default(x)))
    return (aten.select_scatter.default(x, aten._conj.default(aten.select.int(x, 0, 0)), 0, 0),)


def adds_its_conjugate(x):
    aten.copy_.default(x, aten.add.Tensor(x, aten._conj.default(x)))
    return ()


def resolves_the_bit(x):
    return (aten.sin.default(aten.view_as_real.default(aten.clone.default(aten._conj.default(x)))),)


def multiplies_by_an_unsigned_constant(x):
    return (aten.mul.Tensor(aten.view.dtype(aten.clone.default(x), torch.int64), 2**64 - 3),)


@pytest.mark.parametrize(
    "program",
    [
        scatters_its_own_negation,
        conjugates_itself,
        adds_its_conjugate,
        resolves_the_bit,
        multiplies_by_an_unsigned_constant,
    ],
)
def test_the_passes_keep_what_a_program_computes(program):
    def given():
        return torch.complex(torch.arange(6.0), torch.ones(6)).view(2, 3)

    traced = torch.fx.symbolic_trace(program)
    FakeTensorProp(traced).propagate(given())
    with Module() as module:
        module.read(graphopt.fx.encode(traced).text())
        module.run("remove-clones,reinplace")
        (stored,) = module.emit().values()
    with Module() as module:
        module.read(stored)
        (text,) = module.emit("fx").values()
    scope = {"torch": torch}
    exec(text, scope)
    ours, theirs = given(), given()
    torch.testing.assert_close(list(scope["GraphModule"]()(ours)), list(program(theirs)))
    torch.testing.assert_close(ours, theirs)

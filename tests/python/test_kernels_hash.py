"""Each promise of `graphopt hash`. Graphs are traced, and keys computed, in separate processes."""

import json
import re
import subprocess
import sys

import pytest

PROGRAM = """
import torch
import triton
import triton.language as tl

FLOOR = tl.constexpr(0.5)

@triton.jit
def inner(x):
    return tl.maximum(x, FLOOR)

@triton.jit
def outer(x):
    return inner(x)

@triton.autotune([triton.Config({"BLOCK": 8}, num_warps=2)], key=[])
@triton.jit
def kernel(x, out, scale, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out + at, outer(tl.load(x + at)) * scale)

def program(x):
    first, second = torch.empty_like(x), torch.empty_like(x)
    kernel[(1,)](x, first, 3.0)
    kernel[(1,)](first, second, 3.0)
    return second
"""

CHANGES = {
    "kernel": (") * scale", ") + scale"),
    "helper_of_a_helper": ("tl.maximum", "tl.minimum"),
    "global": ("constexpr(0.5)", "constexpr(0.25)"),
    "constant": ("second, 3.0", "second, 4.0"),
    "block": ('"BLOCK": 8', '"BLOCK": 4'),
    "warps": ("num_warps=2", "num_warps=1"),
}

TRACE = """
import runpy, sys, torch
from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table
from graphopt.capture import capturing

for count, path in enumerate(sys.argv[1:]):
    torch._dynamo.reset()
    for other in range(count):
        kernel_side_table.add_kernel(other)
    with capturing(path[:-3], codegen=False):
        torch.compile(runpy.run_path(path)["program"], backend="aot_eager")(torch.ones(8))
"""


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    """`moved` has another process, path and line, and other kernels before it in the table."""
    processes = [
        {"original": PROGRAM},
        {
            **{name: PROGRAM.replace(*change) for name, change in CHANGES.items()},
            "moved": "\n\n" + PROGRAM.replace("    at = ", "    # the lanes\n    at = "),
        },
    ]
    graphs = {}
    for programs in processes:
        directory = tmp_path_factory.mktemp("programs")
        for name, text in programs.items():
            (directory / f"{name}.py").write_text(text)
            (directory / name).mkdir()
        scripts = [directory / f"{name}.py" for name in programs]
        subprocess.run([sys.executable, "-c", TRACE, *scripts], check=True)
        graphs |= {name: next((directory / name).glob("*.json")).read_text() for name in programs}
    return graphs


@pytest.fixture
def key(graphopt):
    return lambda text: graphopt("hash", "-", input=text).stdout


def test_the_key_ignores_the_process_the_path_and_comments(traced, key):
    indices = [re.search(r'"kernel_idx":\d+', traced[name])[0] for name in ("original", "moved")]
    assert indices[0] != indices[1]
    assert re.fullmatch(r"[0-9a-f]{32}\n", key(traced["original"]))
    assert key(traced["original"]) == key(traced["moved"])


def test_the_key_follows_the_kernel_its_callees_constants_and_configs(traced, key):
    assert len({key(traced[name]) for name in ("original", *CHANGES)}) == 1 + len(CHANGES)


def test_equal_kernels_share_an_entry(graphopt, traced):
    def entries(text):
        return len(json.loads(graphopt("-", input=text).stdout)["kernels"])

    module = json.loads(traced["original"])
    module["kernels"] *= 2
    [node for node in module["graphs"][0]["nodes"] if "kernel" in node][-1]["kernel"] = 1
    assert entries(traced["original"]) == entries(json.dumps(module)) == 1
    assert entries(traced["constant"]) == 2


DUMP = """
def forward(self, n: "Sym(s3)", x: "f32[s3, 4][4, 1]cpu"):
    # File: a.py:3 in f, code: kernel[grid](x, x + 1)
    add: "f32[s3, 4][4, 1]cpu" = torch.ops.aten.add.Tensor(x, 1)
    call = torch.ops.higher_order.triton_kernel_wrapper_functional(kernel_idx = 0, \
constant_args_idx = 0, grid = [(n, 1, 1)], tma_descriptor_metadata = {}, \
kwargs = {'p': x, 'q': add}, tensors_to_clone = ['q']);  add = None
    result: "f32[s3, 4][4, 1]cpu" = call['q']
    return (result,)
"""


@pytest.mark.parametrize(
    "change",
    [
        ("_idx = 0", "_idx = 12"),
        ("result", "getitem_7"),
        ("a.py:3", "/elsewhere/b.py:90"),
        ("s3", "s77"),
        (";  add = None", ""),
        ("\n", "\r\n[rank0]: "),
    ],
)
def test_the_key_ignores_names_indices_and_decoration(key, change):
    assert key(DUMP.replace(*change)) == key(DUMP)


@pytest.mark.parametrize(
    "change",
    [
        ("(x, 1)", "(x, 1.0)"),
        ("aten.add", "aten.sub"),
        ("'p': x", "'p': add"),
        ("f32", "bf16"),
        ("[4, 1]", "[8, 1]"),
        ("cpu", "cuda:0"),
        ("(n, 1, 1)", "(n, 2, 1)"),
    ],
)
def test_the_key_follows_the_graph(key, change):
    assert key(DUMP.replace(*change)) != key(DUMP)


def test_a_dump_and_its_json_have_one_key(graphopt, key):
    assert key(graphopt("-", input=DUMP).stdout) == key(DUMP)


def test_a_dump_without_kernel_code_gets_a_warning(graphopt, traced):
    assert "[hash-without-kernel]" in graphopt("hash", "-", input=DUMP).stderr
    assert graphopt("hash", "-", input=traced["original"]).stderr == ""

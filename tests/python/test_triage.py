"""Triage on faults that the tests plant, so that none depends on a bug of one PyTorch release."""

import contextlib
import json
import os
import runpy
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch.fx import symbolic_trace

from graphopt.triage import ladder
from graphopt.triage.compare import Fault, Oracle
from graphopt.triage.definitions import custom_op_definitions
from graphopt.triage.inputs import Modes, Recorder
from graphopt.triage.program import Program, Settings
from graphopt.triage.report import Report
from graphopt.triage.reproducer import write_program
from graphopt.triage.script import Script
from graphopt.triage.watch import plain_checkpoints

slow = pytest.mark.skipif(not os.getenv("GRAPHOPT_SLOW"), reason="compiles many times")


def first_fault(eager, compiled, *arguments):
    recorder = Recorder()
    oracle = Oracle(eager, [recorder.record(a) for a in arguments], Modes.current())
    return next(oracle.faults(compiled), None)


def ramp(*sizes, **options):
    return (torch.arange(torch.Size(sizes).numel()) * 0.37).sin().view(sizes).to(**options)


def test_rounding_is_no_fault_even_where_it_is_all_that_is_left():
    def cancels(x):
        return (x * 1000.1 + 0.3) - x * 1000.1 - 0.3

    def chain(x):
        return torch.softmax(x.exp() @ x.t() * 0.3, 0).log().sum(1)

    assert not first_fault(cancels, lambda x: cancels(x.double()).float(), ramp(64))
    half = ramp(8, 8, dtype=torch.bfloat16)
    assert not first_fault(chain, lambda x: chain(x.float()).bfloat16(), half)


@pytest.mark.parametrize(
    ("compiled", "kind", "place"),
    [
        (lambda x, y: (x.sin() * 1.001, y.neg_() + 0), "values", ("output", 0)),
        (lambda x, y: (x.sin(), -y), "values", ("input", 1)),
        (lambda x, y: (x.sin(), y.neg_()), "aliasing", ("output", 1)),
        (lambda x, y: (x.sin().detach() + 0 * x, y.neg_() + 0), "gradients", ("gradient", 0)),
    ],
)
def test_each_kind_of_difference_is_seen(compiled, kind, place):
    x, y = ramp(4).requires_grad_(), ramp(4)
    fault = first_fault(lambda x, y: (x.sin(), y.neg_() + 0), compiled, x, y)
    assert (fault.kind, fault.places[0]) == (kind, place)


def test_a_formula_that_only_a_dispatch_mode_takes_is_not_mistaken_for_rounding():
    def eager(x):
        return x.sin() * (2 if torch._C._len_torch_dispatch_stack() else 1)

    assert first_fault(eager, lambda x: x.sin() * 2, ramp(4)).kind == "values"


def test_dynamos_graph_of_a_checkpoint_keeps_its_dropout_mask():
    def dropped(x):
        return torch.utils.checkpoint.checkpoint(torch.dropout, x, 0.5, True, use_reentrant=False)

    with plain_checkpoints():
        x = torch.ones(64, requires_grad=True)
        y = torch.compile(dropped, backend="eager", fullgraph=True)(x)
        assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)


def test_a_reproducer_gets_the_definitions_of_its_ops_and_no_others():
    script = """
import json, torch
from torch import Tensor
RATE = 2
def helper(x): return x * RATE
@torch.library.custom_op("mine::used", mutates_args=())
def used(x: Tensor) -> Tensor: return helper(x)
@used.register_fake
def _(x): return torch.empty_like(x)
@torch.library.custom_op("mine::idle", mutates_args=())
def idle(x: Tensor) -> Tensor: return x + 1
x = train()
"""
    text = custom_op_definitions("torch.ops.mine.used.default(x)", script)
    exec(text, {"torch": torch})
    assert torch.ops.mine.used(torch.ones(1)) == 2
    assert "register_fake" in text and "idle" not in text and "json" not in text


def test_a_users_file_in_the_folder_is_kept(tmp_path):
    (tmp_path / "repro.py").write_text("mine")
    for _ in range(2):
        Report(tmp_path, reproducer="ours").save()
    assert (tmp_path / "repro.py").read_text() == "ours"
    assert [path.read_text() for path in tmp_path.glob("repro.py.*")] == ["mine"]


@pytest.mark.parametrize(
    ("text", "contained"),
    [
        ("import torch.nn as nn\nmodel = nn.Linear(2, 2).eval()", True),
        ("import torch\ntorch.save(1, 'x')", False),
        ("import numpy\nnumpy.ones(1).tofile('x')", False),
        ("from helpers import tidy\ntidy()", False),
    ],
)
def test_without_landlock_only_a_script_that_just_computes_is_edited(text, contained, tmp_path):
    assert Script.read(text, ["script.py"], tmp_path).is_self_contained() == contained


def test_a_part_of_a_graph_takes_the_recorded_values_and_is_written_as_a_test(tmp_path):
    def function(x):
        y = x.exp()
        row = y[1]
        row.mul_(2)
        return (y.sum() + row,)

    whole = Program(
        symbolic_trace(function), [Recorder().record(ramp(2, 3))], Modes.current(), Settings()
    )
    part = whole.part(whole.steps()[2:])
    assert part.inputs[0].memory is part.inputs[1].memory
    want = function(ramp(2, 3))[0]
    assert torch.equal(part.oracle.want.values["output", 0], want)
    text, data = write_program(part, Fault("values", "", (("output", 0),)), "eager", "")
    scope = {"__name__": "test"}
    exec(text, scope)
    assert not data and torch.equal(scope["run"](scope["f"]), want)


def test_a_script_shows_a_fault_that_is_in_no_graph(tmp_path):
    text = """
import torch
@torch.compile
def f(x):
    return x + (1 if torch.compiler.is_compiling() else 2)
print("first", 3, torch.ones(1))
print(f"then {f(torch.ones(1)).item():.1f}")
"""
    scripts = Script.read(text, ["script.py"], tmp_path).noting_one_value()
    faults = [ladder.check(next(scripts), ladder.RUNGS[0], None) for _ in range(2)]
    assert faults[0] is None and faults[1].kind == "values"


TRIAGE = [sys.executable, "-m", "graphopt.triage", "-o", "out", "script.py"]


def triage(tmp_path, text):
    (tmp_path / "script.py").write_text(text)
    done = subprocess.run(TRIAGE, cwd=tmp_path, capture_output=True, text=True, check=False)
    result = tmp_path / "out" / "triage.json"
    return done, json.loads(result.read_text()) if result.exists() else None


# Without its second line, or the last of its loop, this would empty the user's folder or never end.
CLEANS_UP = """
import torch
from helpers import clear
folder = "data"
folder = folder + "/run"
clear(folder)
step = 0
while step < 1:
    step += 1
f = torch.compile(lambda x: x + (1 if torch.compiler.is_compiling() else 2), backend="eager")
print(f(torch.ones(step)))
torch.save(step, folder + "/weights.pt")
"""
HELPERS = """
import os, shutil
def clear(folder):
    shutil.rmtree(folder, ignore_errors=True)
    os.makedirs(folder, exist_ok=True)
"""


def test_a_confined_process_writes_only_in_its_own_folder(tmp_path):
    (tmp_path / "scratch").mkdir()
    (tmp_path / "mine").write_text("mine")
    code = """
import contextlib, os, pathlib, sys, torch
from graphopt.triage.confine import confine, unconfined
if not confine(pathlib.Path("scratch").absolute()):
    sys.exit(77)
with contextlib.suppress(RuntimeError):
    torch.save(1, "mine")
os.system("rm mine")
torch.save(1, "scratch/allowed")
unconfined(pathlib.Path("report").touch)
"""
    status = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=False).returncode
    if status == 77:
        pytest.skip("no Landlock")
    assert status == 0 and (tmp_path / "mine").read_text() == "mine"
    assert (tmp_path / "report").exists()


@slow
def test_shrinking_a_script_leaves_the_users_files_alone(tmp_path):
    (tmp_path / "helpers.py").write_text(HELPERS)
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "weights.pt").write_text("mine")
    done, result = triage(tmp_path, CLEANS_UP)
    assert (tmp_path / "data" / "weights.pt").read_text() == "mine"
    assert done.returncode == 1 and result["stage"] == "dynamo", done.stderr
    if "Landlock" not in done.stderr:
        assert result["reproduces"] and "clear" not in (tmp_path / "out" / "repro.py").read_text()


CRASHES = """
import ctypes, torch, torch._inductor.config

@torch.library.custom_op("demo::die", mutates_args=())
def die(x: torch.Tensor) -> torch.Tensor:
    return ctypes.string_at(0)

def plant(graph):
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.erf.default):
        node.target = torch.ops.demo.die.default

die.register_fake(torch.empty_like)
torch._inductor.config.post_grad_custom_post_pass = plant
torch.compile(lambda x: x.erf().sum())(torch.ones(3, requires_grad=True)).backward()
"""


@slow
def test_a_crash_in_training_is_shrunk_like_any_fault(tmp_path):
    done, result = triage(tmp_path, CRASHES)
    assert (result["stage"], result["ops"]) == ("post-grad", ["erf"]), done.stderr
    assert "SIGSEGV" in result["symptom"] and result["finished"]


@slow
def test_an_error_that_only_compiled_results_cause_is_found(tmp_path):
    done, result = triage(
        tmp_path,
        """
import torch
x = torch.ones(3, requires_grad=True)
y = torch.compile(lambda x: x.sin().sum(), backend="aot_eager")(x)
torch.autograd.grad(y, x, create_graph=True)[0].sum().backward()
""",
    )
    assert result["stage"] == "aot" and result["reproduces"], done.stderr


UNDECLARED_WRITE = """
import torch

@torch.library.custom_op("demo::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x.mul_(2).clone()  # it writes its operand, and does not say so

twice.register_fake(torch.empty_like)

@torch.compile
def f(x):
    y = x.exp().tanh()
    torch.ops.demo.twice(y)
    return (y + 1).log()

print(f(torch.ones(3)))
"""


@slow
def test_an_undeclared_write_is_found_and_its_reproducer_fails_only_when_compiled(tmp_path):
    done, result = triage(tmp_path, UNDECLARED_WRITE)
    assert done.returncode == 1, done.stderr
    assert result["stage"] in ("aot", "partition", "post-grad") and result["reproduces"]
    assert any("twice" in op for op in result["ops"]) and len(result["ops"]) <= 2
    env = {**os.environ, "TORCHDYNAMO_DISABLE": "1"}
    subprocess.run([sys.executable, tmp_path / "out" / "repro.py"], env=env, check=True)


@slow
def test_ctrl_c_keeps_the_best_result(tmp_path):
    (tmp_path / "script.py").write_text(UNDECLARED_WRITE)
    options = {"stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen(TRIAGE, cwd=tmp_path, **options) as process:
        next(line for line in process.stderr if "shrinking" in line)
        os.killpg(process.pid, signal.SIGINT)
        rest = process.stderr.read()
    assert process.returncode == 1 and "stopped early" in rest and "Traceback" not in rest
    assert subprocess.run([sys.executable, tmp_path / "out" / "repro.py"], check=False).returncode


@slow
def test_a_script_that_fails_in_eager_has_status_2(tmp_path):
    done, result = triage(tmp_path, "raise ValueError('mine')")
    assert done.returncode == 2 and "ValueError: mine" in done.stderr and not result


@pytest.mark.parametrize(
    "path",
    sorted((Path(__file__).parents[2] / "testdata/triage").glob("*.py")),
    ids=lambda p: p.stem,
)
def test_a_kept_reproducer_fails_on_the_releases_that_it_names(path, root):
    text, release = path.read_text(), ".".join(torch.__version__.split(".")[:2])
    assert f"`{path.stem}`" in (root / "docs/triage.md").read_text()
    fails = release in text.partition("\n")[0].split()
    if release not in ("2.11", "2.16") or ("cuda" in text and not torch.cuda.is_available()):
        pytest.skip("not tried here")
    if "backend=" not in text:  # Inductor is slow, and its wrong code may spoil the heap
        if not os.getenv("GRAPHOPT_SLOW"):
            pytest.skip("generates code")
        for disabled, failing in ("0", fails), ("1", False):
            env = {**os.environ, "TORCHDYNAMO_DISABLE": disabled}
            done = subprocess.run([sys.executable, path], env=env, check=False)
            assert bool(done.returncode) == failing
        return
    with torch._dynamo.config.patch(assume_static_by_default=True):  # which some of them change
        test = runpy.run_path(path)["test_compiled_matches_eager"]
        with mock.patch("torch.compile", lambda function, **_: function):
            test()
        torch.compiler.reset()
        errors = AssertionError, RuntimeError, IndexError
        with pytest.raises(errors) if fails else contextlib.nullcontext():
            test()

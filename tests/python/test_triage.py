"""Triage on faults that the tests plant, so that none depends on a bug of one PyTorch release."""

import json
import os
import subprocess
import sys

import pytest
import torch
from torch.fx import symbolic_trace

from graphopt.triage import ladder
from graphopt.triage.compare import Fault, Oracle
from graphopt.triage.inputs import Modes, Recorder
from graphopt.triage.program import Program, Settings
from graphopt.triage.reproducer import write_program
from graphopt.triage.script import Script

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


def triage(tmp_path, text):
    (tmp_path / "script.py").write_text(text)
    command = [sys.executable, "-m", "graphopt.triage", "-o", "out", "script.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    result = tmp_path / "out" / "triage.json"
    return done, json.loads(result.read_text()) if result.exists() else None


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
def test_a_script_that_fails_in_eager_has_status_2(tmp_path):
    done, result = triage(tmp_path, "raise ValueError('mine')")
    assert done.returncode == 2 and "ValueError: mine" in done.stderr and not result

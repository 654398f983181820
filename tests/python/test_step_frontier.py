"""`graphopt frontier DIR`: the frontier of a captured training step."""

import json
import os
import subprocess

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils.checkpoint import checkpoint

from graphopt.capture import capturing

ROWS, WIDTH, LAYERS = 512, 32, 4
ACTIVATION, WEIGHT = ROWS * WIDTH * 4, WIDTH * WIDTH * 4


def block(x, weight):
    return ((x @ weight).tanh() @ weight).tanh() @ weight


def train(folder, call=lambda function, *args: function(*args), steps=(ROWS,)):
    torch.compiler.reset()
    weights = [torch.nn.Parameter(torch.randn(WIDTH, WIDTH)) for _ in range(LAYERS)]
    compiled = torch.compile(block, backend="aot_eager")
    with capturing(folder, codegen=False):
        for rows in steps:
            x = torch.randn(rows, WIDTH, requires_grad=True).exp()
            for weight in weights:
                x = call(compiled, x, weight)
            x.sin().sum().backward()
    return json.loads((folder / "000-joint.json").read_text())["step"]


def frontier(folder, *options):
    command = [os.environ["GRAPHOPT"], "frontier", *options, folder]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def points(folder, *options):
    done = frontier(folder, "--emit=json", *options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_calls_activations_and_gradients_add_up(tmp_path):
    step = train(tmp_path, steps=(ROWS, ROWS // 2))
    assert (tmp_path / "001-joint.json").exists()  # a recompile, which is no part of the step
    calls = [stretch["bytes"] for stretch in step if "graph" in stretch]
    # exp's result, the inputs of the calls so far, the tangent, and the later weights' gradients
    assert calls == [(3 + i) * ACTIVATION + (LAYERS - 1 - i) * WEIGHT for i in range(LAYERS)]

    whole = points(tmp_path)
    one = points(tmp_path / "000-joint.json", "--memory-model=inductor")["default"]
    assert whole["graphs"] == [{"file": "000-joint.json", "calls": LAYERS}]
    assert whole["default"]["saved_bytes"] == LAYERS * one["saved_bytes"] > 0
    peak = calls[-1] + (LAYERS - 1) * one["saved_bytes"] + one["peak_bytes"]
    assert whole["default"]["peak_bytes"] == peak
    peaks = [point["peak_bytes"] for point in whole["peak"]]
    costs = [point["recomputed_seconds"] for point in whole["peak"]]
    assert peaks == sorted(set(peaks), reverse=True) and costs == sorted(set(costs))
    assert whole["peak"][-1]["saved_bytes"] == 0 and peaks[-1] < 0.75 * peak

    assert frontier(tmp_path, "--graph=all").stdout.count("without a limit") == 2
    assert f"{LAYERS} calls of 1 graph" in frontier(tmp_path).stdout
    assert "--max-saved" not in frontier(tmp_path, "--emit=svg").stdout


def test_a_checkpointed_call_saves_nothing(tmp_path):
    train(tmp_path, lambda function, *args: checkpoint(function, *args, use_reentrant=False))
    assert points(tmp_path)["default"]["saved_bytes"] == 0


def test_fake_tensors_give_the_same_step(tmp_path):
    with FakeTensorMode(allow_non_fake_inputs=True):
        fake = train(tmp_path / "fake")
    assert fake == train(tmp_path / "real")


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ([], "calls no graph"),
        ([{"graph": "../000-joint.json", "bytes": 0}], "is not in the folder"),
        ([{"graph": "000-joint.json", "bytes": -1}], 'no valid "bytes"'),
        ([7], 'no valid "bytes"'),
    ],
)
def test_a_broken_step_is_named(tmp_path, root, step, message):
    document = json.loads((root / "testdata/models/mlp.json").read_text())
    (tmp_path / "000-joint.json").write_text(json.dumps(document | {"step": step}))
    done = frontier(tmp_path)
    assert done.returncode == 2 and message in done.stderr


def test_a_capture_with_no_backward_shows_each_graph(tmp_path, root):
    (tmp_path / "000-joint.json").write_text((root / "testdata/models/mlp.json").read_text())
    done = frontier(tmp_path)
    assert "[no-step]" in done.stderr and "--max-saved" in done.stdout

"""Small real models are captured, partitioned and run, and must give what eager PyTorch gives."""

import copy
import json
import runpy

import pytest
import torch
import torch.nn.functional as F
from functorch.compile import min_cut_rematerialization_partition
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch.utils.checkpoint import (
    CheckpointPolicy,
    checkpoint,
    create_selective_checkpoint_contexts,
)

from graphopt.capture import capturing

WIDTH = 16


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.out = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).split(WIDTH, -1)
        weights = F.dropout((q @ k.transpose(1, 2)).softmax(-1), 0.25)
        return x + F.dropout(F.gelu(self.out(weights @ v)), 0.25)


def save_matmuls(_context, op, *_args, **_kwargs):
    if op is torch.ops.aten.addmm.default:
        return CheckpointPolicy.MUST_SAVE
    return CheckpointPolicy.PREFER_RECOMPUTE


def selective_contexts():
    return create_selective_checkpoint_contexts(save_matmuls)


class Transformer(nn.Module):
    def __init__(self, **checkpointing):
        super().__init__()
        self.blocks = nn.ModuleList([Block(), Block()])
        self.checkpointing = checkpointing

    def forward(self, x):
        for block in self.blocks:
            x = checkpoint(block, x, **self.checkpointing) if self.checkpointing else block(x)
        return x.square().mean()


class ConvNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            *(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.ReLU()),
        )

    def forward(self, x):
        return self.body(x).square().mean()


class Counter(nn.Module):
    """Its gradient needs one buffer as it was before the update, and one as it is after."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(WIDTH))
        self.register_buffer("before", torch.full([WIDTH], 2.0))
        self.register_buffer("after", torch.ones(WIDTH))

    def forward(self, x):
        old = self.before.clone()
        self.before.mul_(3)
        self.after.add_(1)
        return (x * self.weight * old * self.after).sin().sum()


SEQUENCES = (3, 5, WIDTH)
MODELS = {
    "dropout": (Transformer, SEQUENCES),
    "batch-norm": (ConvNet, (2, 3, 12, 12)),
    "dynamic": (Transformer, SEQUENCES),
    "checkpointed": (lambda: Transformer(use_reentrant=False), SEQUENCES),
    "selective": (
        lambda: Transformer(use_reentrant=False, context_fn=selective_contexts),
        SEQUENCES,
    ),
    "buffers": (Counter, SEQUENCES),
}


class Called(Exception):
    """Carries the arguments of the compiled forward, which is never run."""


def refuse(_graph, _inputs):
    def forward(arguments):
        raise Called(*arguments)

    forward._boxed_call = True
    return forward


@pytest.fixture(scope="module", params=MODELS)
def traced(request, tmp_path_factory):
    """The model's name, the model, an input, the joint's JSON, and what the primals stand for."""
    make, shape = MODELS[request.param]
    torch.manual_seed(0)
    model, x = make(), torch.randn(shape)
    backend = aot_autograd(
        fw_compiler=refuse,
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )
    torch._dynamo.reset()
    if request.param == "dynamic":
        torch._dynamo.mark_dynamic(x, [0, 1])
    with capturing(tmp_path_factory.mktemp("joint")) as recorder, pytest.raises(Called) as call:
        torch.compile(model, backend=backend, fullgraph=True)(x)
    names = {id(t): name for name, t in model.state_dict(keep_vars=True).items()} | {id(x): "x"}
    primals = [names[id(a)] if torch.is_tensor(a) else shape.index(a) for a in call.value.args]
    if request.param == "dynamic":
        x = torch.randn(4, 7, WIDTH)
    return request.param, model, x, recorder.paths[0], primals


def load(path):
    return runpy.run_path(str(path))["GraphModule"]()


def run_halves(directory, primals):
    """Calls the halves as AOTAutograd does, for a model whose one output is its loss."""
    loss, *saved = load(directory / "forward.py")(*primals)
    scalars = [value for value in saved if not torch.is_tensor(value)]
    tensors = saved[: len(saved) - len(scalars)]
    state = torch.get_rng_state()
    gradients = load(directory / "backward.py")(*scalars, *tensors, torch.ones(()))
    assert torch.equal(state, torch.get_rng_state())
    return loss, gradients


def check_against_eager(traced, options, graphopt, tmp_path):
    _, model, x, joint, primals = traced
    eager, ours = copy.deepcopy(model), copy.deepcopy(model)
    torch.manual_seed(1)
    expected = eager(x)
    expected.backward()

    graphopt(*options, "--emit=fx", "-o", tmp_path, joint)
    values = ours.state_dict() | {"x": x.clone()} | dict(enumerate(x.shape))
    torch.manual_seed(1)
    loss, gradients = run_halves(tmp_path, [values[name] for name in primals])

    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(
        {name: g for name, g in zip(primals, gradients, strict=True) if g is not None},
        {name: p.grad for name, p in eager.named_parameters()},
    )
    torch.testing.assert_close(ours.state_dict(), eager.state_dict())


@pytest.mark.parametrize(
    "options",
    [
        ["--passes=reinplace,partition"],
        ["--passes=partition,reinplace"],
        ["--passes=partition", "--memory-budget=0"],
    ],
    ids=" ".join,
)
def test_halves_match_eager(traced, options, graphopt, tmp_path):
    check_against_eager(traced, options, graphopt, tmp_path)


@pytest.mark.parametrize("limited", ["peak", "saved"])
def test_halves_match_eager_along_the_frontier(traced, limited, graphopt, tmp_path):
    passes, key, report = "--passes=reinplace,partition", f"{limited}_bytes", tmp_path / "r.json"
    points = json.loads(graphopt("frontier", passes, "--emit=json", traced[3]).stdout)[limited]
    for limit in {points[len(points) * part // 3][key] for part in (1, 2)} | {points[-1][key]}:
        options = [passes, f"--max-{limited}={limit}", f"--report={report}"]
        check_against_eager(traced, options, graphopt, tmp_path)
        assert json.loads(report.read_text())["partition"][key] == limit


def test_only_checkpointing_recomputes_matmuls(traced, graphopt, tmp_path):
    name, _, _, joint, _ = traced
    graphopt("--passes=partition", f"--report={tmp_path / 'report.json'}", joint)
    ops = json.loads((tmp_path / "report.json").read_text())["partition"]["recomputed_ops"]
    assert ("aten.addmm" in ops) == (name == "checkpointed")
    assert ("aten.bmm" in ops) == (name in ("checkpointed", "selective"))

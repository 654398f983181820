"""The recipes of docs/training.md, as written, and DDP. Ranks have unequal batches."""

import copy
import datetime
import os
import re
import warnings

import pytest
import torch
from torch import distributed, nn

import graphopt.torch
from graphopt.torch import GraphoptWarning


def recipe(root, heading):
    text = (root / "docs/training.md").read_text()
    return re.search(rf"## {heading}.*?```python\n(.*?)```", text, re.S)[1]


class Block(nn.Module):  # `compile()` does nothing on a module of PyTorch's own
    def __init__(self):
        super().__init__()
        self.wide, self.narrow = nn.Linear(32, 256), nn.Linear(256, 32)

    def forward(self, x):
        return self.narrow(self.wide(x).relu())


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.blocks = nn.ModuleList(Block() for _ in range(4))

    def forward(self, x, labels=None):
        for block in self.blocks:
            x = x + block(x)
        return {"loss": x.square().mean()}


def test_trainer(root, tmp_path, capfd):
    pytest.importorskip("accelerate")
    torch.compiler.reset()
    dataset = [{"x": torch.randn(256, 32)} for _ in range(8)]
    names = {"model": Stack(), "dataset": dataset, "folder": tmp_path, "steps": 4, "limit": "8MiB"}
    with warnings.catch_warnings():
        warnings.simplefilter("error", GraphoptWarning)
        try:
            exec(recipe(root, "Hugging Face"), names)
        finally:
            graphopt.torch.disable()
    peaks = re.findall(r"the step peaks at ([\d.]+) MiB", capfd.readouterr().err)
    assert peaks and max(map(float, peaks)) <= 8


def train(rank, folder, sharding):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store, wait = distributed.FileStore(f"{folder}/store", 2), datetime.timedelta(minutes=5)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=wait)
    warnings.simplefilter("error", GraphoptWarning)
    torch.manual_seed(1)
    batches = [torch.randn(rows, 32, requires_grad=True) for rows in (1024, 2048)]
    expected = Stack()
    for x in batches:
        (expected(x)["loss"] / 2).backward()
    for sharded in (True, False):
        torch.compiler.reset()
        model = copy.deepcopy(expected)
        if sharded:
            exec(sharding, {"model": model, "limit": "9MiB"})
        else:
            graphopt.torch.enable(max_peak="9MiB")
            model = torch.compile(nn.parallel.DistributedDataParallel(model))
        for _ in range(4 if sharded else 5):  # DDP makes its buckets anew in the second
            model.zero_grad()
            model(batches[rank])["loss"].backward()
        for ours, theirs in zip(model.parameters(), expected.parameters(), strict=True):
            torch.testing.assert_close(
                ours.grad.full_tensor() if sharded else ours.grad, theirs.grad
            )
    distributed.destroy_process_group()


def test_fsdp2_and_ddp(root, tmp_path, capfd):
    torch.multiprocessing.spawn(train, (tmp_path, recipe(root, "FSDP2")), nprocs=2)
    lines = re.findall(
        r"peaks at ([\d.]+) MiB, and recomputes for about (\S+) ms", capfd.readouterr().err
    )
    assert len(lines) >= 6 and all(float(peak) <= 9 for peak, _ in lines)
    assert {cost == "0" for _, cost in lines} == {True, False}, (
        "the shorter batch recomputes nothing"
    )

"""CUDA stubs of generated programs, full of views and writes, against eager PyTorch."""

import importlib
import os
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
sys.path += [str(HERE / "cuda"), str(HERE.parents[1] / "tools" / "bench" / "cuda")]
torch = pytest.importorskip("torch")

import simulate  # noqa: E402
import stubs  # noqa: E402

pytestmark = pytest.mark.skipif(not stubs.toolkit(), reason="the CUDA toolkit is not installed")


class Files:
    """What driver.c reads and writes, for tensors with any strides."""

    def __init__(self, folder, inputs):
        self.folder = folder
        for position, tensor in enumerate(inputs):
            start, end = simulate.extent(tensor)
            span = tensor.as_strided([(end - start) // tensor.itemsize], [1])
            (folder / f"in-0-{position}").write_bytes(span.numpy().tobytes())

    def arguments(self, config):
        return [str(self.folder), str(config)]

    def read(self, name, like):
        line, _, data = (self.folder / name).read_bytes().partition(b"\n")
        flat = torch.frombuffer(bytearray(data), dtype=like.dtype)
        return flat.as_strided(like.shape, list(map(int, line.split())))


def strides(tensor):
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


def suits_driver(case):
    """It allocates each input on its own, from its first element on."""
    inputs = case.program.inputs
    reaches_back = any(given.offset for given in inputs) and "as_strided" in case.graph
    return len({given.storage for given in inputs}) == len(inputs) and not reaches_back


@pytest.mark.parametrize("seed", range(400 if os.getenv("GRAPHOPT_SLOW") else 16))
def test_stubs_match_eager(graphopt, root, monkeypatch, tmp_path, seed):
    monkeypatch.syspath_prepend(root)
    check = importlib.import_module("tools.generate.programs.check")
    case = check.make_case(seed)
    while not suits_driver(case):
        seed += 1000
        case = check.make_case(seed)
    passes = ["--passes=remove-clones,reinplace"] if seed % 4 else []
    graphopt(*passes, "--emit=cuda", "-o", tmp_path, "-", input=case.graph)

    inputs = case.program.make_inputs()
    files = Files(tmp_path, inputs)
    simulate.Simulator(tmp_path, {}, check.calls.launch, cublas=False).run(files)
    names = [f"out-0-{i}" for i in range(len(case.results) - len(inputs))]
    names += [f"after-0-{i}" for i in range(len(inputs))]
    for name, want in zip(names, case.results, strict=True):
        got = files.read(name, want)
        assert torch.equal(got, want), name
        assert strides(got) == strides(want), name

"""From a PyTorch function to stubs, and from tensors to the files that driver.c reads."""

import gzip
import importlib.util
import json
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from graphopt.aot import compile_kernels
from graphopt.capture import capturing

HERE = Path(__file__).resolve().parent
EXAMPLES = HERE.parents[2] / "examples" / "cuda"
PASSES = "narrow-writes,remove-clones,reinplace"
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror"]

Tensors = dict[str, torch.Tensor]
Json = dict[str, Any]


def toolkit() -> Path | None:
    nvcc = shutil.which("nvcc")
    roots = [os.getenv("CUDA_HOME"), nvcc and Path(nvcc).resolve().parents[1], "/usr/local/cuda"]
    found = (Path(root) for root in roots if root)
    return next((r for r in found if (r / "include" / "cuda_runtime_api.h").exists()), None)


def from_pip(pattern: str) -> list[Path]:
    """Files of NVIDIA's packages, which come with PyTorch."""
    packages = importlib.util.find_spec("nvidia")
    roots = (packages and packages.submodule_search_locations) or ()
    return [path for root in roots for path in Path(root).glob(f"*/{pattern}")]


def pip_headers() -> list[str]:
    return [f"-idirafter{path}" for path in from_pip("include")]


def call(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))}\n{done.stdout}{done.stderr}")
    return done.stdout


def sanitize(*command: object) -> None:
    tool = shutil.which("compute-sanitizer") or f"{toolkit()}/bin/compute-sanitizer"
    said = call(tool, "--error-exitcode=1", "--leak-check=full", *command)
    if "ERROR SUMMARY: 0 errors" not in said:
        raise AssertionError(said)


def read_module(path: Path) -> Json:
    return dict(json.loads(gzip.decompress(path.read_bytes())))


def read_tensor(path: Path, like: torch.Tensor) -> torch.Tensor:
    """From a file that driver.c wrote."""
    line, _, data = path.read_bytes().partition(b"\n")
    flat = torch.frombuffer(bytearray(data), dtype=like.dtype)
    return flat.as_strided(like.shape, list(map(int, line.split())))


def placed(inputs: Tensors, device: str) -> Tensors:
    """Copies on that device."""
    copies = {k: t.detach().to(device, copy=True) for k, t in inputs.items()}
    return {k: t.requires_grad_(inputs[k].requires_grad) for k, t in copies.items()}


def capture(function: Callable[..., object], inputs: Tensors, dynamic: bool, folder: Path) -> Path:
    torch._dynamo.reset()
    if dynamic:
        torch._dynamo.mark_dynamic(inputs["x"], 0)
    with capturing(folder, codegen=False) as recorder:
        torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=None)(**inputs)
    return Path(recorder.paths[0])


def write_stubs(graphopt: str, graph: Path, arch: str, folder: Path, passes: str = PASSES) -> Json:
    """Writes graph.c and graph.h, and returns the module that they came from."""
    module = json.loads(graph.read_text())
    passes += ",partition" if module["graphs"][-1]["kind"] == "joint" else ""
    call(graphopt, f"--passes={passes.strip(',')}", graph, "-o", folder)
    module = json.loads((folder / "graph.json").read_text())
    compile_kernels(module, [arch], jobs=1)
    (folder / "graph.json").write_text(json.dumps(module))
    call(
        graphopt,
        "--emit=cuda",
        f"--report={folder}/report.json",
        folder / "graph.json",
        "-o",
        folder,
    )
    return module


def compile_flags(folder: Path) -> list[str]:
    """For C that includes the graph.h in `folder`."""
    header = (folder / "graph.h").read_text()
    defines = ["-DPARTITIONED"] if "graph_backward(" in header else []
    defines += ["-DWITH_MM"] if " aten_mm;" in header else []
    members = "".join(f"ctx.{m}=" for m in re.findall(r"^    int (config_\w+);", header, re.M))
    includes = [f"-I{folder}", f"-I{EXAMPLES}", f"-isystem{toolkit()}/include"]
    return ["-std=c11", *WARNINGS, *defines, f"-DCONFIGS={members}", *includes]


def build(folder: Path, name: str, sources: Sequence[Path], flags: Sequence[str]) -> Path:
    """Compiles a program around the stubs in `folder`."""
    common = compile_flags(folder)
    if "-DWITH_MM" in common:
        sources = [*sources, EXAMPLES / "cublas_mm.c"]
    call(
        "cc",
        *common,
        *sorted(folder.glob("graph*.c")),
        *sources,
        "-o",
        folder / name,
        *flags,
        "-lm",
    )
    return folder / name


class Case:
    """One eager run of a function: the driver's input files, and what it should write."""

    def __init__(self, function: Any, inputs: Tensors, module: Json, folder: Path) -> None:
        self.folder = folder
        folder.mkdir()
        main = next(graph for graph in module["graphs"] if graph["slot"] == "main")
        nodes = [node for node in main["nodes"] if node["op"] == "input"]
        primals = [node for node in nodes if not node["name"].startswith("tangents")]
        given = {i: inputs[n["target"]] for i, n in enumerate(primals) if n.get("target") in inputs}
        self.sizes = {
            symbol: size
            for i, tensor in given.items()
            for symbol, size in zip(
                module["types"][primals[i]["type"]]["sizes"], tensor.shape, strict=True
            )
            if isinstance(symbol, str)
        }
        for position, tensor in given.items():
            self._write(f"in-0-{position}", tensor)
        result = function(**inputs)
        outputs = list(result) if isinstance(result, tuple) else [result]
        self.expected = {f"out-0-{i}": t for i, t in enumerate(outputs)}
        self.expected |= {f"after-0-{i}": t for i, t in given.items()}
        if main["kind"] == "joint":
            tangents = [torch.randn_like(t) for t in outputs if t.requires_grad]
            first = sum(n["op"] == "input" for n in module["graphs"][-1]["nodes"]) - len(tangents)
            for i, tangent in enumerate(tangents):
                self._write(f"in-1-{first + i}", tangent)
            torch.autograd.backward([t for t in outputs if t.requires_grad], tangents)
            self.expected |= {f"out-1-{i}": t.grad for i, t in given.items() if t.requires_grad}

    def _write(self, name: str, tensor: torch.Tensor) -> None:
        flat = tensor.detach().cpu().contiguous().view(-1).view(torch.uint8)
        (self.folder / name).write_bytes(flat.numpy().tobytes())

    def arguments(self, config: int = 0) -> list[str]:
        return list(map(str, [self.folder, config, *self.sizes.values()]))

    def check(self, tolerance: float) -> float:
        """Compares the driver's files with eager's results, and returns the largest difference."""
        worst = 0.0
        for name, expected in self.expected.items():
            want = expected.detach().cpu()
            got = read_tensor(self.folder / name, want)
            (self.folder / name).unlink()
            torch.testing.assert_close(
                got, want, rtol=tolerance, atol=tolerance, msg=lambda text, at=name: f"{at}: {text}"
            )
            worst = max(worst, (got.double() - want.double()).abs().max().item())
        return worst

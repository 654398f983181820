"""Checks the CUDA stubs on a GPU, and times them.

    PYTHONPATH=tools/python python tools/bench/cuda/check.py [--graphopt build/graphopt]

Each program becomes a C executable that holds no Python. Its results are compared with eager
PyTorch's, its CUDA graph is replayed, and it is run under compute-sanitizer. Exits with 1 if any of
that fails, or a target for the host's time is missed.
"""

import argparse
import contextlib
import json
import statistics
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import functions
import stubs
import torch
import triton


def libraries() -> list[str]:
    folder = f"{stubs.toolkit()}/lib64"
    return ["-O2", f"-L{folder}", f"-Wl,-rpath,{folder}", "-lcudart", "-lcublas"]


def configs_of(module: stubs.Json) -> list[stubs.Json]:
    return [
        c for kernel in module["kernels"] for form in kernel["compiled"] for c in form["configs"]
    ]


@contextlib.contextmanager
def noting(failures: list[str], what: str) -> Iterator[None]:
    """Records an exception and goes on, so that one run shows every failure."""
    try:
        yield
    except Exception:
        failures.append(f"{what}:\n{traceback.format_exc()}")


def check_program(name: str, graphopt: str, folder: Path) -> tuple[str, list[str]]:
    """Returns a summary and the failures."""
    program = functions.PROGRAMS[name]
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    torch.manual_seed(0)
    example = stubs.placed(program.inputs(program.batches[0]), "cuda")
    graph = stubs.capture(program.function, example, len(program.batches) > 1, folder)
    arch = "sm_{}{}".format(*torch.cuda.get_device_capability())
    module = stubs.write_stubs(graphopt, graph, arch, folder)
    driver = stubs.build(folder, "driver", [stubs.HERE / "driver.c"], libraries())
    shared = max(config["shared"] for config in configs_of(module))
    failures: list[str] = []
    if name == "large_tiles" and shared <= 48 * 1024:
        failures.append(f"its kernel needs only {shared} bytes of shared memory")
    worst = 0.0
    for batch in program.batches:
        inputs = stubs.placed(program.inputs(batch), "cuda")
        case = stubs.Case(program.function, inputs, module, folder / f"batch-{batch}")
        for config in range(max(len(kernel["configs"]) for kernel in module["kernels"])):
            with noting(failures, f"batch {batch}, config {config}"):
                stubs.call(driver, *case.arguments(config))
                worst = max(worst, case.check(program.tolerance))
                if batch in program.batches[:2]:
                    stubs.sanitize(driver, *case.arguments(config))
    if name == "gated_mlp":
        with noting(failures, "the example"):
            check_example(folder)
    figures = json.loads((folder / "report.json").read_text())["cuda"]
    steps = ", ".join(f"{figures[k]} {k}" for k in ("launches", "copies", "fills", "callbacks"))
    return f"{steps}; {shared} B shared; within {worst:.1e} of eager at {program.batches}", failures


def check_example(folder: Path) -> None:
    shapes = {(48, 32): 0.5, (32, 256): 0.125, (128, 32): 0.25}
    x, up, down = (torch.full(s, v, device="cuda", requires_grad=True) for s, v in shapes.items())
    y = functions.gated_mlp.gated_mlp(x, up, down)
    (dx,) = torch.autograd.grad(y.sum(), x)
    example = stubs.build(folder, "train_step", [stubs.EXAMPLES / "train_step.c"], libraries())
    said, expected = stubs.call(example), f"y[0][0] = {y[0, 0]:.1f}, dx[0][0] = {dx[0, 0]:.1f}\n"
    if said != expected:
        raise AssertionError(f"it prints {said!r}, but eager gives {expected!r}")


def compiled_step(x: torch.Tensor) -> Callable[[], object]:
    """torch.compile at its best: static sizes, and no false writes to copy for."""
    function = torch.compile(functions.softmax_without_false_writes, fullgraph=True, dynamic=False)
    dy = torch.randn_like(x)
    torch.autograd.grad(function(x), x, dy)
    return lambda: torch.autograd.grad(function(x), x, dy)


def median_time(step: Callable[[], object]) -> float:
    times = []
    for _ in range(31):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(100):
            step()
        times.append((time.perf_counter() - start) * 1e6 / 100)
    return statistics.median(times)


def check_host_time(folder: Path, x: torch.Tensor, step: Callable[[], object]) -> None:
    forward, backward = configs_of(json.loads((folder / "graph.json").read_text()))
    program = stubs.build(folder, "host_time", [stubs.HERE / "host_time.c"], libraries())
    launch = (forward["threads"], forward["shared"], backward["shared"])
    ours, bare = map(float, stubs.call(program, *x.shape, *launch).split())
    theirs = median_time(step)
    print(f"host time of a forward and backward of the softmax, {tuple(x.shape)}:")
    print(f"  stubs                  {ours:7.2f} us")
    print(f"  bare cudaLaunchKernel  {bare:7.2f} us  (stubs: {ours / bare:.2f} times; at most 1.2)")
    print(f"  torch.compile          {theirs:7.2f} us  (stubs: {ours / theirs:.3f}; at most 0.1)")
    if ours > 1.2 * bare or ours > 0.1 * theirs:
        raise AssertionError("a target is missed")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--graphopt", default="build/graphopt", help="the command")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="build there, and keep the files")
    args = parser.parse_args()
    if not torch.cuda.is_available() or not stubs.toolkit():
        parser.error("this needs a GPU and the CUDA toolkit")
    print(
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, Triton {triton.__version__}"
    )
    names = [
        n for n in functions.PROGRAMS if n != "hopper" or torch.cuda.get_device_capability()[0] == 9
    ]
    failures: list[str] = []
    x = stubs.placed(functions.PROGRAMS["softmax"].inputs(8), "cuda")["x"]
    with tempfile.TemporaryDirectory() as temporary:
        root = args.keep or Path(temporary)
        with ProcessPoolExecutor(len(names), get_context("spawn")) as pool:
            runs = {n: pool.submit(check_program, n, args.graphopt, root / n) for n in names}
            with noting(failures, "torch.compile"):
                step = compiled_step(x)
            for name, run in runs.items():
                with noting(failures, name):
                    summary, faults = run.result()
                    verdict = "FAILED" if faults else "replay identical; compute-sanitizer clean"
                    print(f"{name}: {summary}; {verdict}", flush=True)
                    failures += [f"{name}, {fault}" for fault in faults]
        with noting(failures, "host time"):
            check_host_time(root / "softmax", x, step)
    for failure in failures:
        print(f"FAILED: {failure}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())

"""Checks the CUDA stubs on a GPU, and times them.

    PYTHONPATH=tools/python python tools/bench/cuda/check.py [--graphopt build/graphopt]

Each program becomes a C executable that holds no Python. Its results are compared with eager
PyTorch's, its CUDA graph is replayed, and it is run under compute-sanitizer. Exits with 1 if any of
that fails, or a target for the host's time is missed.
"""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import programs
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


def check_program(name: str, graphopt: str, folder: Path) -> str:
    program = programs.PROGRAMS[name]
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    torch.manual_seed(0)
    example = stubs.placed(program.inputs(program.batches[0]), "cuda")
    graph = stubs.capture(program.function, example, len(program.batches) > 1, folder)
    arch = "sm_{}{}".format(*torch.cuda.get_device_capability())
    module = stubs.write_stubs(graphopt, graph, arch, folder)
    driver = stubs.build(folder, "driver", [stubs.HERE / "driver.c"], libraries())
    sanitizer = shutil.which("compute-sanitizer") or f"{stubs.toolkit()}/bin/compute-sanitizer"
    shared = max(config["shared"] for config in configs_of(module))
    if name == "large_tiles" and shared <= 48 * 1024:
        raise AssertionError(f"its kernel needs only {shared} bytes of shared memory")
    worst = 0.0
    for batch in program.batches:
        inputs = stubs.placed(program.inputs(batch), "cuda")
        case = stubs.Case(program.function, inputs, module, folder / f"batch-{batch}")
        for config in range(max(len(kernel["configs"]) for kernel in module["kernels"])):
            stubs.call(driver, *case.arguments(config))
            worst = max(worst, case.check(program.tolerance))
            if batch in program.batches[:2]:
                stubs.call(sanitizer, "--error-exitcode=1", driver, *case.arguments(config))
    figures = json.loads((folder / "report.json").read_text())["cuda"]
    steps = ", ".join(f"{figures[k]} {k}" for k in ("launches", "copies", "fills", "callbacks"))
    return (
        f"matches eager to {worst:.1e} at batch {program.batches}; replay identical; "
        f"compute-sanitizer clean; {steps}; {shared} B shared"
    )


def compiled_time(x: torch.Tensor) -> float:
    """torch.compile at its best: static sizes, and no false writes to copy for."""
    function = torch.compile(programs.softmax_without_false_writes, fullgraph=True, dynamic=False)
    dy = torch.randn_like(x)
    times = []
    for _ in range(31):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(100):
            torch.autograd.grad(function(x), x, dy)
        times.append((time.perf_counter() - start) * 1e6 / 100)
    return statistics.median(times)


def check_host_time(folder: Path) -> bool:
    x = stubs.placed(programs.PROGRAMS["softmax"].inputs(8), "cuda")["x"]
    forward, backward = configs_of(json.loads((folder / "graph.json").read_text()))
    program = stubs.build(folder, "host_time", [stubs.HERE / "host_time.c"], libraries())
    launch = (forward["threads"], forward["shared"], backward["shared"])
    ours, bare = map(float, stubs.call(program, *x.shape, *launch).split())
    theirs = compiled_time(x)
    print(f"host time of a forward and backward of the softmax, {tuple(x.shape)}:")
    print(f"  stubs                  {ours:7.2f} us")
    print(f"  bare cudaLaunchKernel  {bare:7.2f} us  (stubs: {ours / bare:.2f} times; at most 1.2)")
    print(f"  torch.compile          {theirs:7.2f} us  (stubs: {ours / theirs:.3f}; at most 0.1)")
    return ours <= 1.2 * bare and ours <= 0.1 * theirs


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
        n for n in programs.PROGRAMS if n != "hopper" or torch.cuda.get_device_capability()[0] == 9
    ]
    failed = []
    with tempfile.TemporaryDirectory() as temporary:
        root = args.keep or Path(temporary)
        with ProcessPoolExecutor(len(names), get_context("spawn")) as pool:
            runs = {n: pool.submit(check_program, n, args.graphopt, root / n) for n in names}
            for name, run in runs.items():
                try:
                    print(f"{name}: {run.result()}", flush=True)
                except Exception:
                    failed.append(name)
                    print(f"{name}: FAILED\n{traceback.format_exc()[-2000:]}", flush=True)
        fast = "softmax" not in failed and check_host_time(root / "softmax")
    return 0 if fast and not failed else 1


if __name__ == "__main__":
    sys.exit(main())

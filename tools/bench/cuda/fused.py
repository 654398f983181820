"""Runs whole models from C on a GPU, beside torch.compile.

    PYTHONPATH=tools/python python tools/bench/cuda/fused.py [--time] [MODEL[:BATCH] ...]

Each model of networks.py is captured, partitioned, fused and linked with driver.c. Its loss,
gradients and buffers are compared with torch.compile's, launched directly and as a CUDA graph, and
it is run under compute-sanitizer. `example` trains examples/cuda/gpt.py both ways. Exits with 1 if
any of that fails, or with --time if a target is missed.
"""

import argparse
import contextlib
import fcntl
import functools
import gc
import json
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import networks
import stubs
import torch
from stubs import Json, Tensors

SEED = 1234


def linking() -> list[str]:
    """With the cuBLAS and cuDNN that PyTorch uses, where those are pip's."""
    flags = ["-O1", "-Wl,--as-needed", *stubs.pip_headers()]
    for name in ("cublasLt", "cudnn"):
        found = stubs.from_pip(f"lib/lib{name}.so.*")
        flags += [str(found[0]), f"-Wl,-rpath,{found[0].parent}"] if found else [f"-l{name}"]
    folder = f"{stubs.toolkit()}/lib64"
    return [*flags, f"-L{folder}", f"-Wl,-rpath,{folder}", "-lcudart"]


def fuse(graph: Path, fused: Path, options: argparse.Namespace) -> None:
    command = [sys.executable, "-m", "graphopt.aot", "--fuse", f"--jobs={options.jobs}"]
    stubs.call(*command, graph, "-o", fused)


def distance(a: torch.Tensor, b: torch.Tensor) -> float:
    return float((a.cuda().double() - b.cuda().double()).norm())


class Run:
    """One model at one batch size, and its folder."""

    def __init__(self, case: str, options: argparse.Namespace) -> None:
        self.name, _, batch = case.partition(":")
        self.spec, self.options = networks.MODELS[self.name], options
        self.batch = int(batch or self.spec.batch)
        self.case = f"{self.name}:{self.batch}"
        self.folder = options.keep / f"{self.name}-{self.batch}"
        self.folder.mkdir(parents=True, exist_ok=True)

    def say(self, text: str) -> None:
        print(f"{self.case}: {text}", flush=True)

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        with open(self.options.lock or self.options.keep / "lock", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            time.sleep(0.3)  # for the others' queued work to drain
            yield

    def stepper(self, batch: int, **how: Any) -> tuple[Callable[[], Any], Tensors]:
        """A forward and backward, and the tensors that it takes by their names in a graph."""
        model, inputs = networks.build(self.name, batch)
        loss = self.spec.loss
        function = torch.compile(lambda model, x: loss(model, *x), fullgraph=True, **how)
        weights = list(model.parameters())

        def step() -> Any:
            for weight in weights:
                weight.grad = None
            result = function(model, inputs)
            result.backward()
            return result.detach()

        state = [*model.named_parameters(remove_duplicate=False), *model.named_buffers()]
        named = {f"model.{name}": tensor for name, tensor in state}
        return step, named | {f"x.{i}": x for i, x in enumerate(inputs)}

    def results(self, batch: int, **how: Any) -> Tensors:
        step, named = self.stepper(batch, **how)
        torch.manual_seed(SEED)
        loss = step()
        found = {f"grad {k}": t.grad for k, t in named.items() if t.grad is not None}
        found |= {k: t for k, t in named.items() if not t.requires_grad} | {"loss": loss}
        return {name: tensor.cpu() for name, tensor in found.items()}

    def build(self) -> None:
        """A fused file that is already in the folder is used as it is."""
        from graphopt.capture import capturing

        graphopt, folder, fused = self.options.graphopt, self.folder, self.folder / "fused.json.gz"
        if not fused.exists():
            if not (folder / "000-joint.json").exists():
                with capturing(folder, codegen=False):
                    self.stepper(self.batch)[0]()
                torch._dynamo.reset()
                torch.cuda.empty_cache()
            plan = ["--passes=partition", *self.spec.options]
            stubs.call(graphopt, *plan, folder / "000-joint.json", "-o", folder)
            start = time.perf_counter()
            fuse(folder / "graph.json", fused, self.options)
            self.say(f"fused in {time.perf_counter() - start:.0f} s")
        report = f"--report={folder}/report.json"
        emit = ["--emit=cuda", "--cuda-workspace-outputs", *self.spec.options]
        stubs.call(graphopt, *emit, report, fused, "-o", folder)
        self.figures: Json = json.loads((folder / "report.json").read_text())["cuda"]
        self.say(str(self.figures))
        self.driver = stubs.build(folder, "driver", [stubs.HERE / "driver.c"], linking())
        linked = stubs.call("ldd", self.driver)
        if self.figures["callbacks"] or "libtorch" in linked or "libpython" in linked:
            raise AssertionError(f"it needs {self.figures['callback_ops']} and links\n{linked}")

    def write_inputs(self, batch: int) -> dict[str, str]:
        """Returns the files that the driver will write, by the names that `results` uses."""
        named, files = self.stepper(batch)[1], {"loss": "out-0-0"}
        forward, backward = stubs.read_module(self.folder / "fused.json.gz")["graphs"][-2:]
        given = {"seed": torch.tensor([SEED]), "tangents_1": torch.ones(1)}
        for half, graph in enumerate((forward, backward)):
            for position, node in enumerate(n for n in graph["nodes"] if n["op"] == "input"):
                name = node.get("target", node["name"])
                tensor = (given if half else given | named).get(name)
                if tensor is None:
                    continue
                raw = tensor.detach().cpu().contiguous().view(-1).view(torch.uint8)
                raw.numpy().tofile(self.folder / f"in-{half}-{position}")
                if name in named:
                    files |= {f"grad {name}": f"out-1-{position}", name: f"after-0-{position}"}
        return files

    def check(self, batch: int) -> None:
        """A result may be twice as far from torch.compile's as eager's is."""
        files = self.write_inputs(batch)
        self.sizes = [batch] if self.spec.dynamic else []
        stubs.call(self.driver, self.folder, "atomics", *self.sizes)
        theirs = self.results(batch)
        eager = theirs if self.spec.random else self.results(batch, disable=True)
        torch.cuda.empty_cache()
        rounding = max(torch.finfo(self.spec.dtype).eps / 2, 1e-4)
        gradients = [name for name in theirs if name.startswith("grad ") and name in files]
        whole = sum(distance(theirs[name], torch.zeros(())) ** 2 for name in gradients) ** 0.5
        faults = []
        for kind in ("out", "replay"):
            errors = {}
            for name in theirs.keys() & files.keys():
                want, path = theirs[name], self.folder / files[name].replace("out", kind)
                errors[name] = distance(stubs.read_tensor(path, want), want)
                allowed = 2 * distance(eager[name], want) + rounding * float(want.double().norm())
                if not errors[name] <= allowed + 1e-7 * whole:
                    faults.append(f"{kind} {name} is off by {errors[name]:.3g}, over {allowed:.3g}")
            ours = sum(errors[name] ** 2 for name in gradients) ** 0.5 / whole
            scale = sum(distance(eager[n], theirs[n]) ** 2 for n in gradients) ** 0.5 / whole
            self.say(
                f"batch {batch}, {kind}: loss {theirs['loss']:.4f} off by {errors['loss']:.1e}; "
                f"{len(gradients)} gradients off by {ours:.1e} (eager's by {scale:.1e})"
            )
        if faults:
            raise AssertionError("\n".join(faults[:12]))

    def median_ms(self, step: Callable[[], Any]) -> float:
        """As driver.c times a step."""
        times = []
        with self.alone():
            for _ in range(9):
                torch.cuda.synchronize()
                start = time.perf_counter()
                for _ in range(5):
                    step()
                torch.cuda.synchronize()
                times.append((time.perf_counter() - start) * 1e3 / 5)
        return statistics.median(times)

    def until_first_step(self, *command: object) -> float:
        start = time.perf_counter()
        with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE) as process:
            if not process.stdout or b"stepped\n" not in process.stdout:
                raise AssertionError(f"{command} exited with {process.wait()} before a step")
            return time.perf_counter() - start

    def time(self) -> None:
        step = self.stepper(self.batch)[0]
        gc.collect()
        torch._C._cuda_clearCublasWorkspaces()  # they count, as our scratch memory does
        weights = torch.cuda.memory_allocated()
        step()
        torch.cuda.reset_peak_memory_stats()
        compiled = self.median_ms(step)
        peak, workspace = (
            torch.cuda.max_memory_allocated() - weights,
            self.figures["workspace_bytes"],
        )
        del step
        torch.cuda.empty_cache()
        with self.alone():
            direct, replayed = map(float, stubs.call(self.driver, self.folder, "time").split())
        self.say(f"torch.compile {compiled:.2f} ms; stubs {direct:.2f}, as a graph {replayed:.2f}")
        self.say(f"torch.compile {peak / 2**20:.0f} MiB; stubs {workspace / 2**20:.0f}")
        ours = min(direct, replayed)
        targets = {"time": (ours / compiled, 1.05), "memory": (workspace / peak, 1.0)}
        if self.batch == 1:
            step = self.stepper(1, mode="reduce-overhead")[0]
            for _ in range(3):
                step()
            graphed = self.median_ms(step)
            self.say(f"reduce-overhead {graphed:.2f} ms")
            targets = {"time": (ours / compiled, 0.5), "time with graphs": (ours / graphed, 1.0)}
        if self.options.start:
            with self.alone():
                quick = self.until_first_step(self.driver, self.folder, "once")
                slow = self.until_first_step(sys.executable, __file__, "--one-step", self.case)
            self.say(f"first step: torch.compile {slow:.1f} s; stubs {quick:.2f}")
            targets["start"] = (quick / slow, 0.1)
        self.say(", ".join(f"{k} {r:.3f} (at most {most})" for k, (r, most) in targets.items()))
        if any(ratio > most for ratio, most in targets.values()):
            raise AssertionError("a target is missed")

    def sanitize(self) -> None:
        stubs.sanitize(self.driver, self.folder, "once", *self.sizes)
        self.say("compute-sanitizer is clean")

    def stages(self) -> list[Callable[[], None]]:
        batches = [self.batch, self.batch + 12][: 1 + self.spec.dynamic]
        checks: list[Callable[[], None]] = [functools.partial(self.check, n) for n in batches]
        timed = self.options.time and self.name in networks.REAL
        return [*checks, *([self.time] if timed else []), self.sanitize]


def train_example(options: argparse.Namespace) -> None:
    """The commands of docs/cuda.md."""
    folder, text = options.keep / "example", stubs.EXAMPLES / "gpt.py"
    weights, module = folder / "initial.safetensors", [sys.executable, "-m"]
    theirs = stubs.call(*module, "graphopt.capture", "-o", folder, text, text, weights)
    stubs.call(options.graphopt, "--passes=partition", folder / "000-joint.json", "-o", folder)
    for name, graph in {"gpt": "graph.json", "adamw": "001-inference.json"}.items():
        fused = folder / f"{name}-fused.json.gz"
        if not fused.exists():
            fuse(folder / graph, fused, options)
        emit = [options.graphopt, "--emit=cuda", f"--cuda-name={name}"]
        stubs.call(*emit, fused, "-o", folder / name)
    sources = [stubs.EXAMPLES / "train_gpt.c", *folder.glob("*/*.c")]
    includes = [f"-I{folder}/gpt", f"-I{folder}/adamw", f"-isystem{stubs.toolkit()}/include"]
    program = folder / "train_gpt"
    stubs.call(
        "cc", *stubs.WARNINGS, *includes, *sources, "-o", program, *linking(), "-lcjson", "-lm"
    )
    ours = stubs.call(program, text, weights, folder / "trained.safetensors")
    a, b = ([float(line.split()[-1]) for line in said.splitlines()] for said in (ours, theirs))
    worst = max(abs(x - y) for x, y in zip(a, b, strict=True))
    print(f"example: loss {a[0]} to {a[-1]} in {len(a)} steps, within {worst:.4f} of PyTorch's")
    if not worst < 0.01:
        raise AssertionError(f"the losses are {a}, but PyTorch's are {b}")


def passes(stage: Callable[[], None], case: str) -> bool:
    try:
        stage()
    except Exception:
        print(f"FAILED: {case}:\n{traceback.format_exc()}", flush=True)
        return False
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    every = [*networks.MODELS, *(f"{name}:1" for name in networks.REAL), "example"]
    add = parser.add_argument
    add("cases", nargs="*", default=every, metavar="MODEL[:BATCH]")
    add("--time", action="store_true", help="compare the time and memory of a step")
    add("--start", action="store_true", help="with --time, also the time until the first step")
    add("-j", "--jobs", type=int, default=8, help="processes that compile kernels")
    add("--graphopt", default="build/graphopt", help="the command")
    add("--keep", type=Path, metavar="DIR", help="build there, and keep the files")
    add("--lock", metavar="FILE", help="locked while timing, for runs that share a GPU")
    add("--one-step", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not torch.cuda.is_available() or not stubs.toolkit():
        parser.error("this needs a GPU and the CUDA toolkit")
    verdicts = []
    with tempfile.TemporaryDirectory() as temporary:
        options.keep = options.keep or Path(temporary)
        for case in options.cases:
            torch._dynamo.reset()
            if case == "example":
                verdicts.append(passes(lambda: train_example(options), case))
                continue
            run = Run(case, options)
            if options.one_step:
                run.stepper(run.batch)[0]().item()
                print("stepped", flush=True)
                continue
            run.say(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
            verdicts.append(passes(run.build, case))
            verdicts += [passes(stage, case) for stage in run.stages()] if verdicts[-1] else []
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())

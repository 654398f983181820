"""Peak memory and step time under `max_peak` on a GPU, beside stock torch.compile and Liger.

    pip install liger-kernel
    python tools/bench/training.py -o out [--only llama,whisper]
    python tools/bench/training.py -o out --device cpu --only llama    # tiny, to try the script

A peak is `max_memory_allocated` less the weights and the optimizer's state, over all the steps.
Each run has a process of its own. They compile side by side, and then take turns to be timed.
"""

import argparse
import fcntl
import hashlib
import json
import multiprocessing
import os
import statistics
import time
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")

import tasks
import torch
from harness import header, row
from torch._inductor.compile_fx import compile_fx
from torch._inductor.fx_passes import pad_mm
from torch._inductor.runtime.triton_heuristics import CachingAutotuner

import graphopt.torch

Result = dict[str, Any]
MIB = 1 << 20
TIMED = 5  # steps
CAP = 4096 * MIB  # on the memory of the task "capped"
# By task: "stock", "checkpointing" under stock, "liger" in eager with checkpointing, "graphopt"
# with no limit, or a limit: in MiB, or as a multiple of the peak of the task's first run.
RUNS: dict[str, list[str]] = {
    "llama": ["liger", "0.9x", "1x", "2x", "stock", "graphopt"],
    "lora": ["liger", "0.9x", "1x", "2x"],
    "qwen": ["liger", "0.9x", "1x", "2x"],
    "dpo": ["liger", "1x"],
    "micro-batches": ["liger", "1x", "1.5x", "2x"],
    "blocks": ["checkpointing", "1x"],
    "whisper": ["checkpointing", "1x", "1907", "3500", "5500"],
    "convnext": ["stock", "graphopt", "1900", "3000", "4500"],
    "trainer": ["1200", "2000", "3200"],
    "capped": ["stock", "auto"],
}


def share_tuning(directory: Path) -> None:
    """Inductor times a kernel's variants, and a matrix product with and without padding.

    That is noisy, and can put several percent of time, or a padded copy of the logits, between
    identical programs. So each such question is settled once, for all configurations.
    """
    directory.mkdir(exist_ok=True)
    torch._inductor.config.triton.unique_kernel_names = False
    tune, should_pad = CachingAutotuner.benchmark_all_configs, pad_mm.should_pad

    def once(key: object, settle: Callable[[], Any]) -> Any:
        path = directory / hashlib.sha256(repr(key).encode()).hexdigest()
        with path.open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if not path.read_text():
                file.write(json.dumps(settle()))
                file.flush()
        return json.loads(path.read_text())

    def shared_tuning(tuner: Any, *args: Any, **kwargs: Any) -> dict[Any, float]:
        key = (tuner.fn.src, [str(launcher.config) for launcher in tuner.launchers])
        times = once(key, lambda: list(tune(tuner, *args, **kwargs).values()))
        return dict(zip(tuner.launchers, times, strict=True))

    def shared_padding(match: Any, left: Any, right: Any, op: Any, **bias: Any) -> Any:
        key = (str(op), [(x.shape, x.stride(), x.dtype) for x in (left, right)])
        return once(key, lambda: bool(should_pad(match, left, right, op, **bias)))

    CachingAutotuner.benchmark_all_configs, pad_mm.should_pad = shared_tuning, shared_padding


class Run:
    """One task under one setting. `room` bounds how many large steps run at once."""

    def __init__(self, task: str, setting: str, options: argparse.Namespace, room: Any) -> None:
        self.task, self.setting, self.device, self.room = task, setting, options.device, room
        self.result: Result = {"task": task, "setting": setting, "peaks": []}
        self._peer = options.o / f"{task}-{RUNS[task][0]}.json"
        self._has_room = False
        self._times: list[float] = []

    def _enable(self) -> None:
        if self.setting.endswith("x"):
            while not (self._peer.exists() and self._peer.read_text()):
                time.sleep(0.2)
            peak = max(json.loads(self._peer.read_text())["peaks"], default=99)
            self.result["limit"] = int(float(self.setting[:-1]) * peak)
        elif self.setting.isdigit():
            self.result["limit"] = int(self.setting)
        if "limit" in self.result:
            graphopt.torch.enable(max_peak=self.result["limit"] * MIB)
        elif self.setting in ("auto", "graphopt"):
            graphopt.torch.enable(max_peak="auto" if self.setting == "auto" else None)

    def _backend(self, graph: torch.fx.GraphModule, inputs: Any) -> Any:
        self.leave()
        compiled: Any = compile_fx(graph, inputs)
        torch.cuda.empty_cache()

        def call(*args: Any) -> Any:
            self._has_room = self._has_room or self.room.acquire()
            return compiled(*args)

        return call

    def _build(self) -> None:
        self.model, self._loss = tasks.build(self.task, self.setting == "liger", self.device)
        if self.setting in ("checkpointing", "liger"):
            self.model.gradient_checkpointing_enable({"use_reentrant": False})
        if self.task != "blocks" and self.setting != "liger":
            is_large = self.task not in ("whisper", "capped", "convnext")
            backend: Any = self._backend if is_large else "inductor"
            self._loss = torch.compile(self._loss, backend=backend)

    def _note_peak(self, model: Any, optimizer: Any = None) -> None:
        if self.device == "cpu":
            return
        state = [
            t for part in (optimizer.state if optimizer else {}).values() for t in part.values()
        ]
        kept = sum(tensor.nbytes for tensor in (*model.parameters(), *state) if tensor.is_cuda)
        self.result["peaks"].append(round((torch.cuda.max_memory_allocated() - kept) / MIB))
        torch.cuda.reset_peak_memory_stats()

    def step(self) -> None:
        self.model.zero_grad()
        for _ in range(2 if self.task == "micro-batches" else 1):
            (loss := self._loss()).backward()
        self._last_loss = loss.detach()

    def warm_up(self) -> None:
        """Until two steps in a row have compiled nothing: a limit compiles again."""
        if self.task == "trainer":
            self._enable()
            self.result["loss"] = tasks.train(self.device, self._note_peak)
            return
        if self.task == "capped" and self.device != "cpu":
            torch.cuda.set_per_process_memory_fraction(CAP / torch.cuda.mem_get_info()[1])
        self._build()
        self._enable()
        optimizer = torch.optim.AdamW(self.model.parameters()) if self.task == "capped" else None
        graphs: list[int] = []
        while len(graphs) < (20 if optimizer else 3) or graphs[-1] != graphs[-3]:
            self.step()
            self._note_peak(self.model, optimizer)
            if optimizer:
                optimizer.step()
            self.leave()
            graphs.append(torch._dynamo.utils.counters["stats"]["unique_graphs"])
        norms = [p.grad.float().norm() for p in self.model.parameters() if p.grad is not None]
        self.result.update(loss=float(self._last_loss), gradient=float(torch.stack(norms).norm()))
        self.model.zero_grad()

    def leave(self) -> None:
        torch.cuda.empty_cache()
        if self._has_room:
            self._has_room = False
            self.room.release()

    def time(self) -> None:
        """The first step fills the allocator's cache, and is not counted."""
        times: list[float] = []
        while len(times) <= TIMED or sum(times) < 0.7:
            start = time.perf_counter()
            self.step()
            if self.device != "cpu":
                torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
        self.model.zero_grad()
        self.leave()
        self._times += times[1:]
        self.result["milliseconds"] = round(1000 * statistics.median(self._times), 1)


def work(task: str, setting: str, options: argparse.Namespace, shared: Any) -> None:
    room, ready, timing, turn = shared
    torch.set_num_threads(1)
    torch._functorch.config.force_non_lazy_backward_lowering = True  # before it takes room
    warnings.simplefilter("error", graphopt.torch.FallbackWarning)
    share_tuning(options.o / "tuning")
    run = Run(task, setting, options, room)
    save = (options.o / f"{task}-{setting}.json").write_text
    try:
        try:
            run.warm_up()
        finally:
            run.leave()
            save(json.dumps(run.result))
            ready.release()
        if task not in ("trainer", "capped"):
            timing.wait()
            for _ in range(options.turns):
                with turn:
                    run.time()
                time.sleep(0.1)  # so that another takes the next turn
    except torch.OutOfMemoryError:
        run.result["error"] = "out of memory"
    except Exception:
        traceback.print_exc()
        run.result["error"] = "failed"
    save(json.dumps(run.result))
    print(json.dumps(run.result), flush=True)


def time_all(timing: Any, workers: list[Any]) -> None:
    timing.set()
    for worker in workers:
        worker.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", type=Path, required=True, help="a folder for the results")
    parser.add_argument("--only", default=",".join(RUNS), help="tasks, or runs such as llama-2x")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--seconds", type=float, default=3600, help="to wait for the compiles")
    parser.add_argument("--turns", type=int, default=3, help="how often each is timed")
    options = parser.parse_args()
    options.o.mkdir(parents=True, exist_ok=True)
    wanted = set(options.only.split(","))
    runs = [(t, s) for t in RUNS for s in RUNS[t] if {t, f"{t}-{s}"} & wanted]

    context = multiprocessing.get_context("spawn")
    shared = (context.Semaphore(7), context.Semaphore(0), context.Event(), context.Lock())
    workers = [context.Process(target=work, args=(*run, options, shared)) for run in runs]
    for worker in workers:
        worker.start()
    deadline = time.monotonic() + options.seconds
    if not all(shared[1].acquire(timeout=max(0, deadline - time.monotonic())) for _ in workers):
        print("Some runs did not compile in time, and are left out.")
    for (task, setting), worker in zip(runs, workers, strict=True):
        if not (options.o / f"{task}-{setting}.json").exists():
            worker.kill()
    time_all(shared[2], workers)

    columns = ("Limit, MiB", "Peak", "Last step's", "Step, ms", "Loss", "Gradient norm")
    header("Task", "Setting", *columns)
    for task, setting in runs:
        path = options.o / f"{task}-{setting}.json"
        r = json.loads(path.read_text()) if path.exists() else {"error": "late"}
        peaks = r.get("peaks") or [""]
        figures = (r.get(key, "") for key in ("milliseconds", "loss", "gradient"))
        row(task, setting, r.get("limit", ""), r.get("error") or max(peaks), peaks[-1], *figures)


if __name__ == "__main__":
    main()

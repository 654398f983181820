"""Peak memory and step time under `max_peak` on a GPU, beside stock torch.compile.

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
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")

import models
import torch
import transformers
from harness import header, row
from torch._inductor.compile_fx import compile_fx
from torch._inductor.fx_passes import pad_mm
from torch._inductor.runtime.triton_heuristics import CachingAutotuner

import graphopt.torch

Result = dict[str, Any]
MIB = 1 << 20
WARM_UP, TIMED = 6, 9  # steps
CAP = 4096 * MIB  # on the memory of the task "capped"
# By task: "stock", "checkpointing" under stock, "graphopt" with no limit, a limit in MiB, or
# "as low" as checkpointing's peak.
RUNS: dict[str, list[str | int]] = {
    "llama": ["stock", "graphopt", 7700, 11000, 15000],
    "lora": [6400, 9000, 13000],
    "micro-batches": [9000, 12000, 16000],
    "blocks": ["checkpointing", "as low"],
    "whisper": ["checkpointing", 1907, 3500, 5500],
    "convnext": ["stock", "graphopt", 1900, 3000, 4500],
    "trainer": [2600, 3400, 4200],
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

    def __init__(self, task: str, setting: str | int, device: str, room: Any) -> None:
        self.task, self.setting, self.device, self.room = task, setting, device, room
        self.result: Result = {"task": task, "setting": setting, "peaks": []}
        self.session, self._has_room = None, False
        if setting not in ("stock", "checkpointing"):
            limit = f"{setting}MiB" if isinstance(setting, int) else setting
            self.session = graphopt.torch.enable(max_peak=None if limit == "graphopt" else limit)

    def _backend(self, graph: torch.fx.GraphModule, inputs: Any) -> Any:
        self._leave()
        compiled: Any = compile_fx(graph, inputs)
        torch.cuda.empty_cache()

        def call(*args: Any) -> Any:
            self._has_room = self._has_room or self.room.acquire()
            return compiled(*args)

        return call

    def _build(self) -> Callable[[], Any]:
        """Sets `model`, and returns the loss of one batch."""
        device, is_tiny = self.device, self.device == "cpu"
        if self.task == "convnext":
            self.model = model = models.convnext(device)
            images = torch.randn(2 if is_tiny else 128, 3, 224, 224, device=device).bfloat16()
            labels = torch.randint(1000, images.shape[:1], device=device)
            return torch.compile(lambda: torch.nn.functional.cross_entropy(model(images), labels))
        if self.task == "whisper":
            self.model = model = models.whisper(device)
            audio = torch.randn(2 if is_tiny else 32, 80, 3000, device=device).bfloat16()
            batch = {
                "input_features": audio,
                "labels": torch.randint(50000, (len(audio), 128), device=device),
            }
        else:
            size = "small" if self.task == "capped" else "llama"
            self.model = model = models.language_model(size, device, lora=self.task == "lora")
            shape = (4, 96) if is_tiny else (16, 1024) if size == "small" else (8, 2048)
            tokens = torch.randint(model.config.vocab_size, shape, device=device)
            batch = {"input_ids": tokens, "labels": tokens}
        if self.setting == "checkpointing":
            model.gradient_checkpointing_enable({"use_reentrant": False})
        if self.task == "blocks":
            for block in model.model.layers:
                block.compile()
            head = torch.compile(
                lambda x: model.loss_function(model.lm_head(x), tokens, model.vocab_size)
            )
            return lambda: head(model.model(tokens).last_hidden_state)
        is_large = self.task not in ("whisper", "capped")
        return torch.compile(
            lambda: model(**batch).loss, backend=self._backend if is_large else "inductor"
        )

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
        for _ in range(2 if self.task == "micro-batches" else 1):
            (loss := self._loss()).backward()
        self._last_loss = loss.detach()

    def warm_up(self) -> None:
        if self.task == "trainer":
            return self._train()
        if self.task == "capped" and self.device != "cpu":
            torch.cuda.set_per_process_memory_fraction(CAP / torch.cuda.mem_get_info()[1])
        self._loss = self._build()
        optimizer = torch.optim.AdamW(self.model.parameters()) if self.task == "capped" else None
        for _ in range(20 if optimizer else WARM_UP):
            self.model.zero_grad()
            self.step()
            self._note_peak(self.model, optimizer)
            if optimizer:
                optimizer.step()
            self._leave()
        norms = [p.grad.float().norm() for p in self.model.parameters() if p.grad is not None]
        self.result.update(loss=float(self._last_loss), gradient=float(torch.stack(norms).norm()))
        self.model.zero_grad()
        return torch.cuda.empty_cache()

    def _leave(self) -> None:
        torch.cuda.empty_cache()
        if self._has_room:
            self._has_room = False
            self.room.release()

    def _train(self) -> None:
        """Hugging Face's Trainer, on lengths that vary fourfold."""
        model, unit = (
            models.language_model("small", self.device),
            8 if self.device == "cpu" else 128,
        )
        lengths = iter([4, 2, 6, 3, 8, 5, 2, 7, 8, 4] * 4)

        def collate(rows: list[int]) -> dict[str, torch.Tensor]:
            tokens = torch.randint(model.config.vocab_size, (len(rows), unit * next(lengths)))
            return {"input_ids": tokens, "labels": tokens.clone()}

        def note_peak(*_: Any, optimizer: Any, **__: Any) -> None:
            self._note_peak(model, optimizer)

        callback = transformers.TrainerCallback()
        vars(callback)["on_pre_optimizer_step"] = note_peak
        arguments = transformers.TrainingArguments(
            max_steps=24,
            per_device_train_batch_size=16,
            torch_compile=True,
            save_strategy="no",
            disable_tqdm=True,
        )
        dataset: Any = list(range(16 * 24))
        trainer = transformers.Trainer(model, arguments, collate, dataset, callbacks=[callback])
        self.result["loss"] = trainer.train().training_loss

    def time(self) -> None:
        times = []
        for _ in range(TIMED):
            self.model.zero_grad()
            start = time.perf_counter()
            self.step()
            float(
                self._last_loss
                + next(p for p in self.model.parameters() if p.grad is not None).grad.sum()
            )
            times.append(time.perf_counter() - start)
        self.model.zero_grad()
        self._leave()
        self.result["milliseconds"] = round(1000 * statistics.median(times), 1)


def work(task: str, setting: str | int, options: argparse.Namespace, shared: Any) -> None:
    room, ready, timing, turn = shared
    torch.set_num_threads(1)
    torch._functorch.config.force_non_lazy_backward_lowering = True  # before it takes room
    share_tuning(options.o / "tuning")
    peer = options.o / f"{task}-checkpointing.json"
    while setting == "as low" and not (peer.exists() and peer.read_text()):
        time.sleep(1)
    limit = (
        max(json.loads(peer.read_text())["peaks"], default=99) if setting == "as low" else setting
    )
    run = Run(task, limit, options.device, room)
    save = (options.o / f"{task}-{setting}.json").write_text
    try:
        try:
            run.warm_up()
        finally:
            run._leave()
            save(json.dumps(run.result))
            ready.release()
        if task not in ("trainer", "capped"):
            timing.wait()
            with turn:
                run.time()
    except torch.OutOfMemoryError:
        run.result["error"] = "out of memory"
    except Exception:
        traceback.print_exc()
        run.result["error"] = "failed"
    save(json.dumps(run.result))
    print(json.dumps(run.result), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", type=Path, required=True, help="a folder for the results")
    parser.add_argument("--only", default=",".join(RUNS), help="tasks, or runs such as llama-8000")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--seconds", type=float, default=3600, help="to wait for the compiles")
    options = parser.parse_args()
    options.o.mkdir(parents=True, exist_ok=True)
    wanted = set(options.only.split(","))
    runs = [(t, s) for t in RUNS for s in RUNS[t] if {t, f"{t}-{s}"} & wanted]

    context = multiprocessing.get_context("spawn")
    shared = (context.Semaphore(3), context.Semaphore(0), context.Event(), context.Lock())
    workers = [context.Process(target=work, args=(*run, options, shared)) for run in runs]
    for worker in workers:
        worker.start()
    deadline = time.monotonic() + options.seconds
    if not all(shared[1].acquire(timeout=max(0, deadline - time.monotonic())) for _ in workers):
        print("Some runs did not compile in time, and are left out.")
    for (task, setting), worker in zip(runs, workers, strict=True):
        if not (options.o / f"{task}-{setting}.json").exists():
            worker.kill()
    shared[2].set()
    for worker in workers:
        worker.join()

    header("Task", "Setting", "Peak, MiB", "Last step's", "Step, ms", "Loss", "Gradient norm")
    for path in (options.o / f"{task}-{setting}.json" for task, setting in runs):
        r = json.loads(path.read_text()) if path.exists() else {"error": "late", "task": path.stem}
        peaks = r.get("peaks") or [""]
        figures = (r.get(key, "") for key in ("milliseconds", "loss", "gradient"))
        row(r["task"], r.get("setting", ""), r.get("error") or max(peaks), peaks[-1], *figures)


if __name__ == "__main__":
    main()

"""Long sequences under `max_peak`, which may offload, beside hand-made settings and Liger.

    python tools/bench/long_context.py batch -o out      # 8 x 8,192 tokens; needs 60 GB
    python tools/bench/long_context.py longest -o out    # under a cap; needs liger-kernel
    python tools/bench/long_context.py predict -o out    # Llama-8B on 80 GB; needs no GPU

`batch` gives graphopt the peak of each hand-made setting as its limit. The runs compile side by
side, and then take turns to be timed. A peak is `max_memory_allocated` less the weights. Results
that the folder already holds give the limits, so that nothing waits for them.
"""

import argparse
import contextlib
import fcntl
import json
import multiprocessing
import os
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")

import harness
import long_models
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import graphopt.torch

Result = dict[str, Any]
Step = Callable[[], Any]
MIB = 1 << 20
BY_HAND = {  # whether each offloads, and whether it tiles the MLP
    "checkpointed": (False, False),
    "offloaded": (True, False),
    "tiled": (False, True),
    "both": (True, True),
}
CAP = 16384 * MIB
TOKENS = 16384  # the prediction is a multiple of this


@contextlib.contextmanager
def alone(options: argparse.Namespace) -> Iterator[None]:
    with (options.lock or options.o / "lock").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def save(options: argparse.Namespace, name: str, result: Result) -> None:
    (options.o / f"{name}.json").write_text(json.dumps(result) + "\n")
    print(name, json.dumps(result), flush=True)


def load(options: argparse.Namespace, name: str, wait: bool = False) -> Result:
    path = options.o / f"{name}.json"
    while wait and not (path.exists() and path.read_text()):
        time.sleep(0.2)
    return dict(json.loads(path.read_text())) if path.exists() else {}


def measure(model: torch.nn.Module, loss: Step) -> Result:
    """One forward and backward, which leaves the gradients."""
    model.zero_grad()
    torch.cuda.reset_peak_memory_stats()
    start = time.perf_counter()
    (value := loss()).backward()
    torch.cuda.synchronize()
    seconds, peak = time.perf_counter() - start, torch.cuda.max_memory_allocated()
    norms = [p.grad.norm(dtype=torch.float32) for p in model.parameters() if p.grad is not None]
    return {
        "peak": round((peak - sum(p.nbytes for p in model.parameters())) / MIB),
        "reserved": round(torch.cuda.max_memory_reserved() / MIB),
        "milliseconds": round(1000 * seconds),
        "loss": round(value.item(), 4),
        "gradient": round(torch.stack(norms).norm().item(), 4),
    }


def rest(model: torch.nn.Module) -> None:
    model.zero_grad()
    torch.cuda.empty_cache()


def warm_up(model: torch.nn.Module, loss: Step, steps: int) -> Result:
    """Until the last `steps` have compiled nothing."""
    graphs: list[int] = []
    peaks = []
    while len(graphs) <= steps or graphs[-1] != graphs[-1 - steps]:
        result = measure(model, loss)
        rest(model)
        peaks.append(result["peak"])
        graphs.append(torch._dynamo.utils.counters["stats"]["unique_graphs"])
    return result | {"peaks": peaks, "milliseconds": None}


def batch_worker(names: list[str], options: argparse.Namespace, ready: Any, turn: Any) -> None:
    torch.set_num_threads(1)
    warnings.simplefilter("error", graphopt.torch.FallbackWarning)
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = long_models.Llama(long_models.Sizes(layers=options.layers)).bfloat16()
        tokens, targets = torch.randint(len(model.embedding.weight), (2, 8, options.length))
    runs: dict[str, tuple[Step, Result]] = {}

    def prepare(name: str) -> None:
        if name in BY_HAND:
            forward = long_models.by_hand(model, *BY_HAND[name])
            result = warm_up(model, lambda: forward(tokens, targets), 1)
        else:
            peer = name.removeprefix("at-")
            limit = load(options, peer, wait=True)["peak"] if peer in BY_HAND else 1
            session = graphopt.torch.enable(max_peak=limit * MIB)
            forward = torch.compile(model)
            result = warm_up(model, lambda: forward(tokens, targets), 2)
            offloaded = (session.step or {}).get("offloaded_bytes", 0)
            result |= {"limit": limit, "offloaded": round(offloaded / MIB)}
        runs[name] = (lambda: forward(tokens, targets)), result

    for name in names:
        try:
            prepare(name)
        except Exception:
            traceback.print_exc()
        save(options, name, runs[name][1] if name in runs else {})
    ready.set()
    turn.wait()
    for name, (loss, result) in runs.items():
        times = [measure(model, loss)["milliseconds"] for _ in range(options.runs)]
        rest(model)
        save(options, name, result | {"milliseconds": min(times), "times": times})


def batch(options: argparse.Namespace) -> None:
    groups = [[*BY_HAND, "lowest"], *([f"at-{name}"] for name in BY_HAND)]
    groups = [[name for name in options.only or group if name in group] for group in groups]
    context = multiprocessing.get_context("spawn")
    workers = []
    for group in filter(None, groups):
        ready, turn = context.Event(), context.Event()
        process = context.Process(target=batch_worker, args=(group, options, ready, turn))
        process.start()
        workers.append((process, ready, turn))
    deadline = time.monotonic() + options.seconds
    for process, ready, _ in workers:
        if not ready.wait(max(0, deadline - time.monotonic())):
            process.kill()
    with alone(options):
        for process, _, turn in workers:
            if process.is_alive():
                turn.set()
                process.join()
    keys = ("limit", "peak", "milliseconds", "offloaded", "loss", "gradient")
    harness.header("Setting", "Limit, MiB", "Peak", "Step, ms", "Offloaded", "Loss", "Gradient")
    for name in (name for group in groups for name in group):
        harness.row(name, *(load(options, name).get(key) or "" for key in keys))


def capped_lora(liger: bool) -> tuple[Any, Callable[[int], Step]]:
    """Llama-3.2-1B with LoRA, and the loss of one sequence of a given length."""
    import models

    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    torch.cuda.set_per_process_memory_fraction(CAP / torch.cuda.mem_get_info()[1])
    if liger:
        from liger_kernel.transformers import apply_liger_kernel_to_llama

        apply_liger_kernel_to_llama()
    model = models.language_model("llama", "cuda", lora=True)
    if liger:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    else:
        graphopt.torch.drop_logits(model)
    run = model if liger else torch.compile(model)

    def loss_at(length: int) -> Step:
        tokens = torch.randint(model.config.vocab_size, (1, length), device="cuda")
        return lambda: run(input_ids=tokens, labels=tokens).loss

    return model, loss_at


def longest_under_liger(options: argparse.Namespace) -> None:
    """Extends the line through two short lengths, and then looks for the edge in steps of 1,024."""
    model, loss_at = capped_lora(liger=True)
    short, long = (measure(model, loss_at(length))["peak"] for length in (16384, 32768))
    free = (CAP - sum(p.nbytes for p in model.parameters())) / MIB
    length = 1024 * int(16 + 16 * (free - short) / (long - short))
    fits: dict[int, Result | None] = {}
    while not (fits.get(length) and length + 1024 in fits):
        length += 1024 if fits.get(length) else -1024 if length in fits else 0
        rest(model)
        try:
            fits[length] = measure(model, loss_at(length))
        except torch.OutOfMemoryError:
            fits[length] = None
    save(options, "liger", {"length": length, "tried": sorted(fits), **(fits[length] or {})})


def twice_as_long(options: argparse.Namespace) -> None:
    warnings.simplefilter("error", graphopt.torch.FallbackWarning)
    model, loss_at = capped_lora(liger=False)
    length = 2 * load(options, "liger", wait=True)["length"]
    session = graphopt.torch.enable(max_peak="auto")
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad])
    loss, steps = loss_at(length), []
    for compiles in (True, False, True, False):  # a limit plans again after its second step
        with contextlib.nullcontext() if compiles else alone(options):
            steps.append(measure(model, loss))
        optimizer.step()
        offloaded = round((session.step or {}).get("offloaded_bytes", 0) / MIB)
        save(options, "twice", {"length": length, "offloaded": offloaded, "steps": steps})


def longest(options: argparse.Namespace) -> None:
    for name, work in ("liger", longest_under_liger), ("twice", twice_as_long):
        if name in (options.only or [name]):
            process = multiprocessing.get_context("spawn").Process(target=work, args=(options,))
            process.start()
            process.join()


def trace(options: argparse.Namespace) -> None:
    """For `predict`, which captures it. The tensors hold no data, and the length is symbolic."""
    import models

    model = models.language_model("llama-8b", "meta", lora=True)
    head = model.lm_head.weight.nbytes  # the real model does not tie it
    taken = head + sum(p.nbytes * (3 if p.requires_grad else 1) for p in model.parameters())
    save(options, "weights", {"bytes": taken})
    with FakeTensorMode(allow_non_fake_inputs=True):
        model.to_empty(device="cpu")
        tokens = torch.zeros(1, 1 << 18, dtype=torch.long)
        torch._dynamo.mark_dynamic(tokens, 1)
        torch.compile(lambda t: model(input_ids=t, labels=t).loss, fullgraph=True)(tokens)


def predict(options: argparse.Namespace) -> None:
    """The longest sequence that the planner fits beside the weights and Adam's state."""
    joint = options.o / "000-joint.json"
    if not joint.exists():
        capture = (sys.executable, "-m", "graphopt.capture", "-o", options.o)
        harness.run(*capture, __file__, "trace", "-o", options.o)
        joint.write_text(joint.read_text().replace('"cpu"', '"cuda:0"'))
    symbol = json.loads(joint.read_text())["symbols"][0]["name"]
    limit = int(0.85 * ((80 << 30) - load(options, "weights")["bytes"]))  # as "auto" leaves
    command = (options.graphopt, "--passes=chunk,partition", "--memory-model=inductor", "--closest")
    harness.header("Host memory, GiB", "Tokens", "Offloaded, GiB", "Recomputed, of the forward")
    for host in (0, 128):
        limits = (f"--max-peak={limit}", f"--max-offload={host}GiB", joint)
        fitting, too_long, best = 0, 64, {}
        while too_long - fitting > 1:
            middle = (fitting + too_long) // 2
            hint = f"--hint={symbol}={TOKENS * middle}"
            figures = harness.report(*command, hint, *limits, "-o", options.o / "halves")
            if (plan := figures["partition"]["limit"])["met"]:
                fitting, best = middle, plan
            else:
                too_long = middle
        share = f"{best['recomputed_seconds'] / best['forward_seconds']:.0%}"
        harness.row(host, f"{TOKENS * fitting:,}", best.get("offloaded_bytes", 0) >> 30, share)


def main() -> None:
    tasks = {task.__name__: task for task in (batch, longest, predict, trace)}
    parser = harness.command_line(__doc__)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("-o", type=Path, required=True, help="a folder for the results")
    parser.add_argument("--only", nargs="+", help="runs, such as: both at-both lowest")
    parser.add_argument("--layers", type=int, default=16)
    parser.add_argument("--length", type=int, default=8192)
    parser.add_argument("--seconds", type=float, default=3600, help="to wait for the compiles")
    parser.add_argument("--lock", type=Path, help="a file that is locked while steps are timed")
    options = parser.parse_args()
    options.o.mkdir(parents=True, exist_ok=True)
    tasks[options.task](options)


if __name__ == "__main__":
    main()

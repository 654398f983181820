"""Peak memory and step time on a GPU: graphopt with `chunk`, beside Liger with checkpointing.

    pip install liger-kernel
    python tools/bench/liger.py -o out [--tasks llama,lora,qwen,dpo]
    python tools/bench/liger.py --rehearse -o out    # tiny, on the CPU, without Liger's kernels
    python tools/bench/liger.py --plot out/results.json -o chunk.svg

Models have random weights in bfloat16, and a step is a forward and a backward on 8 x 2,048 tokens.
graphopt runs at its lowest limit, at the peer's peak, and at twice that. Each configuration has a
process of its own. They compile side by side, and then take turns to be timed.
"""

import argparse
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

import torch
import transformers
from harness import header, row
from torch.profiler import ProfilerActivity, profile
from transformers import LlamaForCausalLM, Qwen2ForCausalLM

import graphopt.torch

Row = dict[str, Any]
F = torch.nn.functional
MIB, STEPS, BETA = 1 << 20, 5, 0.1
TITLES = {"llama": "Llama-3.2-1B", "lora": "with LoRA", "qwen": "Qwen2-0.5B", "dpo": "DPO"}
# As multiples of the peer's peak. None is the peer itself.
SETTINGS = {"Liger": None, "lowest": 0, "at Liger's peak": 1, "at twice that": 2}
SIZES = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers")
HEADS = ("num_attention_heads", "num_key_value_heads")
LLAMA, QWEN = (128256, 2048, 8192, 16, 32, 8), (151936, 896, 4864, 24, 14, 2)
TINY = (2003, 16, 64, 1, 2, 1)


def causal_attention(_: Any, q: Any, k: Any, v: Any, _mask: Any, **options: Any) -> Any:
    """Under torch.compile, transformers would otherwise build a mask that eager does not."""
    out = F.scaled_dot_product_attention(
        q, k, v, is_causal=True, scale=options["scaling"], enable_gqa=True
    )
    return out.transpose(1, 2).contiguous(), None


class Adapted(torch.nn.Module):
    """A frozen linear layer with a LoRA adapter."""

    def __init__(self, base: torch.nn.Linear, rank: int) -> None:
        super().__init__()
        self.base = base
        self.down = torch.nn.Linear(base.in_features, rank, bias=False)
        self.up = torch.nn.Linear(rank, base.out_features, bias=False)
        torch.nn.init.normal_(self.up.weight, std=0.01)

    def forward(self, x: torch.Tensor) -> Any:
        return self.base(x) + self.up(self.down(x))


def build(task: str, liger: bool, device: str) -> Any:
    if liger:
        from liger_kernel import transformers as patches

        getattr(patches, f"apply_liger_kernel_to_{'qwen2' if task == 'qwen' else 'llama'}")()
    transformers.AttentionInterface.register("causal", causal_attention)
    kind: Any = Qwen2ForCausalLM if task == "qwen" else LlamaForCausalLM
    sizes = TINY if device == "cpu" else QWEN if task == "qwen" else LLAMA
    config = kind.config_class(
        **dict(zip((*SIZES, *HEADS), sizes, strict=True)),
        tie_word_embeddings=True,
        use_cache=False,
        attn_implementation="causal",
    )
    torch.manual_seed(0)
    torch.set_default_dtype(torch.bfloat16)
    with torch.device(device):
        model = kind(config).train()
        if task == "lora":
            model.requires_grad_(False)
            for parent in list(model.model.layers.modules()):
                for name, child in list(parent.named_children()):
                    if isinstance(child, torch.nn.Linear):
                        setattr(parent, name, Adapted(child, min(16, config.hidden_size // 4)))
    torch.set_default_dtype(torch.float32)
    return model


def preference_loss(model: Any, tokens: torch.Tensor) -> torch.Tensor:
    """DPO without a reference model. The first half of the batch is preferred to the second."""
    logits = model.lm_head(model.model(tokens).last_hidden_state).float()
    scores = logits.log_softmax(-1).gather(-1, tokens.roll(-1, 1)[..., None])[..., 0]
    chosen, rejected = scores.sum(1).chunk(2)
    return -F.logsigmoid(BETA * (chosen - rejected)).mean()


def loss_of(task: str, model: Any, liger: bool, tokens: torch.Tensor) -> Callable[[], Any]:
    if task != "dpo":
        return lambda: model(input_ids=tokens, labels=tokens).loss
    if not liger:
        return lambda: preference_loss(model, tokens)
    from liger_kernel.chunked_loss import LigerFusedLinearDPOLoss

    fused = LigerFusedLinearDPOLoss(beta=BETA, use_ref_model=False)
    weight = model.lm_head.weight
    return lambda: fused(weight, model.model(tokens).last_hidden_state, tokens.roll(-1, 1))[0]


def peak_of(step: Callable[[], Any], device: str) -> int:
    """Without what is allocated before the step: the weights."""
    if device == "cpu":
        with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as run:
            step()
        events = sorted(run.profiler.kineto_results.events(), key=lambda event: event.start_ns())
        return int(torch.tensor([event.nbytes() for event in events]).cumsum(0).max())
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return torch.cuda.max_memory_allocated() - before


def prepare(result: Row, device: str, peers: Any, directory: Path) -> Callable[[], Any]:
    """Compiles a configuration, and measures all but its time."""
    task, share = result["task"], SETTINGS[result["setting"]]
    liger = share is None and device != "cpu"
    model = build(task, liger, device)
    shape = (4, 96) if device == "cpu" else (8, 2048)
    generator = torch.Generator().manual_seed(0)
    tokens = torch.randint(model.config.vocab_size, shape, generator=generator).to(device)
    loss = loss_of(task, model, liger, tokens)
    reports: list[Row] = []
    if share is None:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    else:
        while share and task not in peers:
            time.sleep(0.2)
        result["limit"] = share * peers[task] if share else 1
        warnings.simplefilter("error", graphopt.torch.FallbackWarning)
        reports = graphopt.torch.enable(max_peak=result["limit"]).reports
        loss = torch.compile(loss)

    def step() -> Any:
        value = loss()
        value.backward()
        return value.detach()

    def fresh_step() -> None:
        step()
        model.zero_grad()

    start, compiles = time.perf_counter(), [-1] * 3
    while compiles[-3] != len(reports):  # a limit measures the first steps, and compiles again
        fresh_step()
        torch.cuda.empty_cache()
        compiles.append(len(reports))
    result["warm_up_seconds"] = time.perf_counter() - start
    result["peak"] = peak_of(lambda: result.update(loss=float(step())), device)
    norms = [p.grad.float().norm() for p in model.parameters() if p.grad is not None]
    result["gradient_norm"] = float(torch.stack(norms).norm())
    model.zero_grad()
    torch.cuda.empty_cache()
    if reports:
        report, result["compiles"] = reports[-1], len(reports)
        result["predicted"] = report["partition"]["peak_bytes"]
        result["chunk_rows"] = [loop["chunk_rows"] for loop in report["chunk"]["loops"]]
        (directory / f"{task}-{share}.json").write_text(json.dumps(report["partition"], indent=1))
    return fresh_step


def time_steps(step: Callable[[], Any], result: Row, device: str, directory: Path) -> None:
    times = []
    for _ in range(STEPS + 1):
        start = time.perf_counter()
        step()
        if device != "cpu":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    result["milliseconds"] = 1000 * statistics.median(times[1:])
    if device != "cpu" and SETTINGS[result["setting"]] == 1:
        with profile(activities=[ProfilerActivity.CUDA]) as run:
            step()
            torch.cuda.synchronize()
        table = run.key_averages().table(sort_by="self_device_time_total", row_limit=25)
        (directory / f"{result['task']}-kernels.txt").write_text(table)
    torch.cuda.empty_cache()


def work(result: Row, device: str, shared: Any, directory: Path) -> None:
    peers, results, ready, turn, timing = shared
    torch.set_num_threads(1)
    torch._functorch.config.enable_autograd_cache = False  # a hit would leave no report
    try:
        try:
            step = prepare(result, device, peers, directory)
        finally:
            if SETTINGS[result["setting"]] is None:
                peers[result["task"]] = result.get("peak", 4096 * MIB)
            print(json.dumps(result), flush=True)
            ready.release()
        timing.wait()
        with turn:
            time_steps(step, result, device, directory)
    except Exception:
        result["error"] = traceback.format_exc()
        print(result["error"][-1500:], flush=True)
    results.append(result)


def run_all(options: argparse.Namespace) -> list[Row]:
    context = multiprocessing.get_context("spawn")
    manager = context.Manager()
    shared = (manager.dict(), manager.list(), context.Semaphore(0), context.Lock(), context.Event())
    rows = [
        {"task": task, "setting": setting}
        for task in options.tasks.split(",")
        for setting, share in SETTINGS.items()
        if task != "dpo" or share in (None, 1)
    ]
    device = "cpu" if options.rehearse else "cuda"
    workers = [context.Process(target=work, args=(r, device, shared, options.o)) for r in rows]
    for worker in workers:
        worker.start()
    deadline = time.monotonic() + options.patience
    if not all(shared[2].acquire(timeout=max(0, deadline - time.monotonic())) for _ in workers):
        print("Some are still compiling, and may disturb the times of the others.")
    shared[4].set()
    deadline = time.monotonic() + 60
    for worker in workers:
        worker.join(max(0, deadline - time.monotonic()))
        worker.kill()
    done = {(r["task"], r["setting"]): r for r in shared[1]}
    return [done.get((r["task"], r["setting"]), r) for r in rows]


def print_table(results: list[Row]) -> None:
    figures = ("Peak, MiB", "Of Liger's", "Step, ms", "Of Liger's", "Predicted", "Loops x rows")
    header("Model", "Setting", *figures, "Loss", "Gradient norm")
    timed = [result for result in results if "milliseconds" in result]
    peers = {r["task"]: r for r in timed if SETTINGS[r["setting"]] is None}
    for r in timed:
        peer, rows = peers.get(r["task"], r), r.get("chunk_rows", [])
        row(
            TITLES[r["task"]],
            r["setting"],
            f"{r['peak'] / MIB:,.1f}",
            f"{r['peak'] / peer['peak']:.2f}",
            f"{r['milliseconds']:.0f}",
            f"{r['milliseconds'] / peer['milliseconds']:.2f}",
            f"{r['predicted'] / MIB:,.1f}" if "predicted" in r else "",
            ", ".join(f"{rows.count(size)} x {size}" for size in sorted(set(rows))),
            f"{r['loss']:.4f}",
            f"{r['gradient_norm']:.4g}",
        )


def plot(results: list[Row], path: Path) -> None:
    from matplotlib import pyplot

    tasks = list(dict.fromkeys(result["task"] for result in results))
    figure, axes = pyplot.subplots(1, len(tasks), figsize=(2.8 * len(tasks), 3), squeeze=False)
    for task, axis in zip(tasks, axes[0], strict=True):
        for is_peer, style, label in (True, "s", "Liger, checkpointing"), (False, "o-", "graphopt"):
            points = sorted(
                (r["peak"] / MIB / 1024, r["milliseconds"])
                for r in results
                if r["task"] == task and "milliseconds" in r and ("limit" not in r) == is_peer
            )
            axis.plot([x for x, _ in points], [y for _, y in points], style, label=label)
        axis.set(title=TITLES[task], xlabel="peak, GiB", xlim=0)
    axes[0][0].set_ylabel("step, ms")
    axes[0][0].legend(fontsize="small")
    figure.tight_layout()
    figure.savefig(path, metadata={"Date": None})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-o", type=Path, required=True, help="a folder; with --plot, an SVG file")
    parser.add_argument("--tasks", default=",".join(TITLES))
    parser.add_argument("--patience", type=float, default=400, help="seconds for compiling")
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    if options.plot:
        plot(json.loads(options.plot.read_text()), options.o)
        return 0
    options.o.mkdir(parents=True, exist_ok=True)
    results = run_all(options)
    (options.o / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    print_table(results)
    return int(any("milliseconds" not in result for result in results))


if __name__ == "__main__":
    raise SystemExit(main())

"""Step time and peak memory on a GPU: graphopt beside stock torch.compile.

    python tools/bench/training.py -o out [--models gpt2,vit] [--plot peak-and-step.svg]

Each configuration is compiled in a process of its own, a core each. When all of a wave are ready
they take turns on the GPU, so that nothing else runs during a measurement.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")

import torch
import torchvision
import transformers
from transformers import GPT2LMHeadModel, LlamaForCausalLM

import graphopt.torch
from graphopt.fx import encode
from graphopt.torch.passes import JOINT

Row = dict[str, Any]
MIB = 1 << 20
ROUNDS, STEPS = 3, 8
TITLES = {"gpt2": "GPT-2", "llama": "Llama", "vit": "ViT-B/16", "resnet50": "ResNet-50"}


def build(name: str, device: str) -> tuple[torch.nn.Module, Callable[[], torch.Tensor]]:
    """A model in bfloat16, and the loss of one batch."""
    torch.manual_seed(0)
    with torch.device(device):
        if name in ("vit", "resnet50"):
            model = torchvision.models.get_model("vit_b_16" if name == "vit" else name).bfloat16()
            images = torch.randn(48 if name == "vit" else 64, 3, 224, 224, dtype=torch.bfloat16)
            labels = torch.randint(1000, images.shape[:1])
            if name == "vit":
                torch.nn.init.normal_(model.heads.head.weight, std=0.02)
            return model, lambda: torch.nn.functional.cross_entropy(model(images), labels)
        if name == "gpt2":
            model = GPT2LMHeadModel(transformers.GPT2Config(use_cache=False))
        else:
            sizes = {"hidden_size": 1024, "intermediate_size": 2816, "num_hidden_layers": 8}
            heads = {"num_attention_heads": 16, "num_key_value_heads": 4}
            model = LlamaForCausalLM(transformers.LlamaConfig(**sizes, **heads, use_cache=False))
        model = model.bfloat16().train()
        model.loss_type = "ForCausalLM"
        tokens = torch.randint(32000, (8, 1024 if name == "llama" else 512))
        return model, lambda: model(input_ids=tokens, labels=tokens).loss


def limit_between(joint: torch.fx.GraphModule, fraction: float) -> int:
    """A peak this far from the least that graphopt reaches towards its default."""
    text = encode(joint, **joint.meta[JOINT]).compact()

    def peak(limit: int | None) -> int | None:
        with graphopt.Module({"memory_model": "inductor", "max_peak": limit}) as module:
            module.read(text)
            try:
                module.run("partition")
            except graphopt.Error as error:
                if error.status != graphopt.Status.FINDING:
                    raise
                return None
            return int(module.report()["partition"]["peak_bytes"])

    default = peak(None) or 0
    low, least = 0, default
    while least - low > default // 100:
        middle = (low + least) // 2
        low, least = (low, reached) if (reached := peak(middle)) else (middle, least)
    return int(least + fraction * (default - least))


def configure(row: Row, directory: Path) -> graphopt.torch.Session | None:
    if row["compiler"] == "stock":
        torch._functorch.config.activation_memory_budget = row["setting"]
        return None

    def set_limit(graph: torch.fx.Graph) -> None:
        if JOINT in graph.owning_module.meta:
            row["max_peak"] = limit_between(graph.owning_module, row["setting"])
            session.options["max-peak"] = row["max_peak"]

    if row["setting"] < 1:
        torch._inductor.config.joint_custom_post_pass = set_limit
    session = graphopt.torch.enable(strict=True, report_dir=directory)
    return session


def measure(model: torch.nn.Module, loss: Callable[[], torch.Tensor]) -> Row:
    """`graph_peak` leaves out what was allocated before the step, as graphopt's prediction does."""
    model.zero_grad()
    torch.manual_seed(0)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    value = loss()
    saved, forward_peak = torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()
    value.backward()
    peak = torch.cuda.max_memory_allocated()
    norm = torch.nn.utils.get_total_norm([p.grad.float() for p in model.parameters()])
    events = [torch.cuda.Event(enable_timing=True) for _ in range(STEPS + 1)]
    for event in events:
        model.zero_grad()
        loss().backward()
        event.record()
    torch.cuda.synchronize()
    model.zero_grad()
    torch.cuda.empty_cache()
    return {
        "peak": peak,
        "graph_peak": peak - before,
        "forward_peak": forward_peak - before,
        "saved": saved - before,
        "loss": value.item(),
        "gradient_norm": norm.item(),
        "times": [events[i].elapsed_time(events[i + 1]) for i in range(STEPS)],
    }


def worker(row: Row, directory: Path, pipe: Any) -> None:
    try:
        torch.set_num_threads(1)
        directory.mkdir(parents=True, exist_ok=True)
        code: list[str] = []
        torch._inductor.graph.GraphLowering.save_output_code = code.append
        session = configure(row, directory)
        model, loss = build(row["model"], "cuda")
        compiled = torch.compile(loss, fullgraph=True)
        compiled().backward()
        model.zero_grad()
        torch.cuda.empty_cache()
        for half, text in zip(("forward", "backward"), code, strict=False):
            (directory / f"inductor-{half}.py").write_text(text)
        if session:
            row["predicted"] = session.reports[-1]["partition"]["peak_bytes"]
        row["device"] = torch.cuda.get_device_name()
        pipe.send(row)
        while pipe.recv():
            pipe.send(measure(model, compiled))
    except Exception:
        pipe.send({"error": traceback.format_exc()})


def run_wave(rows: list[Row], out: Path) -> None:
    context = multiprocessing.get_context("fork")
    running = []
    for row in rows:
        ours, theirs = context.Pipe()
        directory = out / "{model}-{compiler}-{setting}".format(**row)
        process = context.Process(target=worker, args=(row, directory, theirs))
        process.start()
        theirs.close()
        running.append((row, ours, process))

    def ask(row: Row, pipe: Any) -> None:
        try:
            answer = pipe.recv()
        except EOFError:
            answer = {"error": "the process died"}
        row.update(answer, times=row.get("times", []) + answer.get("times", []))

    for row, pipe, _ in running:
        ask(row, pipe)
    for row, pipe, _ in running * ROUNDS:
        if "error" not in row:
            pipe.send(True)
            ask(row, pipe)
    for row, _, process in running:
        process.kill()
        process.join()
        if times := row.pop("times"):
            row["milliseconds"] = statistics.median(times)


def describe(row: Row) -> str:
    head = "{model:9}{compiler:9}{setting:<5}".format(**row)
    if "error" in row:
        return f"{head} {row['error'][-1500:]}"
    predicted = f" predicted {row['predicted'] / MIB:5.0f}" if "predicted" in row else ""
    return (
        f"{head}{row['milliseconds']:7.2f} ms  loss {row['loss']:.4f}  "
        f"gradient {row['gradient_norm']:.4f}  MiB: peak {row['peak'] / MIB:5.0f} "
        f"saved {row['saved'] / MIB:5.0f} graph {row['graph_peak'] / MIB:5.0f}{predicted}"
    )


def plot(rows: list[Row], path: Path) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "graphopt", "font.size": 9})
    models = list(dict.fromkeys(row["model"] for row in rows))
    figure, axes = plt.subplots(1, len(models), figsize=(2.7 * len(models), 3), squeeze=False)
    styles = {
        "stock": ("#777777", "s--", "stock, by budget"),
        "graphopt": ("#1a66cc", "o-", "graphopt, by max_peak"),
    }
    for model, panel in zip(models, axes[0], strict=True):
        for compiler, (color, style, label) in styles.items():
            chosen = [r for r in rows if (r["model"], r["compiler"]) == (model, compiler)]
            chosen = sorted((r for r in chosen if "error" not in r), key=lambda r: r["setting"])
            peaks, times = [r["peak"] / MIB for r in chosen], [r["milliseconds"] for r in chosen]
            panel.plot(peaks, times, style, color=color, label=label, markersize=4)
        panel.set(title=TITLES[model], xlabel="max_memory_allocated (MiB)", xlim=(0, None))
        panel.spines[["top", "right"]].set_visible(False)
    axes[0][0].set_ylabel("step time (ms)")
    figure.legend(*axes[0][0].get_legend_handles_labels(), loc="lower center", ncols=2)
    figure.tight_layout(rect=(0, 0.08, 1, 1))
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    def numbers(text: str) -> list[float]:
        return [float(part) for part in text.split(",") if part]

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", dest="out", type=Path, required=True, help="for graphs and results")
    parser.add_argument("--models", default=",".join(TITLES))
    parser.add_argument("--budgets", type=numbers, default="1,0.7,0.5,0.3,0.1,0", help="stock's")
    parser.add_argument(
        "--limits", type=numbers, default="1,0.5,0.2,0", help="1 is no limit, and 0 the least peak"
    )
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--plot", type=Path, help="only draw OUT/results.json, into this file")
    options = parser.parse_args()
    results = options.out / "results.json"
    if options.plot:
        plot(json.loads(results.read_text()), options.plot)
        return

    settings = [("stock", budget) for budget in options.budgets]
    settings += [("graphopt", limit) for limit in options.limits]
    rows = [
        {"model": model, "compiler": compiler, "setting": setting}
        for model in options.models.split(",")
        for compiler, setting in settings
    ]
    rows.sort(key=lambda row: row["setting"] < 1)  # the defaults are measured side by side
    for start in range(0, len(rows), options.jobs):
        wave = rows[start : start + options.jobs]
        run_wave(wave, options.out)
        print("\n".join(map(describe, wave)), flush=True)
        results.write_text(json.dumps(rows[: start + options.jobs], indent=1) + "\n")


if __name__ == "__main__":
    main()

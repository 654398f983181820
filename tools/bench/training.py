"""Step time and peak memory on a GPU: graphopt beside stock torch.compile.

    python tools/bench/training.py -o out [--models gpt2,vit]
    python tools/bench/training.py --plot out/results.json -o peak-and-step.svg

Each configuration is compiled in a process of its own, a core each. When all are ready they take
turns on the GPU, so that nothing else runs during a measurement.
"""

import argparse
import fcntl
import hashlib
import json
import multiprocessing
import multiprocessing.connection
import os
import statistics
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")  # so that the workers can be forked

import torch
import torchvision
import transformers
from torch._inductor.compile_fx import compile_fx
from torch._inductor.fx_passes import pad_mm
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from transformers import GPT2LMHeadModel, LlamaForCausalLM

import graphopt.torch
from graphopt.fx import encode
from graphopt.torch.passes import JOINT

Row = dict[str, Any]
MIB = 1 << 20
ROUNDS, DEFAULT_ROUNDS, STEPS = 2, 5, 4
TITLES = {"resnet50": "ResNet-50", "gpt2": "GPT-2", "llama": "Llama", "vit": "ViT-B/16"}


def build(name: str, device: str) -> tuple[torch.nn.Module, Callable[[], torch.Tensor]]:
    """A model in bfloat16, and the loss of one batch."""
    torch.manual_seed(0)
    with torch.device(device):
        if name in ("vit", "resnet50"):
            model = torchvision.models.get_model("vit_b_16" if name == "vit" else name).bfloat16()
            images = torch.randn(128 if name == "vit" else 256, 3, 224, 224, dtype=torch.bfloat16)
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
        tokens = torch.randint(32000, (16, 1024))
        return model, lambda: model(input_ids=tokens, labels=tokens).loss


def limit_between(joint: torch.fx.GraphModule, fraction: float) -> int:
    """A peak this far from the least that graphopt reaches towards its default."""
    with graphopt.Module({"memory_model": "inductor", "frontier": True}) as module:
        module.read(encode(joint, **joint.meta[JOINT]).compact())
        module.run("partition")
        report = module.report()
    default = report["partition"]["peak_bytes"]
    least = min(point["peak_bytes"] for point in report["frontier"]["peak"])
    return int(least + fraction * (default - least))


def configure(row: Row, directory: Path) -> graphopt.torch.Session | None:
    if row["compiler"] == "stock":
        torch._functorch.config.activation_memory_budget = row["setting"]
        return None

    def set_limit(graph: torch.fx.Graph) -> None:
        if JOINT in graph.owning_module.meta:
            row["max_peak"] = limit_between(graph.owning_module, row["setting"])
            session.options["max-peak"] = row["max_peak"]

    limit = None
    if row["setting"] < 1:
        limit = "1024GiB"  # until there is a graph to derive it from
        torch._inductor.config.joint_custom_post_pass = set_limit
    session = graphopt.torch.enable(strict=True, report_dir=directory, max_peak=limit)
    return session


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
        "times": [round(events[i].elapsed_time(events[i + 1]), 2) for i in range(STEPS)],
    }


def worker(row: Row, out: Path, pipe: Any) -> None:
    """Answers once when it has compiled, once when it has run a step, and then when asked."""
    directory = out / "{model}-{compiler}-{setting}".format(**row)
    directory.mkdir(parents=True, exist_ok=True)
    turn = os.open(out, os.O_RDONLY)

    def inductor(graph: torch.fx.GraphModule, inputs: Any) -> Any:
        compiled = compile_fx(graph, inputs)
        torch.cuda.empty_cache()
        pipe.send({"compiled": True})
        fcntl.flock(turn, fcntl.LOCK_EX)  # kernels are tuned in the first step
        return compiled

    try:
        torch.set_num_threads(1)
        torch._functorch.config.force_non_lazy_backward_lowering = True
        share_tuning(out / "tuning")
        code: list[str] = []
        torch._inductor.graph.GraphLowering.save_output_code = code.append
        session = configure(row, directory)
        model, loss = build(row["model"], "cuda")
        compiled = torch.compile(loss, backend=inductor, fullgraph=True)
        compiled().backward()
        model.zero_grad()
        torch.cuda.empty_cache()
        os.close(turn)
        for half, text in zip(("forward", "backward"), code, strict=False):
            (directory / f"inductor-{half}.py").write_text(text)
        if session:
            plan = session.reports[-1]["partition"]
            row["predicted"] = plan["peak_bytes"]
            row["recomputed_seconds"] = plan.get("limit", {}).get("recomputed_seconds")
        pipe.send({**row, "device": torch.cuda.get_device_name(), "torch": str(torch.__version__)})
        while pipe.recv() == "measure":
            pipe.send(measure(model, compiled))
    except Exception:
        traceback.print_exc()
        pipe.send({"error": traceback.format_exc()})


class Worker:
    def __init__(self, row: Row, out: Path, start_method: str) -> None:
        context: Any = multiprocessing.get_context(start_method)
        self.row = row
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=worker, args=(row, out, theirs), daemon=True)
        self.process.start()
        theirs.close()

    def listen(self) -> None:
        try:
            answer = self.pipe.recv()
        except EOFError:
            answer = {"error": "the process died"}
        self.row.update(answer, times=self.row.get("times", []) + answer.get("times", []))

    def lacks(self, key: str) -> bool:
        return key not in self.row and "error" not in self.row


def compile_all(rows: list[Row], out: Path, jobs: int, seconds: float) -> list[Worker]:
    """The workers that are ready in time."""
    probe = multiprocessing.get_context("fork").Process(target=torch.cuda.init)
    probe.start()
    probe.join()
    start_method = "spawn" if probe.exitcode else "fork"
    start, waiting, workers = time.monotonic(), rows[::-1], list[Worker]()
    while (left := start + seconds - time.monotonic()) > 0:
        while waiting and sum(w.lacks("compiled") for w in workers) < jobs:
            workers.append(Worker(waiting.pop(), out, start_method))
        if not (busy := {w.pipe: w for w in workers if w.lacks("device")}):
            break
        for pipe in multiprocessing.connection.wait(list(busy), left):
            busy[pipe].listen()
    for row in rows:
        row.pop("compiled", None)
        if "device" not in row:
            row.setdefault("error", "not compiled in time")
    for late in workers:
        if "error" in late.row:
            late.process.kill()
            late.process.join()
    return [w for w in workers if "error" not in w.row]


def measure_all(workers: list[Worker]) -> None:
    defaults = [one for one in workers if one.row["setting"] == 1]
    for one in workers * ROUNDS + defaults * (DEFAULT_ROUNDS - ROUNDS):
        if "error" not in one.row:
            one.pipe.send("measure")
            one.listen()
    for one in workers:
        if times := one.row["times"]:
            one.row["milliseconds"] = round(statistics.median(times), 2)


def describe(row: Row) -> str:
    head = "{model:9}{compiler:9}{setting:<5}".format(**row)
    if "error" in row:
        return f"{head} {row['error'][-300:]}"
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
        "stock": ("#777777", "s:", "stock, by budget"),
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
    parser.add_argument(
        "--budgets", type=numbers, default="1,0.7,0.5,0.35,0.2,0.1,0", help="stock's"
    )
    parser.add_argument(
        "--limits", type=numbers, default="1,0.5,0.2,0", help="1 is no limit, and 0 the least peak"
    )
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--seconds", type=float, default=3600, help="to wait for the compiles")
    parser.add_argument("--plot", type=Path, metavar="RESULTS", help="only draw these, into OUT")
    options = parser.parse_args()
    if options.plot:
        plot(json.loads(options.plot.read_text()), options.out)
        return

    settings = [("stock", budget) for budget in options.budgets]
    settings += [("graphopt", limit) for limit in options.limits]
    rows = [
        {"model": model, "compiler": compiler, "setting": setting}
        for model in options.models.split(",")
        for compiler, setting in settings
    ]
    rows.sort(key=lambda row: row["setting"] < 1)  # the defaults are measured side by side
    options.out.mkdir(parents=True, exist_ok=True)
    workers = compile_all(rows, options.out, options.jobs, options.seconds)
    measure_all(workers)
    rows.sort(key=lambda row: (row["model"], row["compiler"]))
    lines = ",\n".join(map(json.dumps, rows))
    (options.out / "results.json").write_text(f"[\n{lines}\n]\n")
    print("\n".join(map(describe, rows)), flush=True)


if __name__ == "__main__":
    main()

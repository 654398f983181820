"""Times PyTorch's partitioner and the whole graphopt process on the same graphs, in one run.

    python tools/bench/speed.py [GRAPH ...]

A GRAPH is any joint graph of static shapes that graphopt reads. Without one, a Llama-3-8B is traced
on fake tensors first (this needs transformers, and takes a minute or two). PyTorch's time is that
of min_cut_rematerialization_partition alone. graphopt's is from exec to exit: reading the JSON,
reinplace, partition, the check, and writing the result. Each figure is a median of wall times.
--max-peak is set halfway between the default plan's peak and the least on the frontier.
"""

import argparse
import copy
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import torch._inductor.inductor_prims
from torch._functorch import config
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import Graph, GraphModule, map_arg

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tools" / "python"))

from graphopt.capture import capturing  # noqa: E402
from graphopt.fx.types import Types  # noqa: E402
from graphopt.fx.values import Values  # noqa: E402

MAIN_JOB = "--passes=reinplace,partition"


def trace_llama(folder: Path) -> Path:
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = LlamaConfig(
        vocab_size=128256, intermediate_size=14336, num_key_value_heads=8, use_cache=False
    )
    with FakeTensorMode(allow_non_fake_inputs=True):
        torch.set_default_dtype(torch.bfloat16)
        model, tokens = LlamaForCausalLM(sizes), torch.zeros(1, 4096, dtype=torch.int64)
        torch.set_default_dtype(torch.float32)
    with capturing(folder, codegen=False) as recorder:
        torch.compile(model, fullgraph=True)(input_ids=tokens, labels=tokens)
    return recorder.paths[0].rename(folder / "llama-8b.json")


def fake(entry: dict[str, Any]) -> torch.Tensor:
    dtype, device = getattr(torch, entry["dtype"]), entry["device"]
    return torch.empty_strided(entry["sizes"], entry["strides"], dtype=dtype, device=device)


def to_fx(module: dict[str, Any]) -> tuple[GraphModule, int]:
    """The joint graph as AOTAutograd would hand it over, with a fake value on every node."""
    joint = next(graph for graph in module["graphs"] if graph["slot"] == "main")
    graph, root, values = Graph(), torch.nn.Module(), Values(Types())
    nodes: dict[str, torch.fx.Node] = {}
    with FakeTensorMode():
        for entry in joint["nodes"]:
            name, op = entry["name"], entry["op"]
            args = values.decode(entry.get("args", []), nodes, int)
            kwargs = {k: values.decode(v, nodes, int) for k, v in entry.get("kwargs", {}).items()}
            if op == "output":
                graph.output(args)
                break
            if op in ("input", "attr"):
                value = fake(module["types"][entry["type"]])
                root.register_buffer(name, value)
                node = graph.create_node("placeholder" if op == "input" else "get_attr", name)
            else:
                target = values.decode_op(op)
                node = graph.create_node("call_function", target, tuple(args), kwargs, name)
                args, kwargs = map_arg((args, kwargs), lambda operand: operand.meta["val"])
                value = target(*args, **kwargs)
            node.meta["val"] = value
            nodes[name] = node
    return GraphModule(root, graph), joint["num_fwd_outputs"]


def time_pytorch(joint: GraphModule, num_fwd_outputs: int, budget: float) -> float:
    own = GraphModule(joint, copy.deepcopy(joint.graph))  # the partitioner edits its input
    inputs = [node.meta["val"] for node in own.graph.find_nodes(op="placeholder")]
    with config.patch(activation_memory_budget=budget):
        start = time.perf_counter()
        min_cut_rematerialization_partition(own, inputs, num_fwd_outputs=num_fwd_outputs)
        return time.perf_counter() - start


def time_process(*command: str | Path) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return time.perf_counter() - start


def measure(args: argparse.Namespace, source: Path, folder: Path) -> str:
    path, report, out = folder / "graph.json", folder / "report.json", folder / "out"
    time_process(args.graphopt, source, "-o", folder)
    joint, num_fwd_outputs = to_fx(json.loads(path.read_text()))
    times: dict[str, list[float]] = {}

    def record(name: str, seconds: float) -> None:
        times.setdefault(name, []).append(seconds)

    for _ in range(args.rounds):
        record("pytorch", time_pytorch(joint, num_fwd_outputs, 1.0))
        for _ in range(10):
            record("process", time_process(args.graphopt, MAIN_JOB, path, "-o", out))
        for _ in range(5):
            time_process(args.graphopt, MAIN_JOB, path, "--time-passes", f"--report={report}")
            figures = json.loads(report.read_text())
            record("pass", figures["passes"][-1]["seconds"])
    record("budget", time_pytorch(joint, num_fwd_outputs, 0.5))
    time_process(args.graphopt, "frontier", path, "-o", out)
    peaks = [plan["peak_bytes"] for plan in json.loads((out / "frontier.json").read_text())["peak"]]
    peak = f"--max-peak={(figures['partition']['peak_bytes'] + min(peaks)) // 2}"
    for _ in range(args.rounds):
        record("frontier", time_process(args.graphopt, "frontier", path))
        record("peak", time_process(args.graphopt, MAIN_JOB, peak, path, "-o", out))

    median = {name: statistics.median(values) for name, values in times.items()}

    def beside(name: str, peer: str) -> str:
        return f"{median[name] * 1e3:,.1f} ms ({median[peer] / median[name]:.0f}x)"

    cells = [source.name.split(".")[0], f"{len(joint.graph.nodes):,}", f"{median['pytorch']:.2f} s"]
    cells += [beside("process", "pytorch"), beside("pass", "pytorch"), f"{median['budget']:.2f} s"]
    return (
        "| " + " | ".join([*cells, beside("frontier", "budget"), beside("peak", "budget")]) + " |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("graphs", nargs="*", type=Path, metavar="GRAPH")
    parser.add_argument("--graphopt", type=Path, default=ROOT / "build" / "graphopt")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        graphs = args.graphs or [trace_llama(Path(folder))]
        print(f"PyTorch {torch.__version__}\n")
        print("| Graph | Nodes | PyTorch | Whole process | `partition` ", end="")
        print("| PyTorch, budget 0.5 | `frontier` | `--max-peak` |\n|---|" + "---:|" * 7)
        for graph in graphs:
            print(measure(args, graph, Path(folder)), flush=True)


if __name__ == "__main__":
    main()

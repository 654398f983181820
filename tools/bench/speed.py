"""Times PyTorch's partitioner and the whole graphopt process on the same graphs, in one run.

    python tools/bench/speed.py [GRAPH ...]

A GRAPH is any joint graph of static shapes that graphopt reads. Without one, a Llama-3-8B is traced
on fake tensors first (this needs transformers, and takes a minute or two). PyTorch's time is that
of min_cut_rematerialization_partition alone. graphopt's is from exec to exit: reading the JSON,
reinplace, partition, the check, and writing the result. Each figure is a median of CPU times, the
kernel's included. --max-peak is set halfway between the default plan's peak and the least on the
frontier; with `chunk`, to that least peak.
"""

import copy
import json
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
import torch._inductor.inductor_prims
from harness import ROOT, command_line, header, name_of, report, row, run
from torch._functorch import config
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import Graph, GraphModule, map_arg

sys.path.insert(0, str(ROOT / "tools" / "python"))

from graphopt.capture import capturing
from graphopt.fx.types import Types
from graphopt.fx.values import Values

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


def to_fx(module: dict[str, Any]) -> GraphModule:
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
    result = GraphModule(root, graph)
    result.meta = {"num_fwd_outputs": joint["num_fwd_outputs"]}
    return result


def pytorch_partition(joint: GraphModule, budget: float) -> tuple[Any, float]:
    """Its halves, and the seconds that it took."""
    own = GraphModule(joint, copy.deepcopy(joint.graph))  # the partitioner edits its input
    inputs = [node.meta["val"] for node in own.graph.find_nodes(op="placeholder")]
    with config.patch(activation_memory_budget=budget):
        start = time.process_time()
        halves = min_cut_rematerialization_partition(own, inputs, **joint.meta)
        return halves, time.process_time() - start


def measure(graphopt: Path, source: Path, folder: Path, runs: int) -> None:
    path, job = folder / "graph.json", [graphopt, MAIN_JOB, "-o", folder / "out"]
    run(graphopt, source, "-o", folder)
    joint = to_fx(json.loads(path.read_text()))
    times = defaultdict[str, list[float]](list)
    for _ in range(runs):
        times["pytorch"].append(pytorch_partition(joint, 1.0)[1])
        times["process"] += [run(*job, path).cpu_seconds for _ in range(10)]
    times["budget"].append(pytorch_partition(joint, 0.5)[1])
    plans = json.loads(run(graphopt, "frontier", "--emit=json", path).output)["peak"]
    ends = report(*job, path)["partition"]["peak_bytes"], min(plan["peak_bytes"] for plan in plans)
    for _ in range(runs):
        times["frontier"].append(run(graphopt, "frontier", path).cpu_seconds)
        times["peak"].append(run(*job, f"--max-peak={sum(ends) // 2}", path).cpu_seconds)
        chunked = ["--passes=chunk,reinplace,partition", f"--max-peak={ends[1]}", "--closest"]
        times["chunk"].append(run(graphopt, *chunked, "-o", folder / "out", path).cpu_seconds)
    median = {name: statistics.median(values) for name, values in times.items()}

    def beside(peer: str, *names: str) -> list[str]:
        ours = [f"{median[n] * 1e3:,.1f} ms ({median[peer] / median[n]:.0f}x)" for n in names]
        return [f"{median[peer]:.2f} s", *ours]

    cells = beside("pytorch", "process") + beside("budget", "frontier", "peak", "chunk")
    row(name_of(source), f"{len(joint.graph.nodes):,}", *cells)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("graphs", nargs="*", type=Path, metavar="GRAPH")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        graphs = args.graphs or [trace_llama(Path(folder))]
        print(f"PyTorch {torch.__version__}\n")
        limited = "PyTorch, budget 0.5", "`frontier`", "`--max-peak`", "With `chunk`"
        header("Graph", "Nodes", "PyTorch", "Whole process", *limited)
        for graph in graphs:
            measure(args.graphopt, graph, Path(folder), args.runs)


if __name__ == "__main__":
    main()

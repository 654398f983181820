"""Times `graphopt reduce` on a large graph with a false write planted in it.

A Triton kernel at the end of the backward is recorded as writing the first forward output, so that
output depends on a tangent through the whole backward.
"""

import argparse
import json
import resource
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

WRAPPER = "higher_order.triton_kernel_wrapper_functional"


def plant(module: dict[str, Any]) -> None:
    nodes = module["graphs"][0]["nodes"]
    outputs = nodes[-1]["args"]
    by_name = {"%" + node["name"]: node for node in nodes}
    gradient = next(name for name in outputs[module["graphs"][0]["num_fwd_outputs"] :] if name)
    launch = {
        "kernel_idx": 1,
        "grid": [{"tuple": [1, 1, 1]}],
        "kwargs": {"dict": ["output_ptr", outputs[0], "grad_ptr", gradient]},
        "tensors_to_clone": ["output_ptr"],
    }
    written = {"name": "written", "op": "operator.getitem", "args": ["%launch", "output_ptr"]}
    written["type"] = by_name[outputs[0]]["type"]
    nodes[-1:-1] = [{"name": "launch", "op": WRAPPER, "kwargs": launch}, written]
    outputs[0] = "%written"


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(graphopt: str, graph: Path, folder: Path) -> None:
    read = subprocess.run([graphopt, graph], capture_output=True, check=True)
    module = json.loads(read.stdout)
    plant(module)
    planted, report = folder / "planted.json", folder / "report.json"
    planted.write_text(json.dumps(module))
    command = [graphopt, "reduce", "--passes=check-invalid", f"--report={report}", str(planted)]
    wall, cpu = time.perf_counter(), cpu_seconds()
    subprocess.run(command, capture_output=True, check=True)
    wall, cpu = time.perf_counter() - wall, cpu_seconds() - cpu
    figures = json.loads(report.read_text())["reduce"]
    print(
        f"| {graph.name.split('.')[0]} | {figures['nodes_before']:,} | {figures['nodes_after']} "
        f"| {figures['trials']} | {cpu:.2f} | {wall:.2f} | {figures['failure'].split()[0]} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="+", type=Path, help="joint graphs, in any format")
    parser.add_argument("--graphopt", default="build/graphopt")
    options = parser.parse_args()
    print("| Graph | Nodes | Reduced to | Trials | CPU s | Wall s | Failure kept |")
    print("|---|--:|--:|--:|--:|--:|---|")
    with tempfile.TemporaryDirectory() as folder:
        for graph in options.graphs:
            measure(options.graphopt, graph, Path(folder))


if __name__ == "__main__":
    main()

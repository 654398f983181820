"""Times `graphopt reduce` on a large graph with a false write planted in it.

A Triton kernel at the end of the backward is recorded as writing the first forward output, so that
output depends on a tangent through the whole backward.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

from harness import command_line, header, name_of, row, run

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


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("graphs", nargs="+", type=Path, help="joint graphs, in any format")
    args = parser.parse_args()
    header("Graph", "Nodes", "Reduced to", "Trials", "CPU seconds")
    for graph in args.graphs:
        module = json.loads(run(args.graphopt, graph).output)
        plant(module)
        with tempfile.TemporaryDirectory() as folder:
            planted = Path(folder, "planted.json")
            planted.write_text(json.dumps(module))
            job = ["reduce", "--passes=check-invalid", "--report=-", "-o", folder, planted]
            done = run(args.graphopt, *job)
        figures = json.loads(done.output)["reduce"]
        counts = (f"{figures[key]:,}" for key in ("nodes_before", "nodes_after", "trials"))
        row(name_of(graph), *counts, f"{done.cpu_seconds:.2f}")


if __name__ == "__main__":
    main()

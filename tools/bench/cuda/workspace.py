"""The stubs' workspace beside its lower bound, for each joint graph given.

    python tools/bench/cuda/workspace.py [--graphopt build/graphopt] GRAPH...

Exits with 1 if a workspace is more than 5% above its bound.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

SETTINGS = [
    ["--passes=partition"],
    ["--passes=remove-clones,reinplace,partition"],
    ["--passes=partition", "--memory-budget=0.3"],
]


def figures(graphopt: str, graph: Path, options: list[str]) -> dict[str, int]:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.json"
        command = [graphopt, *options, "--emit=cuda", f"--report={report}", "-o", folder]
        done = subprocess.run([*command, graph], capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(done.stderr)
        return dict(json.loads(report.read_text())["cuda"])


def excess(plan: dict[str, int]) -> float:
    bound = plan["workspace_lower_bound_bytes"]
    return plan["workspace_bytes"] / bound - 1 if bound else 0.0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--graphopt", default="build/graphopt", help="the command")
    parser.add_argument("graphs", nargs="+", type=Path, metavar="GRAPH")
    args = parser.parse_args()
    print("above the bound with:", *(" ".join(options) for options in SETTINGS), sep="\n  ")
    worst = 0.0
    for graph in args.graphs:
        plans = [figures(args.graphopt, graph, options) for options in SETTINGS]
        worst = max(worst, *map(excess, plans))
        size = f"{plans[0]['buffers']:6} buffers {plans[0]['workspace_bytes'] / 2**20:10.1f} MiB"
        print(f"{graph.name:34} {size}", *(f"{excess(plan):7.2%}" for plan in plans))
    return int(worst > 0.05)


if __name__ == "__main__":
    sys.exit(main())

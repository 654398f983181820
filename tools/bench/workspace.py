"""The CUDA stubs' workspace beside its lower bound, for each joint graph given.

    python tools/bench/workspace.py GRAPH...

Exits with 1 if a workspace is more than 5% above its bound.
"""

import sys
from pathlib import Path

from harness import command_line, header, name_of, report, row

SETTINGS = [
    "--passes=partition",
    "--passes=remove-clones,reinplace,partition",
    "--passes=partition --memory-budget=0.3",
]


def main() -> int:
    parser = command_line(__doc__)
    parser.add_argument("graphs", nargs="+", type=Path, metavar="GRAPH")
    args = parser.parse_args()
    header("Graph", "Buffers", "MiB", *(f"Above the bound with {words}" for words in SETTINGS))
    worst = 0.0
    for graph in args.graphs:
        plans = [report(args.graphopt, *s.split(), "--emit=cuda", graph)["cuda"] for s in SETTINGS]
        excess = [p["workspace_bytes"] / (p["workspace_lower_bound_bytes"] or 1) - 1 for p in plans]
        worst = max(worst, *excess)
        size = f"{plans[0]['workspace_bytes'] / 2**20:.1f}"
        row(name_of(graph), plans[0]["buffers"], size, *(f"{share:.2%}" for share in excess))
    return int(worst > 0.05)


if __name__ == "__main__":
    sys.exit(main())

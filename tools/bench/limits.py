"""Compares graphopt's partitions with PyTorch's: by default, and under limits on memory.

    python tools/bench/limits.py DIR [--graphopt build/graphopt]

DIR holds joint graphs, NAME.joint.* or NAME.json, in any format that graphopt reads. The figures
of PyTorch's partitioner come from a NAME.pytorch.json beside each:

    {"default": ROW, "budget": {"0.2": ROW, ...}}

A ROW has saved_bytes, peak_bytes, recomputed_nodes, recomputed_flops and forward_flops. Graphs
without peak_bytes are left out. Where there is no such file, PyTorch partitions the graph now,
which needs static shapes, and `graphopt explain` measures its halves.

The tables go to stdout and depend on no clock. The exit status is 1 if a target is missed, and
stderr says which.
"""

import json
import statistics
import sys
import tempfile
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from harness import command_line, header, name_of, report, row, run

PASSES, BY_FLOPS = "--passes=reinplace,partition", "--objective=flops"
BUDGETS = ("0.2", "0.5", "0.8")
LADDER = 8  # limits between the default peak and the lowest

Figures = dict[str, Any]


@dataclass
class Model:
    name: str
    graph: Path
    default: Figures
    budgets: dict[str, Figures]

    def share(self, flops: int) -> str:
        return f"{flops / self.default['forward_flops']:.1%}"


def find_graphs(folder: Path) -> list[Path]:
    plain = [path for path in folder.glob("*.json") if path.suffixes == [".json"]]
    return sorted([*folder.glob("*.joint.*"), *plain])


def mib(size: int) -> str:
    return f"{size / 2**20:,.0f}"


class Bench:
    def __init__(self, graphopt: Path) -> None:
        self.graphopt = graphopt
        self.misses: list[str] = []

    def expect(self, holds: bool, miss: str) -> None:
        if not holds:
            self.misses.append(miss)

    def partition(self, model: Model, *options: str) -> Figures:
        return dict(report(self.graphopt, PASSES, *options, model.graph)["partition"])

    def ask_pytorch(self, graph: Path) -> Figures:
        from speed import pytorch_partition, to_fx  # here, as PyTorch may not be installed

        joint, rows = to_fx(json.loads(run(self.graphopt, graph).output)), {}
        with tempfile.TemporaryDirectory() as folder:
            paths = Path(folder, "forward.py"), Path(folder, "backward.py")
            for budget in ("1", *BUDGETS):
                for path, half in zip(
                    paths, pytorch_partition(joint, float(budget))[0], strict=True
                ):
                    path.write_text(half.print_readable(False, True, True))  # strides and devices
                figures = report(self.graphopt, "explain", paths[0], f"--backward={paths[1]}")
                rows[budget] = figures["explain"]["given"]
        return {"default": rows.pop("1"), "budget": rows}

    def load(self, graph: Path) -> Model:
        name = name_of(graph)
        known = graph.with_name(f"{name}.pytorch.json")
        figures = json.loads(known.read_text()) if known.exists() else self.ask_pytorch(graph)
        return Model(name, graph, figures["default"], figures.get("budget", {}))

    def default_table(self, models: list[Model]) -> None:
        columns = ("Saved, MiB", "PyTorch's", "Peak, MiB", "PyTorch's", "Recomputed nodes")
        header("Model", *columns, "PyTorch's", title="The default plan")
        ratios = []
        for model in models:
            ours, theirs = self.partition(model), model.default
            sizes = [mib(f[key]) for key in ("saved_bytes", "peak_bytes") for f in (ours, theirs)]
            nodes = ours["recomputed_nodes"], theirs["recomputed_nodes"]
            row(model.name, *sizes, *(f"{count:,}" for count in nodes))
            ratios.append(ours["saved_bytes"] / theirs["saved_bytes"])
            self.expect(ratios[-1] <= 1.02, f"{model.name} saves {ratios[-1]:.3f} of PyTorch's")
            self.expect(not ours["recomputed_flops"], f"{model.name} recomputes FLOPs by default")
            self.expect(nodes[0] <= 1.5 * nodes[1], f"{model.name} recomputes too many nodes")
        mean = statistics.geometric_mean(ratios)
        print(f"\nSaved bytes against PyTorch's, geometric mean: {mean:.3f}")
        self.expect(mean <= 1, "the default saves more than PyTorch's in the mean")

    def saved_table(self, models: list[Model]) -> None:
        title = "--max-saved at the bytes that PyTorch saves; FLOPs as a share of the forward's"
        header("Model", "Budget", "Limit, MiB", "PyTorch", "graphopt", "Lower bound", title=title)
        for model in models:
            for budget, theirs in model.budgets.items():
                limit, where = theirs["saved_bytes"], f"{model.name} at budget {budget}"
                ours = self.partition(model, BY_FLOPS, f"--max-saved={limit}")
                flops = theirs["recomputed_flops"], ours["recomputed_flops"]
                shares = map(model.share, (*flops, ours["limit"]["lower_bound_flops"]))
                row(model.name, budget, mib(limit), *shares)
                self.expect(ours["saved_bytes"] <= limit, f"{where} saves too much")
                slack = theirs["forward_flops"] / 100
                self.expect(flops[1] <= flops[0] + slack, f"{where} recomputes too much")

    def check_ladder(self, model: Model, highest: int, lowest: int) -> None:
        limits = [highest - (highest - lowest) * i // LADDER for i in range(LADDER + 1)]
        peaks = [self.partition(model, BY_FLOPS, f"--max-peak={n}")["peak_bytes"] for n in limits]
        holds = all(peak <= limit for peak, limit in zip(peaks, limits, strict=True))
        self.expect(holds, f"{model.name} exceeds a --max-peak")
        falls = all(after <= before for before, after in pairwise(peaks))
        self.expect(falls, f"{model.name} peaks higher under a lower limit")

    def peak_table(self, models: list[Model]) -> None:
        title = "--max-peak for no more FLOPs than PyTorch's lowest budget takes; peaks in MiB"
        columns = ("PyTorch's peak", "FLOPs", "graphopt's peak", "FLOPs", "Lower bound")
        header("Model", *columns, "Lowest peak", "FLOPs", title=title)
        for model in models:
            theirs = model.budgets[min(model.budgets, key=float)]
            frontier = run(self.graphopt, "frontier", PASSES, BY_FLOPS, "--emit=json", model.graph)
            points = json.loads(frontier.output)["peak"]
            affordable = [p for p in points if p["recomputed_flops"] <= theirs["recomputed_flops"]]
            ours = self.partition(model, BY_FLOPS, f"--max-peak={affordable[-1]['peak_bytes']}")
            cells = [
                (mib(figures["peak_bytes"]), model.share(figures["recomputed_flops"]))
                for figures in (theirs, ours, points[-1])
            ]
            bound = model.share(ours["limit"]["lower_bound_flops"])
            row(model.name, *cells[0], *cells[1], bound, *cells[2])
            for key in ("peak_bytes", "recomputed_flops"):
                self.expect(ours[key] <= theirs[key], f"{model.name} has more {key} than PyTorch")
            self.check_ladder(model, points[0]["peak_bytes"], points[-1]["peak_bytes"])


def main() -> int:
    parser = command_line(__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR")
    args = parser.parse_args()
    graphs = find_graphs(args.folder)
    if not graphs:
        parser.error(f"{args.folder} has no NAME.joint.* or NAME.json")
    bench = Bench(args.graphopt)
    models = [model for model in map(bench.load, graphs) if "peak_bytes" in model.default]
    bench.default_table(models)
    budgeted = [model for model in models if model.budgets]
    bench.saved_table(budgeted)
    bench.peak_table(budgeted)
    for miss in bench.misses:
        print(f"missed: {miss}", file=sys.stderr)
    return bool(bench.misses)


if __name__ == "__main__":
    sys.exit(main())

"""Shows how the main job's time and memory grow with the graph, on deep and on wide ones.

    python tools/bench/scale.py [--graphopt build/graphopt]

Each figure is for the whole process (read, reinplace, partition, check, write), best of the runs.
It needs GNU time.
"""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
SIZES = (10_000, 100_000, 1_000_000)
NODES_PER_LAYER = 13
ACTIVATION, TRANSPOSED, WEIGHT, WEIGHT_TRANSPOSED = range(4)
TYPES = [
    {"dtype": "float32", "sizes": sizes, "strides": strides, "offset": 0, "device": "cpu"}
    for sizes, strides in (
        ([256, 64], [64, 1]),
        ([64, 256], [1, 64]),
        ([64, 64], [64, 1]),
        ([64, 64], [1, 64]),
    )
]


class Joint:
    """A joint graph of layers `base + sin(sigmoid(x @ w))`, written out by hand."""

    def __init__(self, layers: int) -> None:
        self.lines: list[str] = []
        self.x = self.add("input", ACTIVATION, name="primals_0")
        self.weights = [self.add("input", WEIGHT, name=f"primals_{i + 1}") for i in range(layers)]
        self.tangent = self.add("input", ACTIVATION, name="tangents_1")

    def add(self, op: str, result: int, *args: Any, name: str = "") -> str:
        name = name or f"n{len(self.lines)}"
        self.lines.append(json.dumps({"name": name, "op": op, "args": args, "type": result}))
        return f"%{name}"

    def pointwise(self, op: str, *args: str) -> str:
        return self.add(f"aten.{op}", ACTIVATION, *args)

    def forward(self, base: str, x: str, weight: str) -> tuple[str, str]:
        gate = self.pointwise("sigmoid.default", self.pointwise("mm.default", x, weight))
        return self.pointwise("add.Tensor", base, self.pointwise("sin.default", gate)), gate

    def backward(self, base: str, grad: str, x: str, weight: str, gate: str) -> tuple[str, str]:
        grad = self.pointwise("mul.Tensor", grad, self.pointwise("cos.default", gate))
        grad = self.pointwise("sigmoid_backward.default", grad, gate)
        x_t = self.add("aten.permute.default", TRANSPOSED, x, [1, 0])
        weight_t = self.add("aten.permute.default", WEIGHT_TRANSPOSED, weight, [1, 0])
        total = self.pointwise("add.Tensor", base, self.pointwise("mm.default", grad, weight_t))
        return total, self.add("aten.mm.default", WEIGHT, x_t, grad)

    def text(self, outputs: list[str]) -> str:
        self.lines.append(json.dumps({"name": "output", "op": "output", "args": outputs}))
        head = f'{{"format":"graphopt","version":1,"types":{json.dumps(TYPES)},"graphs":['
        nodes = ",\n".join(self.lines)
        return f'{head}{{"kind":"joint","num_fwd_outputs":1,"nodes":[\n{nodes}]}}]}}'


def joint(layers: int, deep: bool) -> str:
    """Deep: each layer takes the one before. Wide: all take the input, and their results add up."""
    g = Joint(layers)
    y, kept, gradients = g.x, [], []
    for weight in g.weights:
        x = y if deep else g.x
        y, gate = g.forward(y, x, weight)
        kept.append((x, weight, gate))
    total = g.tangent
    for x, weight, gate in reversed(kept):
        total, gradient = g.backward(total, total if deep else g.tangent, x, weight, gate)
        gradients.append(gradient)
    return g.text([y, total, *reversed(gradients)])


def run(command: list[str | Path]) -> tuple[float, int]:
    """Seconds, and the peak of resident bytes."""
    start = time.perf_counter()
    # A child's peak starts at its parent's size, so GNU time stands in between.
    timed = ["time", "-f", "%M", *command]
    done = subprocess.run(timed, capture_output=True, text=True, check=True)
    return time.perf_counter() - start, int(done.stderr.split()[-1]) * 1024


def series(name: str, make: Callable[[int], str], args: argparse.Namespace) -> None:
    previous = None
    for size in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "in.json"
            path.write_text(make(size // NODES_PER_LAYER))
            job = [args.graphopt, "--passes=reinplace,partition", "--quiet", path, "-o", folder]
            seconds, memory = map(min, zip(*(run(job) for _ in range(args.runs)), strict=True))
        growth = (
            f"{seconds / previous[0]:.1f}x | {memory / previous[1]:.1f}x" if previous else " | "
        )
        cost = f"{seconds * 1e3:,.0f} ms | {memory / 2**20:,.0f} MiB"
        print(f"| {name} | {size:,} | {cost} | {growth} |")
        previous = seconds, memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--graphopt", type=Path, default=ROOT / "build" / "graphopt")
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    print("| Graph | Nodes | Time | Memory | Time grew | Memory grew |\n|---|" + "---:|" * 5)
    series("deep", lambda layers: joint(layers, deep=True), args)
    series("wide", lambda layers: joint(layers, deep=False), args)


if __name__ == "__main__":
    main()

"""Shows that `graphopt equiv` is near-linear, on long chains of writes and their in-place forms.

    python tools/bench/equiv.py [--graphopt build/graphopt] [--length 10000]

Times the whole process in CPU seconds, reading both graphs included.
"""

import argparse
import json
import random
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
WIDTH = 8


class Program:
    """A graph over x, of `rows` rows, written either with scatters or in place."""

    def __init__(self, rows: int, in_place: bool) -> None:
        self.in_place = in_place
        self.types: dict[tuple[int, ...], int] = {}
        self.nodes: list[dict[str, Any]] = []
        self.sizes: dict[str, list[int]] = {}
        self.first = self.x = self.add("input", [rows, WIDTH])
        self.row = self.add("input", [WIDTH])
        self.column = self.add("input", [rows])

    def add(self, op: str, sizes: list[int] | None, *args: Any) -> str:
        name = f"%n{len(self.nodes)}"
        node: dict[str, Any] = {"name": name[1:], "op": op, "args": args}
        if sizes is not None:
            node["type"] = self.types.setdefault(tuple(sizes), len(self.types))
            self.sizes[name] = sizes
        self.nodes.append(node)
        return name

    def select(self, base: str, dim: int, index: int) -> str:
        sizes = [n for d, n in enumerate(self.sizes[base]) if d != dim]
        return self.add("aten.select.int", sizes, base, dim, index)

    def put(self, base: str, dim: int, index: int, value: str) -> str:
        if not self.in_place:
            return self.add(
                "aten.select_scatter.default", self.sizes[base], base, value, dim, index
            )
        self.add("aten.copy_.default", self.sizes[value], self.select(base, dim, index), value)
        return base

    def update(self, dim: int, index: int, other: str) -> None:
        part = self.select(self.x, dim, index)
        if self.in_place:
            self.add("aten.add_.Tensor", self.sizes[part], part, other)
        else:
            total = self.add("aten.add.Tensor", self.sizes[part], part, other)
            self.x = self.put(self.x, dim, index, total)

    def text(self) -> str:
        if not self.in_place:
            self.add("aten.copy_.default", self.sizes[self.x], self.first, self.x)
        self.add("output", None, self.row)
        types = [
            {"dtype": "float32", "sizes": s, "strides": [*s[1:], 1][: len(s)], "device": "cpu"}
            for s in self.types
        ]
        graph = {"slot": "main", "kind": "plain", "nodes": self.nodes}
        return json.dumps({"format": "graphopt", "version": 1, "types": types, "graphs": [graph]})


def rows_in_order(p: Program, length: int) -> None:
    for i in range(length):
        p.update(0, i, p.row)


def rows_at_random(p: Program, length: int) -> None:
    for i in random.Random(0).choices(range(length), k=length):
        p.update(0, i, p.row)


def rows_and_columns(p: Program, length: int) -> None:
    for i in range(length // 2):
        p.update(0, i, p.row)
        p.update(1, i % WIDTH, p.column)


def whole_reads(p: Program, length: int) -> None:
    for i in range(length):
        p.x = p.put(p.x, 0, i, p.row)
        p.row = p.add("aten.sum.dim_IntList", [WIDTH], p.x, [0])


def nested_scatters(p: Program, length: int) -> None:
    value = p.select(p.row, 0, 0)
    for i in range(length):
        row = p.put(p.select(p.x, 0, i // 2), 0, i % WIDTH, value)
        if not p.in_place:
            p.x = p.put(p.x, 0, i // 2, row)


Chain = Callable[[Program, int], None]
CHAINS: list[Chain] = [
    rows_in_order,
    rows_at_random,
    rows_and_columns,
    whole_reads,
    nested_scatters,
]


def measure(command: Path, folder: Path, chain: Chain, length: int, repeats: int) -> float:
    paths = [folder / "before.json", folder / "after.json"]
    for path, in_place in zip(paths, (False, True), strict=True):
        program = Program(length, in_place)
        chain(program, length)
        path.write_text(program.text())
    times = []
    for _ in range(repeats):
        start = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run([command, "equiv", *paths], stdout=subprocess.DEVNULL, check=True)
        end = resource.getrusage(resource.RUSAGE_CHILDREN)
        times.append(end.ru_utime + end.ru_stime - start.ru_utime - start.ru_stime)
    return min(times)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphopt", type=Path, default=ROOT / "build" / "graphopt")
    parser.add_argument("--length", type=int, default=10_000, help="of the shorter chain")
    parser.add_argument("--repeats", type=int, default=3, help="the best of these counts")
    args = parser.parse_args()
    lengths = (args.length, 10 * args.length)
    print(f"| Writes | {lengths[0]:,} | {lengths[1]:,} | Ratio |\n|---|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as folder:
        for chain in CHAINS:
            short, long = (
                measure(args.graphopt, Path(folder), chain, length, args.repeats)
                for length in lengths
            )
            row = f"{short * 1e3:.0f} ms | {long * 1e3:.0f} ms | {long / short:.1f}"
            print(f"| {chain.__name__.replace('_', ' ')} | {row} |", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""Shows that removing copies is linear: a chain ten times as long may cost twelve times as much.

    python tools/bench/chains.py [--graphopt build/graphopt] [--length 10000]

Times the whole process in CPU seconds: reading, remove-clones, reinplace, the check and writing.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
LIMIT = 12
ROWS = 64
MATRIX, TRANSPOSED, ROW = range(3)
TYPES = [
    {"dtype": "float32", "sizes": sizes, "strides": strides, "device": "cpu"}
    for sizes, strides in (([ROWS, 8], [8, 1]), ([8, ROWS], [1, 8]), ([8], [1]))
]

Node = dict[str, Any]
Chain = Callable[[int], Iterator[Node]]


def call(name: str, op: str, result: int, *args: Any) -> Node:
    return {"name": name, "op": f"aten.{op}", "args": args, "type": result}


def scatters(length: int) -> Iterator[Node]:
    """x[i] = v, over and over."""
    for i in range(length):
        yield call(f"x{i + 1}", "select_scatter.default", MATRIX, f"%x{i}", "%v", 0, i % ROWS)


def updates(length: int) -> Iterator[Node]:
    """x[i] += v: each scatter's source is computed from the version before."""
    for i in range(length):
        yield call(f"row{i}", "select.int", ROW, f"%x{i}", 0, i % ROWS)
        yield call(f"sum{i}", "add.Tensor", ROW, f"%row{i}", "%v")
        yield call(f"x{i + 1}", "select_scatter.default", MATRIX, f"%x{i}", f"%sum{i}", 0, i % ROWS)


def views(length: int) -> Iterator[Node]:
    """One write, through as many transposes on the way in as on the way out."""
    for i in range(length):
        last = f"%x{i}"
        if i == length // 4 * 2:
            yield call("written", "select_scatter.default", MATRIX, last, "%v", 0, 0)
            last = "%written"
        yield call(f"x{i + 1}", "permute.default", MATRIX if i % 2 else TRANSPOSED, last, [1, 0])


def clones(length: int) -> Iterator[Node]:
    for i in range(length):
        yield call(f"x{i + 1}", "clone.default", MATRIX, f"%x{i}")


def module(chain: Chain, length: int) -> str:
    nodes = [
        {"name": "x0", "op": "input", "type": MATRIX},
        {"name": "v", "op": "input", "type": ROW},
        *chain(length),
        call("back", "copy_.default", MATRIX, "%x0", f"%x{length}"),
        {"name": "output", "op": "output", "args": []},
    ]
    graph = {"slot": "main", "kind": "plain", "nodes": nodes}
    return json.dumps({"format": "graphopt", "version": 1, "types": TYPES, "graphs": [graph]})


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(command: Path, path: Path) -> float:
    start = children_seconds()
    subprocess.run(
        [command, "--passes=remove-clones,reinplace", "--emit=fx", path],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        check=True,
    )
    return children_seconds() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphopt", type=Path, default=ROOT / "build" / "graphopt")
    parser.add_argument("--length", type=int, default=10_000, help="of the shorter chain; even")
    parser.add_argument("--repeats", type=int, default=5, help="the best of these counts")
    args = parser.parse_args()
    lengths = (args.length, 10 * args.length)
    print(f"| Chain | {lengths[0]:,} | {lengths[1]:,} | Ratio |\n|---|---:|---:|---:|")
    worst = 0.0
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / f"{length}.json" for length in lengths]
        for chain in (scatters, updates, views, clones):
            for path, length in zip(paths, lengths, strict=True):
                path.write_text(module(chain, length))
            runs = [[measure(args.graphopt, path) for path in paths] for _ in range(args.repeats)]
            short, long = map(min, zip(*runs, strict=True))
            worst = max(worst, long / short)
            row = f"{short * 1e3:.0f} ms | {long * 1e3:.0f} ms | {long / short:.1f}"
            print(f"| {chain.__name__} | {row} |", flush=True)
    return 0 if worst <= LIMIT else 1


if __name__ == "__main__":
    sys.exit(main())

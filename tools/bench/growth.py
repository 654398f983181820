"""Shows how time and memory grow with the graph, on generated graphs ten times as large in turn.

    python tools/bench/growth.py partition   # reinplace and partition, on deep and wide joints
    python tools/bench/growth.py chunk       # the lowest peak of a stack of wide MLPs, with chunks
    python tools/bench/growth.py offload     # the same with offloading
    python tools/bench/growth.py copies      # remove-clones and reinplace, on chains of writes
    python tools/bench/growth.py equiv       # those chains against their in-place forms
    python tools/bench/growth.py stubs       # --emit=cuda on a foreach op, from graphopt's own JSON

Each figure is the best of the runs, for the whole process: CPU time, and the peak of resident
memory. It needs GNU time.
"""

import json
import random
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness import command_line, header, row, run

WIDTH = 8
NODES_PER_LAYER = 13


class Program:
    """A graph of float tensors, whose writes are either scatters or in place."""

    def __init__(self, in_place: bool) -> None:
        self.in_place = in_place
        self.lines: list[str] = []
        self.types: dict[tuple[tuple[int, ...], tuple[int, ...]], int] = {}
        self.layouts: dict[str, tuple[tuple[int, ...], tuple[int, ...]]] = {}

    def add(self, op: str, like: Any, *args: Any, stem: str = "n") -> str:
        """`like` is a node whose type the result has, or its sizes and strides."""
        name = f"{stem}_{len(self.lines)}"
        layout = self.layouts[f"%{name}"] = self.layouts.get(like, like)
        number = self.types.setdefault(layout, len(self.types))
        self.lines.append(json.dumps({"name": name, "op": op, "args": args, "type": number}))
        return f"%{name}"

    def input(self, *sizes: int, stem: str = "primals") -> str:
        return self.add("input", (sizes, (*sizes[1:], 1)), stem=stem)

    def call(self, op: str, first: str, *rest: Any) -> str:
        return self.add(f"aten.{op}", first, first, *rest)

    def transpose(self, x: str) -> str:
        return self.add("aten.permute.default", tuple(d[::-1] for d in self.layouts[x]), x, [1, 0])

    def select(self, x: str, dim: int, index: int) -> str:
        layout = tuple(dims[:dim] + dims[dim + 1 :] for dims in self.layouts[x])
        return self.add("aten.select.int", layout, x, dim, index)

    def put(self, x: str, dim: int, index: int, value: str) -> str:
        """x[index] = value, along `dim`."""
        if not self.in_place:
            return self.call("select_scatter.default", x, value, dim, index)
        self.call("copy_.default", self.select(x, dim, index), value)
        return x

    def update(self, x: str, dim: int, index: int, value: str) -> str:
        """x[index] += value."""
        add = "add_.Tensor" if self.in_place else "add.Tensor"
        total = self.call(add, self.select(x, dim, index), value)
        return x if self.in_place else self.put(x, dim, index, total)

    def text(self, outputs: list[str], **members: Any) -> str:
        types = [
            {"dtype": "float32", "sizes": sizes, "strides": strides, "device": "cuda:0"}
            for sizes, strides in self.types
        ]
        graphs = [{**members, "nodes": ["NODES", {"name": "out", "op": "output", "args": outputs}]}]
        module = {"format": "graphopt", "version": 1, "types": types, "graphs": graphs}
        return json.dumps(module).replace('"NODES"', ",\n".join(self.lines))


def joint(shape: str, nodes: int, _in_place: bool) -> str:
    """Layers of `y + sin(sigmoid(x @ w))`. Deep: each takes the one before. Wide: all the input."""
    p, deep = Program(False), shape == "deep"
    first = y = p.input(256, 64)
    weights = [p.input(64, 64) for _ in range(nodes // NODES_PER_LAYER)]
    tangent = total = p.input(256, 64, stem="tangents")
    saved, gradients = [], []
    for weight in weights:
        x = y if deep else first
        gate = p.call("sigmoid.default", p.call("mm.default", x, weight))
        y = p.call("add.Tensor", y, p.call("sin.default", gate))
        saved.append((x, weight, gate))
    for x, weight, gate in reversed(saved):
        grad = p.call("mul.Tensor", total if deep else tangent, p.call("cos.default", gate))
        grad = p.call("sigmoid_backward.default", grad, gate)
        total = p.call("add.Tensor", total, p.call("mm.default", grad, p.transpose(weight)))
        gradients.append(p.add("aten.mm.default", weight, p.transpose(x), grad))
    return p.text([y, total, *reversed(gradients)], kind="joint", num_fwd_outputs=1)


def mlps(_shape: str, nodes: int, _in_place: bool) -> str:
    """Layers of `x + sin(x @ up) @ down`, eight times as wide inside, on many rows."""
    p, rows, width = Program(False), 16384, 2048
    x = p.input(rows, width)
    layers = [(p.input(width, 8 * width), p.input(8 * width, width)) for _ in range(nodes // 17)]
    total, wide = p.input(rows, width, stem="tangents"), ((rows, 8 * width), (8 * width, 1))
    saved, gradients = [], []
    for up, down in layers:
        inner = p.add("aten.mm.default", wide, x, up)
        hidden = p.call("sin.default", inner)
        saved.append((x, up, down, inner, hidden))
        x = p.call("add.Tensor", x, p.add("aten.mm.default", x, hidden, down))
    for before, up, down, inner, hidden in reversed(saved):
        gradients.append(p.add("aten.mm.default", down, p.transpose(hidden), total))
        grad = p.add("aten.mm.default", wide, total, p.transpose(down))
        grad = p.call("mul.Tensor", grad, p.call("cos.default", inner))
        gradients.append(p.add("aten.mm.default", up, p.transpose(before), grad))
        total = p.call("add.Tensor", total, p.add("aten.mm.default", total, grad, p.transpose(up)))
    return p.text([x, total, *reversed(gradients)], kind="joint", num_fwd_outputs=1)


def chain(shape: str, length: int, in_place: bool) -> str:
    """`length` steps that change a matrix, and then its write back into the input."""
    p, choose = Program(in_place), random.Random(0)
    first = x = p.input(length, WIDTH)
    values, column = p.input(WIDTH), p.input(length)
    for i in range(length):
        if shape == "scatters":
            x = p.put(x, 0, i, values)
        elif shape in ("rows in order", "rows at random"):
            x = p.update(x, 0, i if shape == "rows in order" else choose.randrange(length), values)
        elif shape == "rows and columns":
            x = p.update(x, 1, i // 2 % WIDTH, column) if i % 2 else p.update(x, 0, i // 2, values)
        elif shape == "with reads of the whole":
            x = p.put(x, 0, i, values)
            values = p.add("aten.sum.dim_IntList", values, x, [0])
        elif shape == "nested scatters":
            part = p.put(p.select(x, 0, i // 2), 0, i % WIDTH, p.select(values, 0, 0))
            x = x if in_place else p.put(x, 0, i // 2, part)
        elif shape == "views":  # one write, through as many on the way in as on the way out
            x = p.transpose(p.put(x, 0, 0, values) if i == length // 4 * 2 else x)
        else:
            x = p.call("clone.default", x)
    if not in_place:
        p.call("copy_.default", first, x)
    return p.text([values])


def foreach(_shape: str, count: int, _in_place: bool) -> str:
    """An optimizer's step on `count` weights."""
    p = Program(False)
    weights, steps = ([p.input(64, 64) for _ in range(count)] for _ in range(2))
    stepped = p.add("aten._foreach_add.List", weights[0], weights, steps)
    p.lines[-1] = json.dumps(json.loads(p.lines[-1]) | {"type": 1})
    for i, weight in enumerate(weights):
        p.call("copy_.default", weight, p.add("operator.getitem", weight, stepped, i))
    module = json.loads(p.text([]))
    module["types"].append({"kind": "tuple", "items": [0] * count})
    return json.dumps(module)


LOWEST = ["--max-peak=1", "--closest"]
ROWS = ["rows in order", "rows at random", "rows and columns"]
# The command's words, what makes its input, and the shapes of that.
JOBS: dict[str, tuple[list[str], Callable[[str, int, bool], str], list[str]]] = {
    "partition": (["--passes=reinplace,partition"], joint, ["deep", "wide"]),
    "chunk": (["--passes=chunk,reinplace,partition", *LOWEST], mlps, ["MLPs"]),
    "offload": (["--passes=reinplace,partition", "--max-offload=4TiB", *LOWEST], mlps, ["MLPs"]),
    "copies": (
        ["--passes=remove-clones,reinplace", "--emit=fx"],
        chain,
        ["scatters", "rows in order", "views", "clones"],
    ),
    "equiv": (["equiv"], chain, [*ROWS, "with reads of the whole", "nested scatters"]),
    "stubs": (["--passes=reinplace", "--emit=cuda"], foreach, ["foreach"]),
}


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000])
    args = parser.parse_args()
    words, make, shapes = JOBS[args.job]
    header("Graph", "Size", "Time", "Memory", "Time grew", "Memory grew")
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{i}.json") for i in range(2 if args.job == "equiv" else 1)]
        peak = Path(folder, "peak")
        # A child's peak starts at its parent's size, so GNU time stands in between.
        command = ["time", "-f", "%M", "-o", peak, args.graphopt, *words, *paths]
        for shape in shapes:
            before: list[float] = []
            for size in args.sizes:
                for in_place, path in enumerate(paths):
                    path.write_text(make(shape, size, bool(in_place)))
                if args.job == "stubs":
                    paths[0].write_bytes(run(args.graphopt, paths[0]).output)
                seconds = min(run(*command).cpu_seconds for _ in range(args.runs))
                now = [seconds * 1e3, int(peak.read_text()) / 1024]
                growth = [f"{a / b:.1f}x" for a, b in zip(now, before, strict=False)] or ["", ""]
                row(shape, f"{size:,}", f"{now[0]:,.0f} ms", f"{now[1]:,.0f} MiB", *growth)
                before = now


if __name__ == "__main__":
    main()

"""What the check shares with the passes, against what PyTorch does: the layouts of views, and the
bounds that views put on symbols."""

import itertools
import random
import re

import pytest
import torch

from graphopt import Module, Status

aten = torch.ops.aten


def annotation(tensor):
    return f"f32{list(tensor.shape)}{list(tensor.stride())}cpu"


def graph(x, *lines):
    return "\n    ".join([f'def forward(self, x: "{x}"):', *lines]) + "\n"


def verdict(before, after):
    with Module() as module:
        module.read(before)
        return module.equiv(after)


def random_view(rng, tensor):
    """The name and arguments of a view, which PyTorch may refuse, and the part to take."""
    rank = tensor.dim()
    d, e = (rng.randrange(-rank, rank) if rank else 0 for _ in range(2))
    small = [rng.randint(-4, 5) for _ in range(2)]
    count = rng.randint(1, 3)
    return rng.choice(
        [
            ("view.default", [rng.sample([count, 1, -1], 3)], None),
            ("view.default", [[-1, count]], None),
            ("permute.default", [rng.sample(range(rank), rank)], None),
            ("transpose.int", [d, e], None),
            ("t.default", [], None),
            (
                "expand.default",
                [[count, *(size if size > 1 else 2 for size in tensor.shape)]],
                None,
            ),
            ("squeeze.dim", [d], None),
            ("squeeze.default", [], None),
            ("unsqueeze.default", [d], None),
            ("slice.Tensor", [d, *small, count], None),
            ("narrow.default", [d, small[0], count], None),
            ("select.int", [d, small[0]], None),
            ("diagonal.default", [small[0] // 2, d, e], None),
            ("unfold.default", [d, count, rng.randint(1, 2)], None),
            ("split.Tensor", [count, d], rng.randrange(2)),
            ("chunk.default", [count, d], rng.randrange(2)),
            ("unbind.int", [d], rng.randrange(2)),
        ]
    )


def view_chain(seed):
    rng = random.Random(seed)
    sizes = [rng.choice([1, 2, 3, 4, 6]) for _ in range(3)]
    x = view = torch.zeros(sizes).permute(rng.sample(range(3), 3))
    lines, last = [], "x"
    while len(lines) < 4:
        name, arguments, part = random_view(rng, view)
        packet, overload = name.split(".")
        try:
            result = getattr(getattr(aten, packet), overload)(view, *arguments)
            result = result if part is None else result[part]
        except (RuntimeError, IndexError):
            continue
        if not result.numel():
            continue
        call = f"torch.ops.aten.{name}({', '.join(map(str, [last, *arguments]))})"
        if part is not None:
            lines.append(f"parts{len(lines)} = {call}")
            call = f"parts{len(lines) - 1}[{part}]"
        view, last = result, f"v{len(lines)}"
        lines.append(f"{last} = {call}")
    return x, view, graph(annotation(x), *lines, f"return ({last},)"), last


def test_views_lie_where_pytorch_puts_them():
    for seed in range(1000):
        x, view, text, last = view_chain(seed)

        def strided(offset, x=x, view=view):
            where = f"{list(view.shape)}, {list(view.stride())}, {offset}"
            call = f"y = torch.ops.aten.as_strided.default(x, {where})"
            return graph(annotation(x), call, "return (y,)")

        assert verdict(strided(view.storage_offset()), text) == Status.OK, text
        assert verdict(strided(view.storage_offset() + 1), text) == Status.FINDING, text
        with Module() as module:
            module.read(text)
            # With the strides of dimensions of size 1, which decide whether operands overlap.
            found = re.search(rf'{last}: "(.*?)"', module.emit("fx")["graph.py"])[1]
        assert found == annotation(view), text


@pytest.mark.parametrize("shown", [0, 2, 4, -3])
def test_writes_commute_only_if_they_do_at_every_size_that_runs(shown):
    def text(*writes):
        lines = [f"seen = torch.ops.aten.select.int(x, 0, {shown})"]
        for row, value in writes:
            lines.append(f"row{value} = torch.ops.aten.select.int(x, 0, {row})")
            lines.append(f"fill{value} = torch.ops.aten.fill_.Scalar(row{value}, {value})")
        return graph("f32[s0, 2][2, 1]cpu", *lines, "return ()")

    def meet(size, a, b):
        x = torch.zeros(size, 2)
        try:
            return x[shown] is not None and x[a].data_ptr() == x[b].data_ptr()
        except IndexError:
            return False

    for a, b in itertools.combinations(range(-3, 3), 2):
        commute = not any(meet(size, a, b) for size in range(1, 10))
        assert (verdict(text((a, 1), (b, 2)), text((b, 2), (a, 1))) == Status.OK) == commute, (a, b)

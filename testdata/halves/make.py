"""Writes a joint graph, and the halves that PyTorch's partitioner makes of it, beside this file.

PyTorch prices the row by its own 256 bytes and saves it, which keeps the whole product alive.
"""

from pathlib import Path

import torch
from functorch.compile import aot_function, min_cut_rematerialization_partition, nop


def write(name, module):
    text = module.print_readable(print_output=False, include_stride=True, include_device=True)
    lines = [line for line in text.splitlines() if line.strip()[:1] not in ("", "#")]
    Path(__file__).with_name(f"{name}.txt").write_text("\n".join(lines) + "\n")


def partition(joint, inputs, **options):
    write("joint", joint)
    forward, backward = min_cut_rematerialization_partition(joint, inputs, **options)
    write("forward", forward)
    write("backward", backward)
    return forward, backward


def first_row(x, w):
    row = (x @ w)[0]
    return row.sin() + row.cos()


aot_function(first_row, nop, partition_fn=partition)(
    torch.randn(64, 64), torch.randn(64, 64, requires_grad=True)
)

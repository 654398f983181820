"""Has PyTorch partition a joint graph, for limits.py."""

import copy
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from speed import to_fx
from torch._functorch import config
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule


def write_halves(module: dict[str, Any], budgets: Iterable[str], folder: Path) -> Iterator[str]:
    """Yields each budget once `folder` holds its forward.py and backward.py."""
    joint, num_fwd_outputs = to_fx(module)
    for budget in budgets:
        own = GraphModule(joint, copy.deepcopy(joint.graph))  # the partitioner edits its input
        inputs = [node.meta["val"] for node in own.graph.find_nodes(op="placeholder")]
        with config.patch(activation_memory_budget=float(budget)):
            halves = min_cut_rematerialization_partition(
                own, inputs, num_fwd_outputs=num_fwd_outputs
            )
        for name, half in zip(("forward", "backward"), halves, strict=True):
            text = half.print_readable(print_output=False, include_stride=True, include_device=True)
            (folder / f"{name}.py").write_text(text)
        yield budget

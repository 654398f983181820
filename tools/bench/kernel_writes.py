"""Compares what graphopt and PyTorch say that Triton kernels write with what they do write.

    python tools/bench/kernel_writes.py [path/to/graphopt]

The kernels are those of testdata/kernels/zoo.py. They run in Triton's interpreter, at every config.
"""

import dataclasses
import json
import logging
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tools" / "python"))

from graphopt import kernels  # noqa: E402

BLOCK = [8, 8]


@dataclasses.dataclass
class Row:
    """The tensor arguments of one kernel: all, those seen to change, and each analysis's answer."""

    name: str
    tensors: set[str]
    seen: set[str]
    pytorch: set[str]
    graphopt: set[str] = dataclasses.field(default_factory=set)


def tensors_of(arguments: dict[str, Any]) -> dict[str, torch.Tensor]:
    return {name: value for name, value in arguments.items() if torch.is_tensor(value)}


def observed_writes(sample: Any) -> set[str]:
    from triton.tools.tensor_descriptor import TensorDescriptor

    seen = set()
    for config in [c.kwargs for c in getattr(sample.kernel, "configs", [])] or [{}]:
        arguments = sample.arguments()
        before = {name: tensor.clone() for name, tensor in tensors_of(arguments).items()}
        described = {
            n: TensorDescriptor.from_tensor(arguments[n], BLOCK) for n in sample.descriptors
        }
        # Triton 3.6's interpreter takes no Booleans.
        arguments |= {name: int(v) for name, v in arguments.items() if isinstance(v, bool)}
        with kernels.interpreted():
            sample.function[(2,)](**{**arguments, **described}, **config)
        seen |= {name for name, old in before.items() if not torch.equal(old, arguments[name])}
    return seen


def descriptor_metadata(sample: Any) -> dict[str, Any]:
    from torch._higher_order_ops.triton_kernel_wrap import create_tma_stable_metadata as create

    origin = ("triton.tools.tensor_descriptor", "TensorDescriptor")
    extra = origin[: create.__code__.co_argcount - 1]  # older versions take only the block
    return {name: create(BLOCK, *extra) for name in sample.descriptors}


def pytorch_writes(sample: Any) -> set[str]:
    from torch._higher_order_ops import triton_kernel_wrap as wrap

    with kernels.trace_without_gpu():
        index = wrap.kernel_side_table.add_kernel(sample.kernel)
        constants = wrap.kernel_side_table.add_constant_args({})
        metadata = descriptor_metadata(sample)
        return set(wrap.get_mutated_tensors(index, constants, sample.arguments(), metadata))


def launches_module(samples: list[Any]) -> dict[str, Any]:
    """A module that launches each kernel, and declares all of its tensors written."""
    inputs, launches, entries = [], [], []
    for index, sample in enumerate(samples):
        arguments = sample.arguments()
        tensors = tensors_of(arguments)
        scalars = {name: value for name, value in arguments.items() if name not in tensors}
        entries.append(
            kernels.describe_kernel(sample.kernel, tensors, scalars, descriptor_metadata(sample))
        )
        inputs += [{"name": f"{name}_{index}", "op": "input"} for name in tensors]
        call = {
            "kernel_idx": index,
            "constant_args_idx": index,
            "grid": [{"tuple": [2, 1, 1]}] * len(entries[-1]["configs"]),
            "tma_descriptor_metadata": {"dict": []},
            "kwargs": {"dict": [part for name in tensors for part in (name, f"%{name}_{index}")]},
            "tensors_to_clone": list(tensors),
        }
        op = "higher_order.triton_kernel_wrapper_functional"
        launches.append({"name": f"launch_{index}", "op": op, "kwargs": call, "kernel": index})
    nodes = [*inputs, *launches, {"name": "output", "op": "output", "args": []}]
    graph = {"slot": "main", "kind": "plain", "name": "Zoo", "nodes": nodes}
    return {"format": "graphopt", "version": 1, "kernels": entries, "graphs": [graph]}


def compare(program: str) -> list[Row]:
    torch.manual_seed(0)
    samples = runpy.run_path(str(ROOT / "testdata" / "kernels" / "zoo.py"))["SAMPLES"]
    rows = [
        Row(
            s.function.__name__,
            set(tensors_of(s.arguments())),
            observed_writes(s),
            pytorch_writes(s),
        )
        for s in samples
    ]
    with tempfile.TemporaryDirectory() as directory:
        report = Path(directory) / "report.json"
        done = subprocess.run(
            [program, "--passes=narrow-writes", f"--report={report}", "-"],
            input=json.dumps(launches_module(samples)),
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode:
            raise RuntimeError(done.stderr)
        launches = json.loads(report.read_text())["narrow_writes"]["launches"]
    for row, launch in zip(rows, launches, strict=True):
        row.graphopt = set(launch["writes"])
    return rows


def main() -> None:
    import triton

    logging.disable(logging.WARNING)  # PyTorch logs a traceback for each kernel that it gives up on
    rows = compare(sys.argv[1] if len(sys.argv) > 1 else str(ROOT / "build" / "graphopt"))
    print(f"PyTorch {torch.__version__}, Triton {triton.__version__}: {len(rows)} kernels,")
    print(f"{sum(len(r.tensors) for r in rows)} tensors, {sum(len(r.seen) for r in rows)} written")
    for who in ("graphopt", "pytorch"):
        answers = [(row, getattr(row, who)) for row in rows]
        false = [f"{row.name}:{name}" for row, said in answers for name in sorted(said - row.seen)]
        missed = [f"{row.name}:{name}" for row, said in answers for name in sorted(row.seen - said)]
        exact = sum(said == row.seen for row, said in answers)
        print(f"\n{who}: {exact} kernels exact")
        print(
            f"  {len(false)} false: {' '.join(false)}\n  {len(missed)} missed: {' '.join(missed)}"
        )


if __name__ == "__main__":
    main()

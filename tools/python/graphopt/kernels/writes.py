"""Tells PyTorch which arguments a Triton kernel writes.

PyTorch asks when it functionalizes a launch, and again when Inductor lowers it. It deletes a launch
in which it sees no write, so correcting the traced graph would come too late.
"""

import contextlib
import dataclasses
import functools
import json
from collections.abc import Iterator, Mapping
from typing import Any

import sympy
import torch
from torch._higher_order_ops import triton_kernel_wrap
from torch.utils._python_dispatch import _disable_current_modes

from graphopt import patches
from graphopt.library import Module

from .entry import describe_kernel


@functools.lru_cache(maxsize=256)
def _analyse(kernel: str, tensors: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """What the kernel writes or may write, and the latter alone, from a graph of one launch."""
    inputs = [{"name": f"x{i}", "op": "input"} for i in range(len(tensors))]
    arguments = {"dict": [item for i, name in enumerate(tensors) for item in (name, f"%x{i}")]}
    launch = {
        "name": "launch",
        "op": "higher_order.triton_kernel_wrapper_functional",
        "kwargs": {"kernel_idx": 0, "kwargs": arguments, "tensors_to_clone": tensors},
        "kernel": 0,
    }
    nodes = [*inputs, launch, {"name": "output", "op": "output", "args": ["%launch"]}]
    graph = {"slot": "main", "kind": "plain", "name": "launch", "nodes": nodes}
    document = {"format": "graphopt", "version": 1, "kernels": [json.loads(kernel)]}
    with Module() as module:
        module.read(json.dumps({**document, "graphs": [graph]}))
        module.run("narrow-writes")
        (found,) = module.report()["narrow_writes"]["launches"]
    return found["writes"], found["assumed"]


def _example(value: Any) -> Any:
    """A value of the same Triton type as one of Inductor's IR."""
    if isinstance(value, sympy.Basic):
        return 2 if getattr(value, "is_integer", True) else 2.0
    if hasattr(value, "get_dtype"):
        with _disable_current_modes():
            return torch.empty(0, dtype=value.get_dtype(), device="meta")
    return value


def _is_expanded(tensor: torch.Tensor) -> bool:
    return any(isinstance(stride, int) and stride == 0 for stride in tensor.stride())


def _with_all_configs(kernel: Any, arguments: Mapping[str, Any]) -> list[Any]:
    """Inductor asks about an autotuned kernel at its first config, but may run any."""
    tuners = [
        tuner
        for tuner in triton_kernel_wrap.kernel_side_table.id_to_kernel.values()
        if tuner.fn is kernel and tuner.configs[0].kwargs.items() <= arguments.items()
    ]
    return [kernel, *tuners]


def written_arguments(
    kernel: Any, arguments: Mapping[str, Any], descriptors: Mapping[str, Any] | None = None
) -> list[str] | None:
    """The tensor arguments that a launch may write; None if Triton cannot compile the kernel."""
    values = {name: _example(value) for name, value in arguments.items()}
    tensors = {name: value for name, value in values.items() if isinstance(value, torch.Tensor)}
    lowering = any(hasattr(value, "get_dtype") for value in arguments.values())
    written: set[str] = set()
    for variant in _with_all_configs(kernel, values) if lowering else [kernel]:
        entry = describe_kernel(variant, values, {}, descriptors)
        if not all("ttir" in config for config in entry["configs"]):
            return None
        writes, assumed = _analyse(json.dumps(entry), tuple(tensors))
        # Nothing can be copied back into an expanded tensor, so a doubt does not count there.
        written.update(n for n in writes if not (n in assumed and _is_expanded(tensors[n])))
    return [name for name in tensors if name in written]


def _with_writes(accesses: Any, names: list[str]) -> Any:
    from torch._inductor.dependencies import StarDep

    old = accesses.read_writes
    if {dependency.name for dependency in old.writes} == set(names):
        return accesses
    new = dataclasses.replace(old, writes=type(old.writes)(map(StarDep, names)))
    return dataclasses.replace(accesses, read_writes=new, can_fuse_epilogue=False)


@contextlib.contextmanager
def declaring_writes(keep_false: bool = False) -> Iterator[None]:
    """Meanwhile PyTorch uses graphopt's analysis. With `keep_false` that only adds to its own."""
    original = patches.original("kernel_writes")
    names_only = original.__name__ == "identify_mutated_tensors"  # PyTorch 2.11

    def identify(kernel: Any, arguments: Mapping[str, Any], descriptors: Any) -> Any:
        theirs = original(kernel, arguments, descriptors)
        try:
            names = written_arguments(kernel, arguments, descriptors)
        except Exception:  # encoding the graph fails in the same way later, and says so
            names = None
        if names is None:
            return theirs
        if keep_false:
            recorded = theirs if names_only else [d.name for d in theirs.read_writes.writes]
            names = list(dict.fromkeys([*recorded, *names]))
        return names if names_only else _with_writes(theirs, names)

    with patches.patched(kernel_writes=identify):
        yield

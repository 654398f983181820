"""Keeps the arguments of a Triton launch in one memory where the program gave them one.

Functionalization copies each written argument by itself. Of two that overlap, one write is then
lost, and a third that is only read does not see the writes. So such a launch is traced as one of a
generated kernel, which takes their common base once:

    kernel[grid](y[2:], y)    =>    def kernel_aliased(base_of_first, first, second):
                                        kernel(base_of_first + first, base_of_first + second)

                                    kernel_aliased[grid](y, 2, 0)
"""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch._higher_order_ops import triton_kernel_wrap
from torch._higher_order_ops.auto_functionalize import get_base
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx.experimental.symbolic_shapes import statically_known_true as known

from graphopt import patches
from graphopt.fx.writes import current_value
from graphopt.library import Error

from .source import run_source
from .writes import written_arguments

_table = triton_kernel_wrap.kernel_side_table


def _start(tensor: torch.Tensor) -> Any:
    return tensor.storage_offset() * tensor.element_size()


def _extent(tensor: torch.Tensor, period: Any = None) -> tuple[Any, Any]:
    """The bytes that the tensor spans; with a `period`, leaving out the steps of whole periods."""
    width = tensor.element_size()
    start = _start(tensor) % period if period is not None else _start(tensor)
    reach = [
        (size - 1) * stride * width
        for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
        if period is None or not known(stride * width % period == 0)
    ]
    return start, start + sum(reach) + width


def _may_overlap(first: torch.Tensor, second: torch.Tensor) -> bool:
    """False for separate ranges, and for interleaved ones such as the q and k of one projection."""
    periods = [stride * first.element_size() for stride in first.stride() if known(stride > 0)]
    for period in (None, *periods):
        (a, a_end), (b, b_end) = _extent(first, period), _extent(second, period)
        within = period is None or (known(a_end <= period) and known(b_end <= period))
        if within and (known(a_end <= b) or known(b_end <= a)):
            return False
    return True


def _overlapping_pairs(arguments: Mapping[str, Any]) -> list[tuple[str, str]]:
    tensors = {name: v for name, v in arguments.items() if isinstance(v, FunctionalTensor)}
    return [
        (a, b)
        for a, b in itertools.combinations(tensors, 2)
        if torch._C._storage_id(tensors[a].elem) == torch._C._storage_id(tensors[b].elem)
        and _may_overlap(current_value(tensors[a]), current_value(tensors[b]))
    ]


def _groups(pairs: list[tuple[str, str]]) -> list[list[str]]:
    groups: list[set[str]] = []
    for pair in pairs:
        joined = [group for group in groups if not group.isdisjoint(pair)]
        groups = [group for group in groups if group not in joined] + [set(pair).union(*joined)]
    return sorted(map(sorted, groups))


def _holds(outer: torch.Tensor, inner: torch.Tensor) -> bool:
    if inner is outer or get_base(inner) is outer:
        return True
    outer, inner = current_value(outer), current_value(inner)
    (start, end), (inner_start, inner_end) = _extent(outer), _extent(inner)
    if not (known(start <= inner_start) and known(inner_end <= end)):
        return False
    alike = inner.dtype == outer.dtype and inner.dim() == outer.dim()
    layouts = zip((*inner.shape, *inner.stride()), (*outer.shape, *outer.stride()), strict=False)
    return (
        alike and all(known(a == b) for a, b in layouts)
    ) or is_non_overlapping_and_dense_or_false(outer)


def _common_base(views: list[torch.Tensor]) -> torch.Tensor | None:
    candidates = [*views, *(base for view in views if (base := get_base(view)) is not None)]
    return next((c for c in candidates if all(_holds(c, view) for view in views)), None)


def _triton_type(tensor: torch.Tensor) -> str:
    from triton.runtime.jit import MockTensor, mangle_type

    return str(mangle_type(MockTensor(tensor.dtype)))


@functools.cache
def _calling(kernel: Any, pointers: tuple[tuple[str, str, str | None], ...]) -> Any:
    """A kernel that calls `kernel`. Each of `pointers` is a parameter that becomes an offset, the
    new parameter that it counts from, and its type if the offset is in bytes."""
    import triton
    import triton.language as tl
    from triton.runtime.autotuner import Autotuner

    function = kernel.fn if isinstance(kernel, Autotuner) else kernel
    bases = {name: base for name, base, _ in pointers}
    passed = {param.name: param.name for param in function.params}
    for name, base, kind in pointers:
        passed[name] = f"{base} + {name}"
        if kind:
            dtype = tl.str_to_ty(kind, None).element_ty.codegen_name()
            address = f"{base}.to(tl.pointer_type(tl.int8)) + {name}"
            passed[name] = f"({address}).to(tl.pointer_type(tl.{dtype}))"
    params = list(dict.fromkeys(bases.values()))
    for param in function.params:
        annotation = "" if param.name in bases else param.annotation_type
        annotation = "tl.constexpr" if param.is_constexpr else annotation and repr(annotation)
        params.append(f"{param.name}: {annotation}" if annotation else param.name)
    callee, name = function.fn.__name__, f"{function.fn.__name__}_aliased"
    source = f"def {name}({', '.join(params)}):\n    {callee}({', '.join(passed.values())})\n"
    module = run_source(source, {callee: function, "tl": tl})
    general = [p.name for p in function.params if p.do_not_specialize]
    caller = triton.jit(getattr(module, name), do_not_specialize=general)
    if function is kernel:
        return caller
    restored = sorted({bases.get(name, name) for name in kernel.restore_value})
    # Autotuning clears whole tensors, and a base may hold more than the argument.
    zeroed = [name for name in kernel.reset_to_zero if name not in bases]
    restored += [bases[name] for name in kernel.reset_to_zero if name in bases]
    return triton.autotune(kernel.configs, [], reset_to_zero=zeroed, restore_value=restored)(caller)


def _merged(launch: dict[str, Any]) -> dict[str, Any]:
    arguments, descriptors = dict(launch["kwargs"]), launch["tma_descriptor_metadata"]
    if not (pairs := _overlapping_pairs(arguments)):
        return launch
    kernel = _table.get_kernel(launch["kernel_idx"])
    constants = _table.get_constant_args(launch["constant_args_idx"])
    written = set(written_arguments(kernel, {**arguments, **constants}, descriptors) or ())
    pointers: list[tuple[str, str, str | None]] = []
    for group in _groups([pair for pair in pairs if not written.isdisjoint(pair)]):
        base = _common_base([arguments[name] for name in group])
        if base is None or not descriptors.keys().isdisjoint(group):
            if len(written.intersection(group)) < 2:
                continue
            raise Error(
                f"a Triton kernel writes {' and '.join(group)}, which may overlap, and compiling "
                "would lose a write: pass plain views of one tensor, or use torch.compiler.disable"
            )
        base_name, whole = f"base_of_{group[0]}", current_value(base)
        for name in group:
            view = current_value(arguments[name])
            if view.dtype == base.dtype:
                arguments[name] = view.storage_offset() - whole.storage_offset()
                pointers.append((name, base_name, None))
            else:
                arguments[name] = _start(view) - _start(whole)
                pointers.append((name, base_name, _triton_type(view)))
        arguments[base_name] = base
    if not pointers:
        return launch
    tuned = getattr(kernel, "configs", None)
    given = {*arguments, *constants, *(tuned[0].kwargs if tuned else ())}
    params = (kernel.fn if tuned else kernel).params
    defaults = {p.name: p.default for p in params if p.has_default and p.name not in given}
    return launch | {
        "kernel_idx": _table.add_kernel(_calling(kernel, tuple(pointers))),
        "constant_args_idx": _table.add_constant_args({**constants, **defaults}),
        "kwargs": arguments,
    }


@contextlib.contextmanager
def merging_overlaps() -> Iterator[None]:
    """Applies to the launches that are functionalized meanwhile."""
    original = patches.original("launch")
    names = ("kernel_idx", "constant_args_idx", "grid", "tma_descriptor_metadata", "kwargs")

    def call(self: Any, *args: Any, **launch: Any) -> Any:
        launch.update(zip(names, args, strict=False))
        return original(self, *args[len(names) :], **_merged(launch))

    with patches.patched(launch=call):
        yield

"""The custom ops and stand-in kernels that programs call.

Each writes in several steps and reads its operands again between them, so two operands that
wrongly share memory give a different result.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import clone_preserve_strides

SCHEMAS = [
    "gen::scale_(Tensor(a!) x, int by) -> ()",
    "gen::blend_(Tensor(a!) out, Tensor src) -> ()",
    "gen::stir_(Tensor(a!) a, Tensor src, Tensor(b!) b) -> Tensor",
    "gen::shift_(Tensor(a!)[] xs, Tensor src) -> (Tensor, Tensor)",
]


def _digest(x: Tensor) -> Tensor:
    weights = torch.arange(1, 2 * x.numel(), 2, device=x.device).view(x.shape)
    return (x.long() * weights).sum()


def _scale(x: Tensor, by: int) -> None:
    x.mul_(by).add_(1)


def _blend(out: Tensor, src: Tensor) -> None:
    out.mul_(3).add_(_digest(src)).add_(_digest(src) * 5)


def _stir(a: Tensor, src: Tensor, b: Tensor) -> Tensor:
    _blend(a, b)
    _blend(b, a)
    _blend(a, src)
    return _digest(src) + _digest(b)


def _shift(xs: list[Tensor], src: Tensor) -> tuple[Tensor, Tensor]:
    for x in xs:
        _blend(x, src)
    return _digest(xs[0]), _digest(src)


def _produce(src: Tensor, out: Tensor) -> None:
    _blend(out.fill_(1), src)


_library = torch.library.Library("gen", "DEF")
for _schema, _body, _fake in zip(
    SCHEMAS,
    (_scale, _blend, _stir, _shift),
    (
        lambda x, by: None,
        lambda out, src: None,
        lambda a, src, b: a.new_empty((), dtype=torch.int64),
        lambda xs, src: tuple(src.new_empty((), dtype=torch.int64) for _ in range(2)),
    ),
    strict=True,
):
    _name = _library.define(_schema.removeprefix("gen::"))
    _library.impl(_name, _body, "CPU")
    _library.impl(_name, _body, "CUDA")
    _library.impl(_name, _fake, "Meta")

# By kernel_idx: the kernel's body, and the arguments that it writes.
KERNELS: list[tuple[Callable[..., object], list[str]]] = [
    (_blend, ["out"]),
    (_stir, ["a", "b"]),
    (_produce, ["out"]),
]
BLEND, STIR, PRODUCE = range(len(KERNELS))


def launch(*, kernel_idx: int, kwargs: dict[str, Tensor], **_: Any) -> None:
    """Stands in for triton_kernel_wrapper_mutation."""
    KERNELS[kernel_idx][0](**kwargs)


def launch_on_clones(
    *, kernel_idx: int, kwargs: dict[str, Tensor], tensors_to_clone: list[str], **_: Any
) -> dict[str, Tensor]:
    """Stands in for triton_kernel_wrapper_functional."""
    clones = {name: clone_preserve_strides(kwargs[name]) for name in tensors_to_clone}
    launch(kernel_idx=kernel_idx, kwargs=kwargs | clones)
    return clones


def written_names(op: Any) -> list[str]:
    return [a.name for a in op._schema.arguments if a.alias_info and a.alias_info.is_write]


def clone_written(names: list[str], kwargs: dict[str, Any]) -> dict[str, Any]:
    def clone(x: Any) -> Any:
        return [clone(t) for t in x] if isinstance(x, list) else clone_preserve_strides(x)

    return {name: clone(kwargs[name]) for name in names}


class Eager:
    """What a program calls `env`. The pure forms write clones, and return them."""

    def kernel(self, index: int, **kwargs: Tensor) -> None:
        launch(kernel_idx=index, kwargs=kwargs)

    def pure_kernel(self, index: int, **kwargs: Tensor) -> list[Tensor]:
        names = KERNELS[index][1]
        clones = launch_on_clones(kernel_idx=index, kwargs=kwargs, tensors_to_clone=names)
        return list(clones.values())

    def custom(self, name: str, **kwargs: Any) -> Any:
        return getattr(torch.ops.gen, name).default(**kwargs)

    def pure_custom(self, name: str, **kwargs: Any) -> list[Any]:
        op = getattr(torch.ops.gen, name).default
        clones = clone_written(written_names(op), kwargs)
        op(**(kwargs | clones))
        return list(clones.values())

"""Where the observed ATen calls come from: PyTorch's op database, and the schemas themselves."""

import contextlib
import functools
import itertools
import random
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

TABLE = Path(__file__).resolve().parents[2] / "src" / "ir" / "op_table.def"
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
LARGEST_STORAGE = 1 << 16  # bytes


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether it has the strided memory that graphopt reasons about."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout is torch.strided
        and tensor.device.type == "cpu"
        and not (tensor.is_nested or tensor.is_quantized or tensor._is_zerotensor())
    )


def tensors_of(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def duplicate(tensor: torch.Tensor) -> torch.Tensor:
    """The same view of a copy of its storage."""
    storage = tensor.untyped_storage().clone()
    copy = torch.empty(0, dtype=tensor.dtype)
    copy.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
    torch._C._set_conj(copy, tensor.is_conj())
    torch._C._set_neg(copy, tensor.is_neg())
    return copy


@dataclass
class Call:
    op: OpOverload
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def operands(self) -> list[torch.Tensor]:
        return tensors_of((self.args, self.kwargs))

    def map(self, change: Callable[[int, torch.Tensor], Any]) -> "Call":
        """The call with each tensor replaced, given its position among the tensors."""
        positions = itertools.count()
        args, kwargs = pytree.tree_map_only(
            torch.Tensor, lambda tensor: change(next(positions), tensor), (self.args, self.kwargs)
        )
        return Call(self.op, args, kwargs)


class _Recorder(TorchDispatchMode):
    """Keeps every ATen call, and those within a composite one."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = Call(op, args, kwargs or {})
        operands = call.operands()
        if all(is_plain(t) and t.untyped_storage().nbytes() <= LARGEST_STORAGE for t in operands):
            self.calls.append(call.map(lambda _, tensor: duplicate(tensor)))
        if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), COMPOSITE):
            with self:
                return op._op_dk(COMPOSITE, *args, **call.kwargs)
        return op(*args, **call.kwargs)


def _run_sample(entry: Any, sample: Any, recorder: _Recorder) -> None:
    """Runs the function, its gradient, and its out= and in-place forms, as far as each exists."""

    def run(function: Any, **more: Any) -> Any:
        with contextlib.suppress(Exception), recorder:
            return function(sample.input, *sample.args, **sample.kwargs, **more)
        return None

    results = [t for t in tensors_of(run(entry)) if t.requires_grad and is_plain(t)]
    with contextlib.suppress(Exception), recorder:
        torch.autograd.backward(results, [torch.ones_like(t) for t in results])
    with torch.inference_mode():  # where composite ops reach the recorder whole
        result = run(entry)
        if entry.supports_out and isinstance(result, torch.Tensor) and is_plain(result):
            run(entry, out=torch.empty_like(result))
            run(entry, out=result.new_empty(0))
        if entry.inplace_variant:
            run(entry.inplace_variant)


def _entry_calls(entry: Any, rng: random.Random, samples: int) -> Iterator[Call]:
    supported = entry.supported_dtypes("cpu")
    usual = (torch.float32, torch.int64, torch.bfloat16, *sorted(supported, key=str))
    dtypes = [dtype for dtype in usual if dtype in supported][:1]
    for dtype in dtypes + [torch.complex64] * (torch.complex64 in supported):
        grad = entry.supports_autograd and dtype in entry.supported_backward_dtypes("cpu")
        grad = grad and (dtype.is_floating_point or dtype.is_complex)
        found = list(itertools.islice(entry.sample_inputs("cpu", dtype, requires_grad=grad), 200))
        for sample in rng.sample(found, min(samples, len(found))):
            recorder = _Recorder()
            _run_sample(entry, sample, recorder)
            yield from recorder.calls


Source = Callable[[random.Random], Iterator[Call]]


def database(samples: int) -> dict[str, Source]:
    """By entry of op_db and foreach_op_db: the calls of that many of its samples for each dtype."""
    from torch.testing._internal import common_methods_invocations as tests

    entries = tests.op_db + tests.foreach_unary_op_db + tests.foreach_binary_op_db
    entries += tests.foreach_pointwise_op_db + tests.foreach_reduce_op_db
    entries += tests.foreach_other_op_db
    return {
        entry.full_name: functools.partial(_entry_calls, entry, samples=samples)
        for entry in entries
    }


# The sizes of every tensor, and the value of every integer and of every list of them.
_GUESSES = [
    ((2, 2), 0, [2, 2]),
    ((2, 2), 1, [0]),
    ((2, 2), 1, [1, 1]),
    ((4,), 1, [4]),
    ((4,), 0, [1]),
    ((2, 2, 2), 2, [1]),
    ((2, 2, 2, 2), 1, [1, 1]),
    ((2, 2, 2, 2), 0, [2, 2]),
    ((), 0, []),
]


def _guess(kind: str, dtype: torch.dtype, sizes: Any, number: int, numbers: list[int]) -> Any:
    if kind in ("Tensor", "List[Tensor]"):
        tensor = (torch.rand(sizes, dtype=torch.float64) * 1.9).to(dtype)
        return tensor if kind == "Tensor" else [tensor]
    if kind.startswith("Optional"):
        return None
    values = {"int": number, "List[int]": numbers, "bool": bool(number), "float": float(number)}
    return {**values, "number": number}[kind]


def _schema_calls(op: OpOverload, rng: random.Random) -> Iterator[Call]:
    for dtype in torch.float32, torch.complex64, torch.int64:
        for guess in _GUESSES:
            call = Call(op, (), {})
            for param in op._schema.arguments:
                if param.has_default_value():
                    continue
                kind = str(param.type)
                is_dtype = str(param.real_type) == "ScalarType"
                value = dtype if is_dtype else _guess(kind, dtype, *guess)
                if param.kwarg_only:
                    call.kwargs[param.name] = value
                else:
                    call.args += (value,)
            yield call


def _is_guessable(op: OpOverload) -> bool:
    """It takes tensors and numbers only, so it cannot name a file or a process group."""
    kinds = [str(p.type) for p in op._schema.arguments if not p.has_default_value()]
    simple = ("Tensor", "List[Tensor]", "int", "List[int]", "bool", "float", "number")
    return any("Tensor" in kind for kind in kinds) and all(
        kind in simple or kind.startswith("Optional") for kind in kinds
    )


def schemas() -> dict[str, Source]:
    """By op of the table: calls with guessed arguments, for the ops that no sample reaches."""
    import torch._inductor.inductor_prims

    found: dict[str, Source] = {}
    for name in re.findall(r'^ROW\("((?:aten|prims|inductor)\.[^"]+)"', TABLE.read_text(), re.M):
        with contextlib.suppress(AttributeError):
            op: Any = functools.reduce(getattr, name.split("."), torch.ops)
            if isinstance(op, OpOverload) and _is_guessable(op):
                found[name] = functools.partial(_schema_calls, op)
    return found

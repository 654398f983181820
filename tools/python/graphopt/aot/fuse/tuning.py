"""Chooses each kernel's config by timing it, and makes its entry in the kernel table.

This is the only part of fusing that runs anything on the GPU.
"""

import concurrent.futures
import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map
from triton.runtime.errors import OutOfResources
from triton.runtime.jit import MockTensor, mangle_type

from graphopt.fx.types import hint
from graphopt.kernels import encode_constant
from graphopt.kernels.source import Bundle
from graphopt.kernels.values import is_plain

from ..table import CompileError
from ..variants import Json


def architecture() -> str:
    if not torch.cuda.is_available():
        raise CompileError("--fuse needs the GPU that the kernels will run on, to tune them")
    return "sm_{}{}".format(*torch.cuda.get_device_capability(0))


def _real(value: Any, random: bool = False) -> Any:
    """A stand-in to time a kernel on. Integers are 0, which is a valid index."""
    if not isinstance(value, torch.Tensor):
        return hint(value)
    count = hint(value.untyped_storage().nbytes()) // value.itemsize
    whole = torch.zeros(count, dtype=value.dtype, device="cuda")
    if random and whole.is_floating_point():
        whole.normal_()
    layout = tree_map(hint, (tuple(value.shape), value.stride(), value.storage_offset()))
    return whole.as_strided(*layout)


def _entry(function: Any, types: Json, constants: Json, config: Json) -> Json:
    bundle = Bundle()
    name = bundle.bind(function.__name__, function)

    def encoded(values: Json) -> Json:
        return {
            key: encode_constant(value) if is_plain(value) else {"opaque": bundle.expression(value)}
            for key, value in values.items()
        }

    members = {
        "params": [
            {"name": key, "type": types.get(key, "constexpr")} for key in function.arg_names
        ],
        "constants": encoded(constants),
        "configs": [config | {"kwargs": encoded(config["kwargs"])}],
    }
    return {"name": name, "source": bundle.text(), **members}


def _tuned_config(tuner: Any, args: Sequence[Any]) -> Any:
    """Inductor's own choice, as it would make it at the first launch."""
    if len(tuner.launchers) != 1 or tuner.inductor_meta.get("coordinate_descent_tuning"):
        with _disable_current_modes():
            tuner.run(*map(_real, args), stream=torch.cuda.current_stream().cuda_stream)
    return tuner.launchers[0].config


@functools.cache
def _generated_entry(tuner: Any, config: Any) -> Json:
    if tuner.fn.fn is None:  # it was compiled in another process, and came back without its source
        tuner.fn = tuner._reload_kernel().fn
    meta = tuner._create_compile_meta(config)
    options = tuner._create_compile_options(config, meta) | {"launch_pdl": False}
    constants = {key: v for key, v in meta["constants"].items() if key not in config.kwargs}
    types = {key: kind for key, kind in meta["signature"].items() if key not in meta["constants"]}
    return _entry(tuner.fn, types, constants, {"kwargs": config.kwargs, **options})


def generated_launch(
    tuner: Any, args: tuple[Any, ...]
) -> tuple[Json, Any, Json, list[str], list[str]]:
    """Of a launch in Inductor's wrapper: the kernel, the grid, the run-time arguments, those that
    it writes, and those that must be cleared first."""
    config = _tuned_config(tuner, args)
    kernel = _generated_entry(tuner, config)
    args, grid = tuner._interpret_args_grid(args, config)
    names = [param.name for param in tuner.fn.params if not param.is_constexpr]
    passed = {param["name"] for param in kernel["params"] if param["type"] != "constexpr"}
    arguments = {name: arg for name, arg in zip(names, args, strict=True) if name in passed}
    tensors = [name for name, arg in arguments.items() if isinstance(arg, torch.Tensor)]
    # Inductor names a kernel's read-only pointers so, and says nothing of a user's kernel.
    writes = [name for name in tensors if tuner.custom_kernel or not name.startswith("in_ptr")]
    return kernel, grid, arguments, writes, list(tuner.reset_to_zero_arg_names or ())


def _type(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({','.join(map(_type, value))})"
    if isinstance(value, torch.Tensor):
        return str(mangle_type(MockTensor(value.dtype)))
    return "i32" if hint(value) < 2**31 else "i64"


def _fastest(function: Any, grid: Any, values: Json, configs: Sequence[Any]) -> Any:
    with _disable_current_modes():
        real = tree_map(functools.partial(_real, random=True), values)

        def run(config: Any, warmup: bool = False) -> None:
            blocks = tree_map(hint, grid(**config.kwargs))
            function.run(**real, **config.all_kwargs(), grid=blocks, warmup=warmup)

        def time(config: Any) -> float:
            with contextlib.suppress(OutOfResources):
                return float(triton.testing.do_bench(lambda: run(config), 5, 25, None, None, "min"))
            return math.inf

        with concurrent.futures.ThreadPoolExecutor() as compilers:
            list(compilers.map(functools.partial(run, warmup=True), configs))
        return min(configs, key=time)


def own_launch(
    tuned: dict[str, Any],
    function: Any,
    grid: Callable[..., tuple[Any, ...]],
    values: Json,
    configs: Sequence[Any],
) -> tuple[Json, Any, Json]:
    """Of a launch of one of our kernels: the kernel, the grid and the run-time arguments.

    `grid` takes a config's keywords. `tuned` remembers the choices.
    """
    fixed = {param.name for param in function.params if param.is_constexpr}
    constants = {name: value for name, value in values.items() if name in fixed or value is None}
    arguments = {name: value for name, value in values.items() if name not in constants}
    types = {name: _type(value) for name, value in arguments.items()}
    sizes = [value for value in arguments.values() if not isinstance(value, torch.Tensor)]
    key = repr((function.__name__, constants, types, sizes, grid(**configs[0].kwargs)))
    if key not in tuned:
        best = _fastest(function, grid, values, configs) if len(configs) > 1 else configs[0]
        options = {"num_warps": best.num_warps, "num_stages": best.num_stages}
        tuned[key] = _entry(function, types, constants, {"kwargs": best.kwargs, **options}), best
    kernel, config = tuned[key]
    return kernel, grid(**config.kwargs), arguments

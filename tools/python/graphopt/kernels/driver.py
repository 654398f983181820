"""Stands in for a GPU, so that PyTorch traces Triton launches on CPU tensors."""

import contextlib
import functools
import importlib.util
import types
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from graphopt import patches


class _AbsentGpu:
    """The part of a Triton driver that its front end asks for. It answers as an H100 would."""

    def get_current_target(self) -> Any:
        from triton.backends.compiler import GPUTarget

        return GPUTarget("cuda", 90, 32)

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: object = None) -> int:
        return 0


def _has_gpu() -> bool:
    return torch.cuda.is_available() or torch.xpu.is_available()


def current_target() -> Any:
    from triton.runtime.driver import driver

    return (driver.active if _has_gpu() else _AbsentGpu()).get_current_target()


def _run_first_config(tuner: Any, *args: Any, **kwargs: Any) -> Any:
    return tuner.fn.run(*args, **{**tuner.configs[0].all_kwargs(), **kwargs})


def _interpret(kernel: Any, *args: Any, grid: Any, warmup: bool = False, **kwargs: Any) -> None:
    from triton.runtime import interpreter

    def call(function: Any, *operands: Any, **keywords: Any) -> Any:
        scope = interpreter._patch_lang(function.fn)
        try:
            return interpreter.InterpretedFunction(function.fn).rewrite()(*operands, **keywords)
        finally:
            scope.restore()

    def bind(function: Any, tensor: Any, owner: Any = None) -> Any:
        return function if tensor is None else types.MethodType(function, tensor)

    patch_tensor = interpreter._patch_lang_tensor

    def patch_tensor_and_index(tensor: Any, scope: Any) -> None:
        patch_tensor(tensor, scope)
        # Triton 3.6 calls `int` on an array here, which NumPy 2.4 refuses.
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    # Without TRITON_INTERPRET, helpers and methods such as `x.sum()` are JITFunctions too.
    with patches.patched(
        call_helper=call, bind_helper=bind, interpret_tensor=patch_tensor_and_index
    ):
        interpreter.InterpretedFunction(kernel.fn).run(*args, grid=grid, warmup=warmup, **kwargs)


def _interpret_or_skip(kernel: Any, *args: Any, **kwargs: Any) -> None:
    try:
        _interpret(kernel, *args, **kwargs)
    except Exception as error:  # the interpreter lacks inline assembly, libdevice and more
        message = f"{kernel.__name__} cannot run without a GPU, so its results are undefined"
        warnings.warn(f"{message}: {error}", stacklevel=2)


def _launching_with(run: Any) -> contextlib.AbstractContextManager[None]:
    return patches.patched(run_kernel=torch.compiler.disable(run), run_tuner=_run_first_config)


def interpreted() -> contextlib.AbstractContextManager[None]:
    """Runs launches in Triton's interpreter; an autotuned kernel runs at its first config."""
    return _launching_with(_interpret)


@contextlib.contextmanager
def trace_without_gpu(interpret: bool = False) -> Iterator[None]:
    """Lets PyTorch trace Triton launches. Does nothing if there is a GPU, or no Triton.

    A launch that is run rather than traced is skipped. With `interpret`, Triton's interpreter runs
    it if it can.
    """
    if _has_gpu() or importlib.util.find_spec("triton") is None:
        yield
        return

    # Dynamo looks `has_triton` up when it meets a kernel. Modules that bind it on import must do
    # so first: they would go on to ask the real driver.
    importlib.import_module("torch._inductor.compile_fx")

    @functools.cache
    def yes(**_: object) -> bool:
        return True

    def skip(*args: object, **kwargs: object) -> None:
        return None

    with (
        patches.patched(driver=_AbsentGpu(), has_triton=yes, has_descriptors=yes),
        _launching_with(_interpret_or_skip if interpret else skip),
    ):
        yield

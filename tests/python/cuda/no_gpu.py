"""Lets `--fuse` run with no GPU: Inductor is told of an H100, and the first config wins."""

import contextlib
import types
from unittest import mock

import torch
import torch._inductor.compile_fx
from torch._inductor import config
from torch._inductor.runtime import triton_helpers, triton_heuristics

from graphopt import kernels
from graphopt.aot.fuse import tuning

H100 = types.SimpleNamespace(
    name="H100",
    major=9,
    minor=0,
    multi_processor_count=132,
    regs_per_multiprocessor=65536,
    max_threads_per_multi_processor=2048,
    max_threads_per_block=1024,
    shared_memory_per_block_optin=227 << 10,
    total_memory=80 << 30,
    L2_cache_size=50 << 20,
    warp_size=32,
    gcnArchName="H100",
)


@contextlib.contextmanager
def pretending():
    def yes(*_, **__):
        return True

    def nothing(*_, **__):
        return 0

    interface = torch._dynamo.device_interface.CudaInterface
    replaced = [
        (torch.cuda, "get_device_properties", lambda *_: H100),
        (torch._inductor.compile_fx, "_check_triton_bf16_support", nothing),
        (torch.cuda, "current_device", nothing),
        (torch.cuda, "set_device", nothing),
        (torch.cuda, "_lazy_init", nothing),
        (torch.cuda, "_DeviceGuard", contextlib.nullcontext),
        (torch._C, "_cuda_getCurrentRawStream", nothing),
        (interface, "get_device_properties", staticmethod(lambda *_: H100)),
        (interface.Worker, "get_device_properties", staticmethod(lambda *_: H100)),
        (torch._inductor.scheduler, "has_triton", yes),
        (triton_heuristics.CachingAutotuner, "precompile", nothing),
        (triton_helpers, "set_driver_to_gpu", nothing),
        (tuning, "architecture", lambda: "sm_90"),
        (tuning, "_tuned_config", lambda tuner, _: tuner.configs[0]),
        (tuning, "_fastest", lambda *given: given[-1][0]),
    ]
    with contextlib.ExitStack() as stack:
        for owner, name, value in replaced:
            stack.enter_context(mock.patch.object(owner, name, value))
        stack.enter_context(kernels.trace_without_gpu())
        stack.enter_context(config.patch(compile_threads=1))
        yield

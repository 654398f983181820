"""Triton kernels: their entries in the kernel table, and tracing them on a machine with no GPU.

Importing this package does not import Triton.
"""

from .driver import interpreted, trace_without_gpu
from .entry import describe_kernel, is_kernel_launch, kernel_entry
from .source import load_kernel
from .values import decode_constant, encode_constant

__all__ = [
    "decode_constant",
    "describe_kernel",
    "encode_constant",
    "interpreted",
    "is_kernel_launch",
    "kernel_entry",
    "load_kernel",
    "trace_without_gpu",
]

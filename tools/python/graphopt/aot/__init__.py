"""Compiles a module's Triton kernels ahead of time, for `graphopt --emit=cuda`. Needs no GPU."""

from .table import CompileError, compile_kernels

__all__ = ["CompileError", "compile_kernels"]

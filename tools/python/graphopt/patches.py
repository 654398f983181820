"""Every place where graphopt replaces a part of PyTorch or Triton for a while, and why.

None of these has a setting or a hook. A test checks that each still exists.
"""

import contextlib
import pkgutil
from collections.abc import Iterator
from typing import Any
from unittest import mock

_WRAP, _AOT = "torch._higher_order_ops.triton_kernel_wrap", "torch._functorch.aot_autograd"
_PASSES, _JIT = "torch._inductor.fx_passes", "triton.runtime.jit:JITFunction"
_COMPILE, _SCHEDULER = "torch._inductor.compile_fx", "torch._inductor.scheduler:Scheduler"
_FUNCTIONALIZE = "torch._higher_order_ops.auto_functionalize"

# By name: the module or class, and its attribute. PyTorch has renamed those that have several.
PLACES: dict[str, tuple[str, ...]] = {
    # The bridge learns which graph is a joint, and which of a backward's inputs are donated.
    "aot_module": ("torch._dynamo.backends.common", "aot_module_simplified"),
    # `reinplace` runs in its place.
    "reinplace": (f"{_PASSES}.post_grad", "reinplace_inplaceable_ops"),
    # Readers are stored before a write, and offsets count from the start of the storage.
    "run_node": ("torch._inductor.graph:GraphLowering", "run_node"),
    "call_function": ("torch._inductor.graph:GraphLowering", "call_function"),
    # A foreach op that is left out of place does not make the scheduler raise.
    "invert_indexing": (_SCHEDULER, "shared_data_after_inverting_indexing"),
    "reorder_loops": (_SCHEDULER, "shared_data_after_reordering_loop"),
    # A loop that is reshaped for fusion on the CPU keeps its place before or after a write.
    "reshape_loop": (f"{_SCHEDULER}Node", "recompute_size_and_body"),
    # A fused Triton kernel whose size is a difference of symbols does not make the tiling raise.
    "split_loops": ("torch._inductor.tiling_utils", "get_pw_red_splits"),
    # A scatter is traced at its base's offset, which a hit in this cache would lose.
    "fake_cache": ("torch._subclasses.fake_tensor:FakeTensorMode", "_cache_key"),
    # A view that a custom op writes is described as it lies now, and a slice from its base's start.
    "written_views": (_FUNCTIONALIZE, "write_view_information_to_args"),
    "written_slice": (_FUNCTIONALIZE, "try_use_slice"),
    # Fusion keeps the order of a plan that was chosen for its peak.
    "fuse_nodes": (_SCHEDULER, "fuse_nodes"),
    "can_fuse": (_SCHEDULER, "can_fuse"),
    "prefers_mm": (f"{_PASSES}.post_grad", "should_prefer_unfused_addmm"),
    # A limit learns where a step ends, and whether its gradients go into `.grad`.
    "backward": ("torch.autograd", "_engine_run_backward"),
    # Once a backward has retained its graph, a new plan's backward overwrites no saved tensor.
    "donations": ("torch._functorch._aot_autograd.graph_compile", "collect_bw_donated_buffer_idxs"),
    # The ops that the program ran in place are noted, and two passes leave those notes alone.
    "functionalize": (
        "torch._subclasses.functional_tensor:FunctionalTensorMode",
        "__torch_dispatch__",
    ),
    "remove_noops": (f"{_PASSES}.post_grad", "remove_noop_ops"),
    "fold_constants": (f"{_PASSES}.joint_graph", "constant_fold_uniform_value"),
    # PyTorch gets a kernel's true writes, and one argument for tensors that overlap.
    "kernel_writes": (_WRAP, "identify_mutated_tensors", "identify_accessed_tensors"),
    "launch": (f"{_WRAP}:TritonKernelWrapperMutation", "__call__"),
    # Capture sees each graph, which a hit in a cache would hide.
    "compile_graph": (_AOT, "aot_stage2_compile"),
    "local_cache": (_AOT, "should_use_local_autograd_cache"),
    "remote_cache": (_AOT, "should_use_remote_autograd_cache"),
    # Triage sees each compiled call and each graph, stops Inductor after its graph passes, and
    # answers in CompilerBisector's place which passes and lowerings run.
    "compile_wrapper": ("torch._dynamo.eval_frame:OptimizeContext", "__call__"),
    "inductor_backend": ("torch:_TorchCompileInductorWrapper", "__call__"),
    "other_backend": ("torch:_TorchCompileWrapper", "__call__"),
    "compile_fx": (_COMPILE, "compile_fx"),
    "compile_inner": (_COMPILE, "compile_fx_inner"),
    "post_grad": (_COMPILE, "_recursive_post_grad_passes"),
    "bisector": ("torch._inductor.compiler_bisector:CompilerBisector", "disable_subsystem"),
    # A fused backward may overwrite saved tensors, which Inductor would learn from AOTAutograd.
    "donated_inputs": ("torch._inductor.graph", "get_donated_idxs"),
    # In a graph that triage runs in eager, a checkpoint does not draw its dropout a second time.
    "checkpoint": ("torch._higher_order_ops.wrap", "tag_activation_checkpoint_impl"),
    # Kernels are traced and compiled with no GPU.
    "driver": ("triton.runtime.driver:driver", "_active"),
    "has_triton": ("torch.utils._triton", "has_triton"),
    "has_descriptors": ("torch.utils._triton", "has_triton_tensor_descriptor_host_tma"),
    # They run in Triton's interpreter, helpers and methods included.
    "run_kernel": (_JIT, "run"),
    "run_tuner": ("triton.runtime.autotuner:Autotuner", "run"),
    "call_helper": (_JIT, "__call__"),
    "bind_helper": (_JIT, "__get__"),
    "interpret_tensor": ("triton.runtime.interpreter", "_patch_lang_tensor"),
}

_originals: dict[str, Any] = {}


def locate(name: str) -> tuple[Any, str]:
    path, *attributes = PLACES[name]
    owner = pkgutil.resolve_name(path)
    return owner, next((a for a in attributes if hasattr(owner, a)), attributes[0])


def original(name: str) -> Any:
    """What stood there before any patch of ours, so that patches do not pile up."""
    return _originals[name] if name in _originals else getattr(*locate(name), None)


@contextlib.contextmanager
def patched(**replacements: Any) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name, replacement in replacements.items():
            if name not in _originals:
                _originals[name] = original(name)
                stack.callback(_originals.pop, name)
            stack.enter_context(mock.patch.object(*locate(name), replacement, create=True))
        yield

"""Compiles one config of one variant. This is the only part that runs Triton."""

import base64
import re
import types
from typing import Any

from triton import knobs
from triton.backends.compiler import GPUTarget
from triton.compiler.compiler import ASTSource, compile

from graphopt import patches

from ..kernels import decode_constant, load_kernel
from .variants import ALIGNMENT, Json, leaves, parse_type

_MOST_THREADS = 1024
_MOST_TENSOR_MEMORY = 512  # columns, on Blackwell


def _replace(kind: Any, path: tuple[int, ...]) -> Any:
    """The type with the leaf at `path` made a compile-time value."""
    if not path:
        return "constexpr"
    return tuple(_replace(k, path[1:]) if i == path[0] else k for i, k in enumerate(kind))


def _constants(job: Json, kernel: Any) -> Json:
    encoded = {**job["constants"], **job["config"].get("kwargs", {})}
    values = {name: decode_constant(value, kernel) for name, value in encoded.items()}
    return {**values, **job["constexprs"]}


def _source(job: Json, kernel: Any, values: Json) -> tuple[Any, list[Json]]:
    """What Triton compiles, and the variant's arguments less what the kernel opts out of."""
    signature = {param["name"]: parse_type(param["type"]) for param in job["params"]}
    position = {name: index for index, name in enumerate(signature)}
    constexprs, attrs, args = {}, {}, []
    for name, kind in signature.items():
        for path, leaf in leaves(kind):
            if leaf == "constexpr":
                value = values.get(name)
                for index in path:
                    value = None if value is None else value[index]
                constexprs[(position[name], *path)] = value
    for wanted in job["args"]:
        arg, name, path = dict(wanted), wanted["name"], tuple(wanted.get("path", ()))
        param = kernel.params[position[name]]
        if param.do_not_specialize or param.annotation_type:
            arg.pop("equals", None)
        if param.do_not_specialize or param.do_not_specialize_on_alignment:
            arg.pop("multiple_of", None)
        if "equals" in arg:
            signature[name] = _replace(signature[name], path)
            constexprs[(position[name], *path)] = arg["equals"]
        if "multiple_of" in arg:
            attrs[(position[name], *path)] = [["tt.divisibility", ALIGNMENT]]
        args.append(arg)
    return ASTSource(kernel, signature, constexprs, attrs), args


def _scratch_pointers(ptx: str, entry: str, args: list[Json]) -> int:
    """How many parameters Triton appended, going by the code that it made."""
    found = re.search(rf"\.entry {re.escape(entry)}\s*\((.*?)\)", ptx, re.DOTALL)
    extra = (found.group(1).count(".param") if found else 0) - sum("equals" not in a for a in args)
    if not 0 <= extra <= 2:
        raise ValueError("its compiled parameters do not match its signature")
    return extra


def compile_job(job: Json) -> Json:
    kernel = load_kernel(job)
    values = _constants(job, kernel)
    source, args = _source(job, kernel, values)
    # Triton takes the options that it knows, and ignores the rest.
    options = {name: value for name, value in values.items() if name not in kernel.arg_names}
    options |= {name: value for name, value in job["config"].items() if name != "kwargs"}
    options["debug"] = bool(options.get("debug", kernel.debug) or knobs.runtime.debug)
    target = GPUTarget("cuda", int(job["arch"].removeprefix("sm_")), 32)
    # tl.target_info asks the active driver, which Triton's own cache does not take into account.
    device = types.SimpleNamespace(get_current_target=lambda: target)
    with patches.patched(driver=device), knobs.compilation.scope():
        knobs.compilation.always_compile = True
        compiled = compile(source, target=target, options=options)
    meta, ptx = compiled.metadata, compiled.asm["ptx"]
    if getattr(meta, "profile_scratch_size", 0):
        raise ValueError("it needs a profiler's memory")
    if 32 * meta.num_warps > _MOST_THREADS:
        raise ValueError(f"it needs {32 * meta.num_warps} threads in a block")
    if (getattr(meta, "tmem_size", 0) or 0) > _MOST_TENSOR_MEMORY:
        raise ValueError(f"it needs {meta.tmem_size} columns of tensor memory")
    return {
        "args": args,
        "scratch_pointers": _scratch_pointers(ptx, meta.name, args),
        "config": {
            "entry": meta.name,
            "threads": 32 * meta.num_warps,
            "shared": meta.shared,
            "ctas": meta.num_ctas,
            "cooperative": bool(meta.launch_cooperative_grid),
            "scratch": getattr(meta, "global_scratch_size", 0) or 0,
            "portable": bool(re.search(r"^\.target sm_\d+\b", ptx, re.MULTILINE)),
            "cubin": base64.b64encode(compiled.asm["cubin"]).decode(),
            "ptx": ptx,
        },
    }

"""Compiles one config of one variant. This is the only part that runs Triton."""

import base64
import re
from typing import Any

from triton.backends.compiler import GPUTarget
from triton.compiler.compiler import ASTSource, compile

from ..kernels import decode_constant, load_kernel
from .variants import ALIGNMENT, Json, leaves, parse_type

_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg", "enable_fp_fusion")


def _replace(kind: Any, path: tuple[int, ...]) -> Any:
    """The type with the leaf at `path` made a compile-time value."""
    if not path:
        return "constexpr"
    return tuple(_replace(k, path[1:]) if i == path[0] else k for i, k in enumerate(kind))


def _source(job: Json, kernel: Any) -> tuple[Any, list[Json]]:
    """What Triton compiles, and the variant's arguments less what the kernel opts out of."""
    encoded = {**job["constants"], **job["config"].get("kwargs", {})}
    values = {name: decode_constant(value, kernel) for name, value in encoded.items()}
    values |= job["constexprs"]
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
    source, args = _source(job, kernel)
    settings = {k: v for k, v in job["constants"].items() if k not in kernel.arg_names}
    settings |= job["config"]
    compiled = compile(
        source,
        target=GPUTarget("cuda", int(job["arch"].removeprefix("sm_")), 32),
        options={name: settings[name] for name in _OPTIONS if name in settings},
    )
    meta, ptx = compiled.metadata, compiled.asm["ptx"]
    if getattr(meta, "profile_scratch_size", 0) or getattr(meta, "launch_cooperative_grid", False):
        raise ValueError("it needs a profiler's memory or a cooperative launch")
    return {
        "args": args,
        "scratch_pointers": _scratch_pointers(ptx, meta.name, args),
        "config": {
            "entry": meta.name,
            "threads": 32 * meta.num_warps,
            "shared": meta.shared,
            "ctas": meta.num_ctas,
            "scratch": getattr(meta, "global_scratch_size", 0) or 0,
            "portable": bool(re.search(r"^\.target sm_\d+\b", ptx, re.MULTILINE)),
            "cubin": base64.b64encode(compiled.asm["cubin"]).decode(),
            "ptx": ptx,
        },
    }

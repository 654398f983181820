"""The kernel table's entry for a launch. docs/format.md describes its members."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch

from .driver import current_target
from .source import Bundle
from .values import encode_constant, is_plain

Encoder = Callable[[Any], Any]

_LAUNCHES = ("triton_kernel_wrapper_functional", "triton_kernel_wrapper_mutation")
_SYMBOLIC_TYPES = {torch.SymInt: "i64", torch.SymFloat: "fp32", torch.SymBool: "u1"}
_ttir_cache: dict[str, str] = {}


def is_kernel_launch(node: torch.fx.Node) -> bool:
    return node.op == "call_function" and getattr(node.target, "__name__", "") in _LAUNCHES


def kernel_entry(node: torch.fx.Node, encode: Encoder = encode_constant) -> dict[str, Any]:
    """The entry for a Triton wrapper node, whose operands must have `meta["val"]`."""
    from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table

    def example(operand: torch.fx.Node) -> Any:
        return operand.meta["val" if "val" in operand.meta else "example_value"]

    call = torch.fx.node.map_arg(node.kwargs, example)
    return describe_kernel(
        kernel_side_table.get_kernel(call["kernel_idx"]),
        call["kwargs"],
        kernel_side_table.get_constant_args(call["constant_args_idx"]),
        call.get("tma_descriptor_metadata"),
        encode,
    )


def describe_kernel(
    kernel: Any,
    arguments: Mapping[str, Any],
    constants: Mapping[str, Any],
    descriptors: Mapping[str, Any] | None = None,
    encode: Encoder = encode_constant,
) -> dict[str, Any]:
    """The entry for `kernel`, given the `arguments` that the graph holds and the `constants` that
    it does not. `descriptors` is the node's `tma_descriptor_metadata`."""
    from triton.runtime.jit import JITFunction

    function = kernel
    while not isinstance(function, JITFunction):
        function = function.fn
    bundle = Bundle()
    name = bundle.bind(function.__name__, function)

    def encode_all(values: Mapping[str, Any]) -> dict[str, Any]:
        return {
            key: encode(value) if is_plain(value) else {"opaque": bundle.expression(value)}
            for key, value in sorted(values.items())
        }

    configs = _configs(kernel)
    given = {*arguments, *set.intersection(*(set(config["kwargs"]) for config in configs))}
    defaults = {p.name: p.default for p in function.params if p.has_default and p.name not in given}
    constants = _unwrap({**defaults, **constants})
    bindings = [{**constants, **arguments, **config["kwargs"]} for config in configs]
    signature = {
        p.name: _param_type(p, bindings[0].get(p.name), (descriptors or {}).get(p.name))
        for p in function.params
    }
    entry: dict[str, Any] = {
        "name": name,
        "params": [{"name": key, "type": _type_text(kind)} for key, kind in signature.items()],
        "constants": encode_all(constants),
        "configs": [{**config, "kwargs": encode_all(config["kwargs"])} for config in configs],
    }
    entry = {"name": name, "source": bundle.text(), **entry}
    for config, values in zip(entry["configs"], bindings, strict=True):
        try:
            config["ttir"] = _ttir(function, entry["source"], signature, values, config)
        except Exception as error:  # Triton raises many kinds; the entry is useful without TTIR
            warnings.warn(f"graphopt has no TTIR for {name}: {error}", stacklevel=2)
    return entry


def _unwrap(values: Mapping[str, Any]) -> dict[str, Any]:
    from triton.language import constexpr

    return {key: v.value if isinstance(v, constexpr) else v for key, v in values.items()}


def _configs(kernel: Any) -> list[dict[str, Any]]:
    from triton import Config

    # The autotuner clears these arguments itself, which no TTIR shows.
    zeroed = sorted(getattr(kernel, "reset_to_zero", ()))
    configs = []
    for config in getattr(kernel, "configs", None) or [Config({})]:
        members = {"kwargs": _unwrap(config.kwargs)}
        for option in ("num_warps", "num_stages", "num_ctas", "maxnreg"):
            if getattr(config, option, None) is not None:
                members[option] = getattr(config, option)
        configs.append({**members, "reset_to_zero": zeroed} if zeroed else members)
    return configs


def _value_type(value: Any) -> Any:
    from triton.runtime.jit import MockTensor, mangle_type

    if isinstance(value, tuple):
        kinds = [_value_type(item) for item in value]
        return type(value)(*kinds) if hasattr(value, "_fields") else tuple(kinds)
    if isinstance(value, torch.Tensor):
        return mangle_type(MockTensor(value.dtype))
    if isinstance(value, torch.SymInt) and value.node.hint is not None:
        return mangle_type(int(value.node.hint))  # 32 bits if it fits, as Inductor passes it
    if type(value) in _SYMBOLIC_TYPES:
        return _SYMBOLIC_TYPES[type(value)]
    if value is None or not isinstance(value, int | float):
        return "constexpr"
    return mangle_type(value)


def _param_type(param: Any, value: Any, descriptor: Any) -> Any:
    if param.is_constexpr or value is None:
        return "constexpr"
    if descriptor and descriptor[0] == "stable":
        block = [int(size) for size in descriptor[1][0]]
        return f"tensordesc<{_value_type(value)[1:]}{block}>"
    return param.annotation_type or _value_type(value)


def _type_text(kind: Any) -> str:
    return f"({','.join(map(_type_text, kind))})" if isinstance(kind, tuple) else kind


def _compile_time(kind: Any, value: Any, path: tuple[int, ...]) -> dict[tuple[int, ...], Any]:
    """The constexpr parts of an argument, by their paths."""
    if not isinstance(kind, tuple):
        return {path: value} if kind == "constexpr" else {}
    parts = (_compile_time(k, value[i], (*path, i)) for i, k in enumerate(kind))
    return {key: item for part in parts for key, item in part.items()}


def _ttir(
    function: Any,
    source: str,
    signature: dict[str, Any],
    values: Mapping[str, Any],
    config: Mapping[str, Any],
) -> str:
    """What Triton's front end makes of the kernel, before inlining, with no source locations."""
    from triton._C.libtriton import ir
    from triton.compiler.compiler import ASTSource, make_backend

    constexprs = {}
    for index, (name, kind) in enumerate(signature.items()):
        constexprs.update(_compile_time(kind, values[name], (index,)))
    settings = {
        key: config[key] for key in ("num_warps", "num_stages", "num_ctas") if key in config
    }
    target = current_target()
    key = repr((source, signature, constexprs, settings, target))
    if key not in _ttir_cache:
        backend = make_backend(target)
        options = backend.parse_options({**settings, "sanitize_overflow": False})
        context = ir.context()
        ir.load_dialects(context)
        backend.load_dialects(context)
        module = ASTSource(function, signature, constexprs).make_ir(
            target,
            options,
            backend.get_codegen_implementation(options),
            backend.get_module_map(),
            context,
        )
        _ttir_cache[key] = module.str_nodebug()
    return _ttir_cache[key]

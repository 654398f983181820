"""A kernel's constants, to and from the JSON format's arguments."""

from collections.abc import Callable
from typing import Any


def is_plain(value: object) -> bool:
    """Whether the JSON format has a form for it that is not Python source."""
    if type(value) in (tuple, list):
        return all(map(is_plain, value))  # type: ignore[call-overload]
    return value is None or type(value) in (bool, int, float, str)


def encode_constant(value: Any) -> Any:
    """The JSON argument for a value that `is_plain`."""
    if isinstance(value, tuple):
        return {"tuple": [encode_constant(item) for item in value]}
    if isinstance(value, list):
        return [encode_constant(item) for item in value]
    if isinstance(value, float):
        return {"float": repr(value)}
    if isinstance(value, str) and value.startswith("%"):
        return {"str": value}
    if isinstance(value, int) and abs(value) >= 2**53:
        return {"int": str(value)}
    return value


def decode_constant(value: Any, kernel: Any) -> Any:
    """The value of a JSON argument. Python source is evaluated beside `kernel`, as loaded."""
    if isinstance(value, list):
        return [decode_constant(item, kernel) for item in value]
    if not isinstance(value, dict):
        return value
    decoders: dict[str, Callable[[Any], Any]] = {
        "tuple": lambda items: tuple(decode_constant(items, kernel)),
        "float": float,
        "int": int,
        "str": str,
        "opaque": lambda text: eval(text, kernel.fn.__globals__),
    }
    ((kind, content),) = value.items()
    if kind not in decoders:
        raise ValueError(f"a kernel's constant cannot be a {kind}")
    return decoders[kind](content)

"""The table of types, made from the fake values that nodes carry, and the symbols they use."""

from collections.abc import Hashable
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

# In this order, since a bool is also an int.
_SCALAR_KINDS = (
    ("bool", (bool, torch.SymBool)),
    ("int", (int, torch.SymInt)),
    ("float", (float, torch.SymFloat)),
)
# PyTorch 2.16 has put a property in front of it.
_DEVICE = "_fake_device" if hasattr(FakeTensor, "fake_device") else "fake_device"
_base_layout: Any = vars(torch._C.TensorBase)["layout"].__get__  # a fake tensor's own is Python


def hint(value: Any) -> Any:
    """What a size was when traced, or None if it depends on the data. This adds no guard."""
    return value.node.hint if isinstance(value, torch.SymInt | torch.SymFloat) else value


class Table:
    """Entries that nodes refer to by index, each stored once."""

    def __init__(self) -> None:
        self.entries: list[Any] = []
        self.indices: dict[Hashable, int] = {}

    def add(self, key: Hashable, entry: Any) -> int:
        index = self.indices.setdefault(key, len(self.entries))
        if index == len(self.entries):
            self.entries.append(entry)
        return index


def _special(tensor: torch.Tensor, layout: torch.layout) -> str | None:
    if layout is not torch.strided:
        return str(layout).removeprefix("torch.")
    if tensor.is_nested:
        return "nested"
    if tensor.is_conj():
        return "conj"
    return "neg" if tensor.is_neg() else None


class Types(Table):
    def __init__(self) -> None:
        super().__init__()
        self.symbols: dict[str, dict[str, Any]] = {}
        self._sizes: dict[Any, int | str] = {}
        self._shape_env: Any = None
        self._plain: dict[Hashable, str] = {}

    def size(self, value: Any) -> int | str:
        """An integer, or an expression after PyTorch's replacements. Adds no guard."""
        if not isinstance(value, SYMBOLIC):
            return value if type(value) is int else str(value)
        if value.node.is_nested_int():
            return str(value)
        traced = value.node._expr
        if traced not in self._sizes:
            expr = value.node.expr
            self._sizes[traced] = int(expr) if expr.is_Integer else str(expr)
            for symbol in sorted(expr.free_symbols, key=str):
                self._add_symbol(symbol, value.node.shape_env)
        return self._sizes[traced]

    def guards(self) -> list[str]:
        """What tracing has assumed of the symbols, besides that sizes are at least 2."""
        if (env := self._shape_env) is None:
            return []
        conditions = [env.replace(guard.expr) for guard in env.guards]
        for symbol, bounds in env.var_to_range.items():
            if symbol in env.backed_var_to_val and symbol.is_integer:
                conditions += [symbol >= bounds.lower] if bounds.lower > 2 else []
                conditions += [symbol <= bounds.upper] if bounds.upper.is_Integer else []
        named = ((c, set(map(str, c.free_symbols))) for c in dict.fromkeys(conditions))
        return [str(c) for c, names in named if names and names <= self.symbols.keys()]

    def _add_symbol(self, symbol: Any, shape_env: Any) -> None:
        self._shape_env = shape_env
        hint = shape_env.var_to_hint_override.get(symbol, shape_env.backed_var_to_val.get(symbol))
        if hint is None and symbol in shape_env.var_to_range:  # it depends on the data
            bound = shape_env.var_to_range[symbol].upper
            hint = bound if bound.is_Integer and bound < 2**40 else None
        entry = self.symbols.setdefault(str(symbol), {"name": str(symbol)})
        if isinstance(hint, int) or getattr(hint, "is_Integer", False):
            entry["hint"] = int(hint)

    def member(self, value: Any, pinned: bool) -> str:
        """A node's "type". Nearly every value is a plain fake tensor, like one seen before."""
        if (
            type(value) is FakeTensor
            and not (pinned or value._has_symbolic_sizes_strides)
            and (_base_layout(value) if value.dispatch_keys is None else value.layout)
            is torch.strided
        ):
            dtype = value.dtype
            bits = value.is_neg() + 2 * (dtype.is_complex and value.is_conj())
            key = (
                dtype,
                value.size(),
                value.stride(),
                value.storage_offset(),
                getattr(value, _DEVICE),
                bits,
            )
            if (text := self._plain.get(key)) is None:
                text = self._plain[key] = f',"type":{self.index(value)}'
            return text
        return f',"type":{self.index(value, pinned)}'

    def index(self, value: Any, pinned: bool = False) -> int:
        if isinstance(value, torch.Tensor):
            return self._tensor(value, pinned)
        entry = self._other(value)
        return self.add(repr(entry), entry)

    def _tensor(self, tensor: torch.Tensor, pinned: bool) -> int:
        special = _special(tensor, layout := tensor.layout)
        strided = layout is torch.strided and special != "nested"
        special = "pinned" if pinned else special
        strides, offset = (tensor.stride(), tensor.storage_offset()) if strided else ((), 0)
        sizes, strides = tuple(map(self.size, tensor.shape)), tuple(map(self.size, strides))
        # A fake tensor's `device` goes through the dispatcher, at many times the cost.
        device = getattr(tensor, "fake_device", None) or tensor.device
        key = (tensor.dtype, sizes, strides, self.size(offset), device, special)
        if (index := self.indices.get(key)) is not None:
            return index
        dtype = str(tensor.dtype).removeprefix("torch.")
        entry: dict[str, Any] = {"dtype": dtype, "sizes": list(sizes)}
        if strided:
            entry.update(strides=list(strides), offset=self.size(offset))
        entry["device"] = str(device)
        if special:
            entry["special"] = special
        return self.add(key, entry)

    def _other(self, value: Any) -> dict[str, Any]:
        if value is None:
            return {"kind": "none"}
        if isinstance(value, list | tuple):
            return {"kind": "tuple", "items": [self.index(item) for item in value]}
        if isinstance(value, dict):
            items = [self.index(item) for item in value.values()]
            return {"kind": "tuple", "items": items, "keys": [str(key) for key in value]}
        for kind, classes in _SCALAR_KINDS:
            if isinstance(value, classes):
                return {"kind": kind, "value": self.size(value)}
        return {"kind": "opaque", "label": type(value).__name__}

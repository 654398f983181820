"""What outlives a step: the parameters, the gradients that they hold, and the batch."""

from collections.abc import Iterable
from typing import Any

import torch
from torch._dynamo.utils import get_static_address_type
from torch._subclasses.fake_tensor import is_fake
from torch.distributed._composable_state import _module_state_mapping
from torch.utils.weak import WeakIdKeyDictionary


def _bytes(tensor: torch.Tensor) -> int:
    local = getattr(tensor, "_local_tensor", tensor)  # this rank's part of a DTensor
    return int(local.nbytes) if local.layout is torch.strided else 0


class Batch:
    """The data that a step's graphs take. It was allocated before the step, and outlives it."""

    def __init__(self) -> None:
        self._known: Any = WeakIdKeyDictionary()

    def add(self, values: Iterable[Any]) -> None:
        for value in values:
            is_data = type(value) is torch.Tensor and not value.requires_grad
            if is_data and not get_static_address_type(value):  # as a module's buffers have
                self._known[value] = None

    def bytes(self, device: torch.device) -> int:
        return sum(_bytes(tensor) for tensor in self._known if tensor.device == device)


class Parameters:
    def __init__(self) -> None:
        self._known: Any = WeakIdKeyDictionary()

    def add(self, values: Iterable[Any]) -> None:
        for value in values:
            if isinstance(value, torch.nn.Parameter) and value.requires_grad and not is_fake(value):
                self._known[value] = None

    def add_shards(self) -> None:
        """FSDP's are no input of any graph, and no part of autograd's."""
        for module in list(_module_state_mapping):
            self.add(module.parameters())

    def bytes(self) -> int:
        return sum(_bytes(p) for p in self._known if p.untyped_storage().nbytes())

    def gradient_bytes(self, plain_only: bool = False) -> int:
        found = (p.grad for p in self._known if p.grad is not None)
        return sum(_bytes(g) for g in found if not plain_only or type(g) is torch.Tensor)

"""Lets a Hugging Face model's loss be chunked, which its returned logits would forbid."""

import functools
import types
from typing import Any, TypeVar

import torch

M = TypeVar("M", bound=torch.nn.Module)


def drop_logits(model: M) -> M:
    """Makes the model return `logits=None` while it trains on `labels`. Call it before compiling.

    Nothing changes in `eval()` mode, without gradients, or when the model computes no loss.
    """
    # A forward hook would run outside the compiled graph. A method is also rebound by deepcopy.
    bound: Any = model.forward
    is_method = getattr(bound, "__self__", None) is model

    def forward(self: M, *args: Any, **kwargs: Any) -> Any:
        output = inner(self, *args, **kwargs) if is_method else inner(*args, **kwargs)
        trains = self.training and torch.is_grad_enabled()
        if not (trains and getattr(output, "loss", None) is not None):
            return output
        return type(output)(**{key: value for key, value in output.items() if key != "logits"})

    inner = bound.__func__ if is_method else bound
    if is_method:
        functools.update_wrapper(forward, inner)
        model.forward = types.MethodType(forward, model)
    else:
        model.forward = functools.update_wrapper(functools.partial(forward, model), inner)
    return model

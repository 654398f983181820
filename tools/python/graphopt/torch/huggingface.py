"""Lets a Hugging Face model's loss be chunked, which its returned logits would forbid.

The logits must be dropped inside the graph that makes them. Without a graph break, that is the one
of a wrapper around `forward`. After a break, Dynamo compiles the rest of `forward` by itself, and
only the constructor of the model's output still lies in that graph.
"""

import functools
import types
from collections.abc import Callable
from typing import Any, TypeVar

import torch

M = TypeVar("M", bound=torch.nn.Module)


class _Note:
    """From a model's loss function to the output that is made next."""

    drops = False


_next_output = _Note()


class _NotingLoss:
    def __init__(self, model: Any) -> None:
        # GPT-2 has no loss type. The warning about that would break the graph.
        if vars(model).get("loss_type", "") is None:
            model.loss_type = "ForCausalLM"
        self._model, self._inner = model, model.loss_function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        _next_output.drops = self._model.training and torch.is_grad_enabled()
        return self._inner(*args, **kwargs)


@functools.cache
def _make_outputs_heed_the_note() -> None:
    from transformers.utils import ModelOutput

    set_field: Callable[[Any, str, Any], None] = ModelOutput.__setattr__

    def set_unless_dropped(output: Any, name: str, value: Any) -> None:
        if name == "logits" and _next_output.drops and getattr(output, "loss", None) is not None:
            _next_output.drops, value = False, None
        set_field(output, name, value)

    ModelOutput.__setattr__ = set_unless_dropped


def drop_logits(model: M) -> M:
    """Makes the model return `logits=None` while it trains on `labels`. Call it before compiling.

    Nothing changes in `eval()` mode, without gradients, or when the model computes no loss.
    """
    if head := next((m for m in model.modules() if hasattr(type(m), "loss_function")), None):
        _make_outputs_heed_the_note()
        head.loss_function = _NotingLoss(head)
    # A forward hook would run outside the compiled graph. A method is also rebound by deepcopy.
    bound: Any = model.forward
    is_method = getattr(bound, "__self__", None) is model

    def forward(self: M, *args: Any, **kwargs: Any) -> Any:
        output = inner(self, *args, **kwargs) if is_method else inner(*args, **kwargs)
        _next_output.drops = False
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

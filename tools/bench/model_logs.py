"""Writes a TORCH_TRACE log of a training step of each of some small real architectures.

    python tools/bench/model_logs.py DIR [MODEL...]

Inductor runs all its graph passes, and stops before it generates code.
"""

import contextlib
import functools
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import timm
import torch
import torchvision
import transformers
from torch._inductor import compile_fx
from torch._logging import _internal

SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
ENCODER = SIZES | {"num_hidden_layers": 2}
DECODER = ENCODER | {"num_key_value_heads": 1, "head_dim": 16}
Step = Callable[[], torch.Tensor]


def text(kind: str, head: str, attention: str, dtype: torch.dtype, **sizes: Any) -> Step:
    tokens = {"vocab_size": 64, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(kind, use_cache=False, **tokens, **sizes)
    factory = getattr(transformers, f"AutoModelFor{head}")
    model = factory.from_config(config, attn_implementation=attention).to(dtype).train()
    model.loss_type = "ForCausalLM"
    ids = torch.randint(3, 64, (2, 8))
    return lambda: model(input_ids=ids, labels=ids).loss


def image(model: torch.nn.Module, side: int = 16) -> Step:
    images, labels = torch.randn(4, 3, side, side), torch.randint(5, (4,))
    return lambda: torch.nn.functional.cross_entropy(model(images), labels)


def from_timm(name: str, **settings: Any) -> Step:
    return image(timm.create_model(name, num_classes=5, img_size=16, **settings))


def by_hand() -> Step:
    """Attention in the spelling that Inductor replaces with a fused kernel."""
    into, out, x = torch.nn.Linear(32, 96), torch.nn.Linear(32, 32), torch.randn(2, 8, 32)

    def step() -> torch.Tensor:
        q, k, v = (t.view(2, 8, 2, 16).transpose(1, 2) for t in into(x).split(32, -1))
        mixed = (q @ k.transpose(-2, -1) / 4.0).softmax(-1) @ v
        return torch.sum(out(mixed.transpose(1, 2).reshape(2, 8, 32)).tanh())

    return step


F32, BF16 = torch.float32, torch.bfloat16
T5 = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
MODELS: dict[str, Callable[[], Step]] = {
    "llama": lambda: text("llama", "CausalLM", "sdpa", BF16, **DECODER),
    "mistral": lambda: text("mistral", "CausalLM", "eager", F32, **DECODER),
    "qwen3": lambda: text("qwen3", "CausalLM", "sdpa", F32, **DECODER),
    "gemma2": lambda: text("gemma2", "CausalLM", "eager", BF16, **DECODER),
    "phi": lambda: text("phi", "CausalLM", "sdpa", F32, **ENCODER),
    "gpt2": lambda: text("gpt2", "CausalLM", "sdpa", F32, n_embd=32, n_layer=2, n_head=2),
    "gpt_neox": lambda: text("gpt_neox", "CausalLM", "eager", F32, **ENCODER),
    "bert": lambda: text("bert", "MaskedLM", "eager", BF16, **ENCODER),
    "albert": lambda: text("albert", "MaskedLM", "eager", F32, embedding_size=16, **ENCODER),
    "t5": lambda: text("t5", "Seq2SeqLM", "eager", F32, decoder_start_token_id=0, **T5),
    "attention": by_hand,
    "vit": lambda: from_timm("vit_tiny_patch16_224", patch_size=8, depth=2, embed_dim=24),
    "swin": lambda: from_timm(
        "swin_tiny_patch4_window7_224", window_size=2, embed_dim=8, depths=(2,), num_heads=(2,)
    ),
    "mixer": lambda: image(
        timm.models.MlpMixer(num_classes=5, img_size=16, patch_size=8, num_blocks=2, embed_dim=16)
    ),
    "convnext": lambda: image(
        timm.models.ConvNeXt(
            num_classes=5, depths=(1, 0, 0, 1), dims=(8,) * 4, patch_size=1, drop_path_rate=0.2
        )
    ),
    "mobilenet": lambda: image(
        torchvision.models.MobileNetV2(5, inverted_residual_setting=[[1, 8, 1, 1], [2, 8, 2, 2]])
    ),
}


class Stopped(Exception):
    pass


def stop(*_args: object, **_kwargs: object) -> None:
    raise Stopped


def without_code(graph: torch.fx.GraphModule, inputs: Any, **options: Any) -> Any:
    with contextlib.suppress(Exception), mock.patch.object(compile_fx, "GraphLowering", stop):
        compile_fx.compile_fx_inner(graph, inputs, **options)
    return mock.Mock(["_boxed_call"], side_effect=Stopped, _boxed_call=True)


def write_log(step: Step, path: Path) -> None:
    handler = logging.FileHandler(path, "w")
    handler.setFormatter(_internal.TorchLogsFormatter(trace=True))
    backend = functools.partial(compile_fx.compile_fx, inner_compile=without_code)
    torch.compiler.reset()
    with (
        mock.patch.object(_internal.trace_log, "handlers", [handler]),
        torch._inductor.config.patch(force_disable_caches=True),
        torch._functorch.config.patch(force_non_lazy_backward_lowering=True),
        contextlib.suppress(Stopped),
    ):
        torch.compile(step, backend=backend)()
    handler.close()


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:] or MODELS:
        write_log(MODELS[name](), Path(sys.argv[1], f"{name}.log"))
        print(name, flush=True)

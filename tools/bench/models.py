"""The models of the GPU benchmarks, with random weights in bfloat16. On the CPU they are tiny."""

from typing import Any

import torch
import torchvision
import transformers

_SIZES = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers")
_HEADS = ("num_attention_heads", "num_key_value_heads")
_LANGUAGE_MODELS = {
    "llama": (128256, 2048, 8192, 16, 32, 8),  # Llama-3.2-1B
    "llama-8b": (128256, 4096, 14336, 32, 32, 8),
    "qwen": (151936, 896, 4864, 24, 14, 2),  # Qwen2-0.5B
    "small": (32000, 1024, 2816, 8, 16, 4),
    "narrow": (8192, 128, 512, 16, 4, 2),
    "tiny": (2003, 16, 64, 1, 2, 1),
}


def _causal_attention(_: Any, q: Any, k: Any, v: Any, _mask: Any, **options: Any) -> Any:
    """Under torch.compile, transformers would otherwise build a mask that eager does not."""
    out = torch.nn.functional.scaled_dot_product_attention(
        q, k, v, is_causal=True, scale=options["scaling"], enable_gqa=True
    )
    return out.transpose(1, 2).contiguous(), None


class _Adapted(torch.nn.Module):
    """A frozen linear layer with a LoRA adapter."""

    def __init__(self, base: torch.nn.Linear, rank: int) -> None:
        super().__init__()
        self.base = base
        self.down = torch.nn.Linear(base.in_features, rank, bias=False)
        self.up = torch.nn.Linear(rank, base.out_features, bias=False)
        torch.nn.init.normal_(self.up.weight, std=0.01)

    def forward(self, x: torch.Tensor) -> Any:
        return self.base(x) + self.up(self.down(x))


def language_model(name: str, device: str, lora: bool = False) -> Any:
    transformers.AttentionInterface.register("causal", _causal_attention)
    kind: Any = transformers.Qwen2ForCausalLM if name == "qwen" else transformers.LlamaForCausalLM
    sizes = _LANGUAGE_MODELS["tiny" if device == "cpu" and name != "narrow" else name]
    config = kind.config_class(
        **dict(zip((*_SIZES, *_HEADS), sizes, strict=True)),
        tie_word_embeddings=True,
        use_cache=False,
        attn_implementation="causal",
    )
    torch.manual_seed(0)
    torch.set_default_dtype(torch.bfloat16)
    with torch.device(device):
        model = kind(config).train().requires_grad_(not lora)
        for parent in list(model.model.layers.modules()) if lora else ():
            for attribute, child in list(parent.named_children()):
                if isinstance(child, torch.nn.Linear):
                    setattr(parent, attribute, _Adapted(child, min(16, config.hidden_size // 4)))
    torch.set_default_dtype(torch.float32)
    return model


def whisper(device: str) -> Any:
    """Whisper-base."""
    width, layers, heads = (16, 1, 2) if device == "cpu" else (512, 6, 8)
    halves = {"layers": layers, "attention_heads": heads, "ffn_dim": 4 * width}
    sizes = {f"{half}_{key}": n for half in ("encoder", "decoder") for key, n in halves.items()}
    config = transformers.WhisperConfig(d_model=width, use_cache=False, **sizes)
    torch.manual_seed(0)
    with torch.device(device):
        model: Any = transformers.WhisperForConditionalGeneration(config)
    return model.bfloat16().train()


def convnext(device: str) -> Any:
    torch.manual_seed(0)
    with torch.device(device):
        return torchvision.models.convnext_tiny().bfloat16().train()

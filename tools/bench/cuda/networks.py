"""What fused.py runs: four real models, and small ones that each cover a kind of op."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel


@dataclasses.dataclass
class Model:
    """`make(batch)` gives a module and its inputs. It returns a loss, or `loss` makes one."""

    make: Callable[[int], tuple[nn.Module, list[Tensor]]]
    batch: int
    loss: Callable[..., Tensor] = lambda model, *inputs: model(*inputs)
    dtype: torch.dtype = torch.float32
    dynamic: bool = False  # then it is also run at another batch
    random: bool = False
    options: tuple[str, ...] = ()  # a limit, for the partitioner and the stubs


def _gpt2(batch: int) -> tuple[nn.Module, list[Tensor]]:
    from transformers import GPT2Config, GPT2LMHeadModel

    config: Any = GPT2Config()
    config.attn_pdrop = config.embd_pdrop = config.resid_pdrop = 0.0
    model: Any = GPT2LMHeadModel(config)
    model.loss_type = "ForCausalLM"  # the default, but without a warning that breaks the graph
    return model, [torch.randint(config.vocab_size, (batch, 1024))]


def _llama(batch: int) -> tuple[nn.Module, list[Tensor]]:
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes: Any = {"hidden_size": 1024, "intermediate_size": 2816, "num_hidden_layers": 6}
    config = LlamaConfig(**sizes, num_attention_heads=16, num_key_value_heads=4)
    return LlamaForCausalLM(config), [torch.randint(config.vocab_size, (batch, 1024))]


def _images(name: str, batch: int) -> tuple[nn.Module, list[Tensor]]:
    from timm import create_model

    return create_model(name), [torch.randn(batch, 3, 224, 224), torch.randint(1000, (batch,))]


def _next_token(model: Any, tokens: Tensor) -> Any:
    return model(tokens, labels=tokens, use_cache=False).loss


def _classify(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(model(images).float(), labels)


def _energy(results: list[Tensor]) -> Tensor:
    return torch.stack([result.float().sin().mean() for result in results]).sum()


class Attentions(nn.Module):
    """Each of PyTorch's kernels, with grouped queries, odd sizes and a bias that is trained."""

    def __init__(self, batch: int) -> None:
        super().__init__()
        self.q = nn.Parameter(torch.randn(batch, 4, 200, 40))
        self.k, self.v = (nn.Parameter(torch.randn(batch, 4, 264, 40)) for _ in range(2))
        self.bias = nn.Parameter(torch.randn(4, 200, 264))

    def forward(self) -> Tensor:
        attend, k, v = F.scaled_dot_product_attention, self.k[:, :2, :200], self.v[:, :2, :200]
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            grouped = attend(self.q, k, v, is_causal=True, enable_gqa=True)
        return _energy([grouped, attend(self.q, self.k, self.v, self.bias, scale=0.3)])


class Products(nn.Module):
    """Convolutions and products in their less common forms."""

    def __init__(self) -> None:
        super().__init__()
        self.line = nn.Conv1d(6, 8, 3, stride=2, padding=2, dilation=2)
        self.grouped = nn.Conv2d(6, 12, (3, 1), groups=3)
        self.up = nn.ConvTranspose2d(12, 4, 3, stride=2, output_padding=1)
        self.volume = nn.Conv3d(1, 4, 2)
        self.weight = nn.Parameter(torch.randn(10, 10))

    def forward(self, x: Tensor) -> Tensor:
        planes, w = x.flatten(0, 1), self.weight
        batched = torch.baddbmm(w, planes, planes.mT, beta=0.5, alpha=0.1)
        strided = torch.addmm(w[:, :1], w[:, ::2], w[::2], beta=2)
        convolved = [self.line(x.flatten(2)), self.up(self.grouped(x)), self.volume(x[:, None])]
        return _energy([batched, strided, *convolved])


def _stack(batch: int, dropout: float) -> tuple[nn.Module, list[Tensor]]:
    def layer() -> nn.Module:
        return nn.Sequential(nn.LayerNorm(256), nn.Linear(256, 256), nn.GELU(), nn.Dropout(dropout))

    return nn.Sequential(*(layer() for _ in range(6))), [torch.randn(batch, 256)]


def _of_output(model: nn.Module, x: Tensor) -> Tensor:
    return _energy([model(x)])


BF16 = torch.bfloat16
REAL = {
    "gpt2": Model(_gpt2, 8, _next_token, BF16),
    "llama": Model(_llama, 8, _next_token, BF16),
    "vit": Model(functools.partial(_images, "vit_base_patch16_224"), 64, _classify, BF16),
    "resnet18": Model(functools.partial(_images, "resnet18"), 256, _classify, BF16),
}
KINDS = {
    "attention": Model(lambda batch: (Attentions(batch), []), 2, dtype=BF16),
    "products": Model(lambda batch: (Products(), [torch.randn(batch, 6, 10, 10)]), 5, dynamic=True),
    "dropout": Model(functools.partial(_stack, dropout=0.2), 96, _of_output, random=True),
    "recompute": Model(
        functools.partial(_stack, dropout=0.0), 65536, _of_output, options=("--max-peak=500MiB",)
    ),
}
MODELS = REAL | KINDS


def build(name: str, batch: int, device: str = "cuda") -> tuple[nn.Module, list[Tensor]]:
    """The same weights at any batch."""
    spec = MODELS[name]
    torch.manual_seed(0)
    with torch.device(device):
        model, inputs = spec.make(batch)
    inputs = [x.to(spec.dtype) if x.is_floating_point() else x for x in inputs]
    if spec.dynamic:
        torch._dynamo.mark_dynamic(inputs[0], 0)
    return model.to(spec.dtype), inputs

"""A Llama without rotary embeddings in plain PyTorch, and how its memory is cut by hand."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

LOSS_CHUNKS, MLP_TILES = 64, 8


class Sizes(NamedTuple):
    """By default, those of Llama-3.2-1B."""

    vocabulary: int = 128256
    width: int = 2048
    inner: int = 8192
    layers: int = 16
    heads: int = 32
    kv_heads: int = 8


class Block(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        width, self.head = sizes.width, sizes.width // sizes.heads
        self.q, self.o = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.k, self.v = (nn.Linear(width, self.head * sizes.kv_heads, False) for _ in range(2))
        self.gate, self.up = (nn.Linear(width, sizes.inner, bias=False) for _ in range(2))
        self.down = nn.Linear(sizes.inner, width, bias=False)
        self.before_attention, self.before_mlp = (nn.RMSNorm(width, 1e-5) for _ in range(2))

    def attend(self, x: Tensor) -> Any:
        h = self.before_attention(x)
        q, k, v = (
            p(h).unflatten(-1, (-1, self.head)).transpose(1, 2) for p in (self.q, self.k, self.v)
        )
        out = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return x + self.o(out.transpose(1, 2).flatten(2))

    def mlp(self, x: Tensor) -> Any:
        h = self.before_mlp(x)
        return x + self.down(F.silu(self.gate(h)) * self.up(h))

    def forward(self, x: Tensor) -> Any:
        return self.mlp(self.attend(x))


class Llama(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.embedding = nn.Embedding(sizes.vocabulary, sizes.width)
        nn.init.normal_(self.embedding.weight, std=0.02)
        self.blocks = nn.ModuleList(Block(sizes) for _ in range(sizes.layers))
        self.norm = nn.RMSNorm(sizes.width, 1e-5)

    def loss(self, x: Tensor, targets: Tensor) -> Tensor:
        logits = F.linear(self.norm(x), self.embedding.weight).float()
        return F.cross_entropy(logits.flatten(0, -2), targets.flatten())

    def forward(self, tokens: Tensor, targets: Tensor) -> Tensor:
        x = self.embedding(tokens)
        for block in self.blocks:
            x = block(x)
        return self.loss(x, targets)


class _Parking:
    """Keeps each block's input in pinned memory, and fetches it a block ahead."""

    def __init__(self) -> None:
        self._stream = torch.cuda.Stream()
        self._hosts: dict[int, Tensor] = {}
        self._fetched: dict[int, tuple[Tensor, Any]] = {}

    def hooks(self, index: int) -> Any:
        def pack(x: Tensor) -> Any:
            if not x.numel():  # the checkpoint's own
                return x
            if index not in self._hosts:
                self._hosts[index] = torch.empty_like(x, device="cpu", pin_memory=True)
            self._copy(self._hosts[index], x)
            x.record_stream(self._stream)
            return None

        def unpack(x: Any) -> Any:
            if x is not None:
                return x
            for wanted in {index, max(0, index - 1)} - self._fetched.keys():
                target = torch.empty_like(self._hosts[wanted], device="cuda")
                self._fetched[wanted] = target, self._copy(target, self._hosts[wanted])
            x, done = self._fetched.pop(index)
            done.wait()
            return x

        return torch.autograd.graph.saved_tensors_hooks(pack, unpack)

    def _copy(self, target: Tensor, source: Tensor) -> Any:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream), torch.no_grad():
            target.copy_(source, non_blocking=True)
        return self._stream.record_event()


def by_hand(model: Llama, offloads: bool, tiles: bool) -> Callable[[Tensor, Tensor], Tensor]:
    """Each block is compiled and checkpointed, and the loss is taken in chunks and recomputed."""
    whole, attend, mlp, loss = (
        torch.compile(part, dynamic=False)
        for part in (Block.forward, Block.attend, Block.mlp, Llama.loss)
    )
    parking = _Parking() if offloads else None

    def recomputed(part: Any, *args: Any) -> Any:
        return checkpoint(part, *args, use_reentrant=False)

    def tiled(block: Block, x: Tensor) -> Tensor:
        rows = attend(block, x).flatten(0, 1).chunk(MLP_TILES)
        return torch.cat([recomputed(mlp, block, tile) for tile in rows]).view_as(x)

    def forward(tokens: Tensor, targets: Tensor) -> Tensor:
        x = model.embedding(tokens)
        for index, block in enumerate(model.blocks):
            with parking.hooks(index) if parking else torch.enable_grad():
                x = recomputed(tiled if tiles else whole, block, x)
        chunks = (part.flatten(0, 1).chunk(LOSS_CHUNKS) for part in (x, targets))
        return torch.stack([recomputed(loss, model, *c) for c in zip(*chunks, strict=True)]).mean()

    return forward

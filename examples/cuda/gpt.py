"""Trains a small GPT on the bytes of a text file, as train_gpt.c does without Python.

    python gpt.py TEXT WEIGHTS.safetensors [STEPS]

It writes the initial weights, then prints each step's loss.
"""

import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor, nn

VOCABULARY, WIDTH, HEADS, BLOCKS, CONTEXT, BATCH = 256, 128, 4, 2, 64, 16
RATE, DECAY, BETAS = 3e-3, 0.01, (0.9, 0.99)

Named = dict[str, Tensor]


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH, bias=False), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm1(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + F.dropout(self.down(F.gelu(self.up(self.norm2(x)))), 0.1)


class Gpt(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Parameter(torch.randn(CONTEXT, WIDTH) * 0.1)
        self.blocks = nn.Sequential(*(Block() for _ in range(BLOCKS)))
        self.norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)


# The stubs name a tensor after the argument that leads to it, and its gradient `grad_` and that.
# These two functions agree on the names, which is all that train_gpt.c knows of the model.
def loss_of(model: Gpt, text: Tensor) -> Tensor:
    x = model.blocks(model.tokens(text[:, :-1]) + model.positions)
    return F.cross_entropy(model.head(model.norm(x)).flatten(0, 1), text[:, 1:].flatten())


def adamw(model: Named, grad_model: Named, mean: Named, square: Named, step: Tensor) -> None:
    step += 1
    for name, weight in model.items():
        mean[name].lerp_(grad_model[name], 1 - BETAS[0])
        square[name].lerp_(grad_model[name] ** 2, 1 - BETAS[1])
        scale = (square[name] / (1 - BETAS[1] ** step)).sqrt() + 1e-8
        weight -= RATE * (DECAY * weight + mean[name] / (1 - BETAS[0] ** step) / scale)


def main(text_path: str, weights_path: str, steps: str = "50") -> None:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = Gpt().to(device)
    weights = {name: weight.detach() for name, weight in model.named_parameters()}
    save_file(weights, weights_path)
    mean, square = ({k: torch.zeros_like(w) for k, w in weights.items()} for _ in range(2))
    count = torch.zeros((), device=device)
    text = torch.tensor(list(Path(text_path).read_bytes()), device=device)
    windows = text.unfold(0, CONTEXT + 1, 1)
    for step in range(int(steps)):
        batch = windows[(torch.arange(BATCH) + step * BATCH) * 7919 % len(windows)]
        torch._dynamo.mark_dynamic(batch, 0)
        torch.manual_seed(step)  # for dropout
        model.zero_grad()
        loss = torch.compile(loss_of, fullgraph=True)(model, batch)
        loss.backward()
        gradients = {name: w.grad for name, w in model.named_parameters() if w.grad is not None}
        with torch.no_grad():
            torch.compile(adamw, fullgraph=True)(weights, gradients, mean, square, count)
        print(f"step {step}: loss {loss.item():.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])

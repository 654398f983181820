"""One training step of a two-layer perceptron: a graph small enough to read whole."""

import torch
import torch.nn.functional as F
from torch import nn


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = nn.Linear(64, 256)
        self.out = nn.Linear(256, 10)

    def forward(self, x, target):
        x = F.gelu(self.hidden(x))
        return F.mse_loss(self.out(x), target)


if __name__ == "__main__":
    torch.compile(Mlp())(torch.randn(32, 64), torch.randn(32, 10)).backward()

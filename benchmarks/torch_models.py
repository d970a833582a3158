"""The examples' models and data, for the peers. Horovod's Python 3.9 must be able to run this."""

import gzip
import math
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn


@dataclass(frozen=True)
class GptOptions:
    """The defaults are those of convoy-lm."""

    context: int = 64
    width: int = 128
    layers: int = 2
    heads: int = 4
    dropout: float = 0.1
    vocabulary: int = 256


def read_bytes(path: Path, offset: int = 0) -> torch.Tensor:
    if path.exists():
        size = path.stat().st_size
        return torch.from_file(str(path), size=size, dtype=torch.uint8)[offset:]
    data = bytearray(gzip.decompress(Path(f"{path}.gz").read_bytes()))
    return torch.frombuffer(data, dtype=torch.uint8, offset=offset)


def read_mnist(folder: Path) -> tuple[torch.Tensor, torch.Tensor]:
    images = read_bytes(folder / "train-images-idx3-ubyte", 16).view(-1, 1, 28, 28)
    return images, read_bytes(folder / "train-labels-idx1-ubyte", 8).long()


def mnist_model(name: str) -> nn.Module:
    if name == "cnn":
        return nn.Sequential(
            *(nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Flatten(), nn.Linear(1568, 128), nn.ReLU(), nn.Linear(128, 10)),
        )
    first, second = (2048, 2048) if name == "wide" else (256, 128)
    return nn.Sequential(
        *(nn.Flatten(), nn.Linear(784, first), nn.ReLU()),
        *(nn.Linear(first, second), nn.ReLU(), nn.Linear(second, 10)),
    )


class Layer(nn.Module):
    """That of examples/lm/gpt.h, operation for operation."""

    def __init__(self, options: GptOptions) -> None:
        super().__init__()
        width = options.width
        self.heads = options.heads
        self.attention_norm = nn.LayerNorm(width)
        self.attention_in = nn.Linear(width, 3 * width)
        self.attention_out = nn.Linear(width, width)
        self.mlp_norm = nn.LayerNorm(width)
        self.mlp_in = nn.Linear(width, 4 * width)
        self.mlp_out = nn.Linear(4 * width, width)
        self.drop = nn.Dropout(options.dropout)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        packed = self.attention_in(self.attention_norm(x)).view(*x.shape[:2], 3, self.heads, -1)
        qkv = packed.permute(2, 0, 3, 1, 4).unbind()
        attended = nn.functional.scaled_dot_product_attention(*qkv, is_causal=True)
        x = x + self.drop(self.attention_out(attended.transpose(1, 2).flatten(2)))
        return x + self.drop(self.mlp_out(nn.functional.gelu(self.mlp_in(self.mlp_norm(x)))))


class Gpt(nn.Module):
    """From windows of tokens to the scores of each next token, one row for each.

    From the same seed, it starts with the same weights as the model of examples/lm/gpt.h.
    """

    def __init__(self, options: GptOptions) -> None:
        super().__init__()
        self.embedding = nn.Embedding(options.vocabulary, options.width)
        self.positions = nn.Parameter(torch.empty(options.context, options.width))
        blocks = (Layer(options) for _ in range(options.layers))
        drop, norm = nn.Dropout(options.dropout), nn.LayerNorm(options.width)
        self.layers = nn.Sequential(drop, *blocks, norm)
        for name, parameter in self.named_parameters():
            shrink = math.sqrt(2 * options.layers) if name.endswith("_out.weight") else 1
            if parameter.dim() > 1:
                nn.init.normal_(parameter, std=0.02 / shrink)
            elif name.endswith(".bias"):
                nn.init.zeros_(parameter)

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        x = self.layers(self.embedding(windows) + self.positions)
        return nn.functional.linear(x, self.embedding.weight).flatten(0, 1)


def adamw_groups(model: Gpt) -> list[dict[str, object]]:
    """Weight decay applies to the matrices alone."""
    return [
        {"params": [p for p in model.parameters() if p.dim() > 1], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.dim() == 1], "weight_decay": 0},
    ]

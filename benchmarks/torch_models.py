"""The examples' models and data, for the peers. Horovod's Python 3.9 must be able to run this."""

import gzip
import math
from pathlib import Path

import torch
from torch import nn

# The defaults of convoy-lm.
CONTEXT, WIDTH, LAYERS, HEADS, DROPOUT = 64, 128, 2, 4, 0.1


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


class Block(nn.Module):
    """That of examples/lm/gpt.h, operation for operation."""

    def __init__(self) -> None:
        super().__init__()
        self.attention_in = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.attention_out = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Dropout(DROPOUT))
        self.mlp = nn.Sequential(
            *(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU()),
            *(nn.Linear(4 * WIDTH, WIDTH), nn.Dropout(DROPOUT)),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        packed = self.attention_in(x).view(len(x), CONTEXT, 3, HEADS, -1)
        queries, keys, values = packed.permute(2, 0, 3, 1, 4).unbind()
        hide_future = torch.full((CONTEXT, CONTEXT), -math.inf).triu(1)
        scores = queries / math.sqrt(WIDTH // HEADS) @ keys.transpose(2, 3)
        attended = ((scores + hide_future).softmax(3) @ values).transpose(1, 2).flatten(2)
        x = x + self.attention_out(attended)
        return x + self.mlp(x)


class Gpt(nn.Module):
    """From windows of bytes to the scores of each next byte, one row for each."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(256, WIDTH)
        self.positions = nn.Parameter(torch.empty(CONTEXT, WIDTH))
        blocks = (Block() for _ in range(LAYERS))
        self.layers = nn.Sequential(nn.Dropout(DROPOUT), *blocks, nn.LayerNorm(WIDTH))
        for parameter in self.parameters():
            if parameter.dim() > 1:
                nn.init.normal_(parameter, std=0.02)

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        x = self.layers(self.embedding(windows) + self.positions)
        return nn.functional.linear(x, self.embedding.weight).flatten(0, 1)

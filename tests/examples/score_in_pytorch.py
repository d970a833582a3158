"""score_in_pytorch.py WEIGHTS DATA prints the test loss of convoy-mnist's cnn, built in Python."""

import sys
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import nn


def read_idx(path: Path, header_bytes: int) -> torch.Tensor:
    return torch.frombuffer(bytearray(path.read_bytes()[header_bytes:]), dtype=torch.uint8)


model = nn.Sequential(
    nn.Conv2d(1, 16, 3, padding=1),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Conv2d(16, 32, 3, padding=1),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Flatten(),
    nn.Linear(1568, 128),
    nn.ReLU(),
    nn.Linear(128, 10),
)
model.load_state_dict(load_file(sys.argv[1]), strict=True)
images = read_idx(Path(sys.argv[2]) / "t10k-images-idx3-ubyte", 16).view(-1, 1, 28, 28) / 255
labels = read_idx(Path(sys.argv[2]) / "t10k-labels-idx1-ubyte", 8).long()
print(nn.functional.cross_entropy(model(images), labels).item())

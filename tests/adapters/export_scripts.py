"""export_scripts.py FOLDER writes the TorchScript modules that real_models.cc trains."""

import sys
from pathlib import Path

import torch
from torch import Tensor, nn


class Stateful(nn.Module):
    """Has each kind of state that a script can change. Any batch split gives the same results."""

    calls: int
    gain: float
    flipped: bool
    previous: Tensor | None
    seen: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(4, 8), nn.BatchNorm1d(8), nn.GELU(), nn.LayerNorm(8), nn.Linear(8, 2)
        )
        self.layers[1].eval()
        self.register_buffer("seen", torch.zeros(1))
        self.shift = torch.zeros(2)
        self.calls = 0
        self.gain = 1.0
        self.flipped = False
        self.previous = None

    def forward(self, x: Tensor) -> Tensor:
        self.calls += 1
        self.gain *= 0.9
        self.flipped = not self.flipped
        self.shift.add_(0.01)
        self.seen += 1
        previous = self.previous
        self.previous = self.shift * self.calls
        y = self.layers(x)
        y = torch.sigmoid(y) * torch.tanh(y) * self.gain + y
        if previous is not None:
            y = y + previous
        return y + (0.1 if self.flipped else 0.0) * self.seen


class KeepsAList(nn.Linear):
    history: list[int]

    def __init__(self) -> None:
        super().__init__(4, 2)
        self.history = [0]

    def forward(self, x: Tensor) -> Tensor:
        self.history = [x.size(0)]
        return x @ self.weight.T


class ReplacesABuffer(nn.Linear):
    mean: Tensor

    def __init__(self) -> None:
        super().__init__(4, 2)
        self.register_buffer("mean", torch.zeros(4))

    def forward(self, x: Tensor) -> Tensor:
        self.mean = 0.9 * self.mean + 0.1 * x.mean(0)
        return x @ self.weight.T


folder = Path(sys.argv[1])
torch.manual_seed(1)
for module in Stateful(), KeepsAList(), ReplacesABuffer():
    torch.jit.script(module).save(str(folder / f"{type(module).__name__}.pt"))
plain = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
torch.jit.trace(plain, torch.zeros(3, 4)).save(str(folder / "Traced.pt"))

"""export_scripts.py FOLDER writes the TorchScript modules that script_modules.cc trains."""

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


class KeepsContainers(nn.Module):
    """Changes its containers in place, beside an LSTM, which has a list of its own weights."""

    history: list[float]
    tensors: list[Tensor]
    counts: dict[str, int]
    last: str

    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(4, 2)
        self.history = []
        self.tensors = [torch.zeros(2)]
        self.counts = {"": 0}
        self.last = ""

    def forward(self, x: Tensor) -> Tensor:
        self.history.append(0.1 * len(self.history))
        self.tensors[0].add_(0.05)
        self.last = "odd" if self.last == "even" else "even"
        self.counts[self.last] = self.counts.get(self.last, 0) + 1
        y = self.lstm(torch.stack([x, x]))[0][-1]
        return y + sum(self.history) + self.tensors[0] * self.counts[self.last]


@torch.jit.script
class Counter:
    def __init__(self) -> None:
        self.count = 0

    def bump(self) -> None:
        self.count += 1


class KeepsAnObject(nn.Linear):
    def __init__(self) -> None:
        super().__init__(4, 2)
        self.counter = Counter()

    def forward(self, x: Tensor) -> Tensor:
        self.counter.bump()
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
for module in Stateful(), KeepsContainers(), KeepsAnObject(), ReplacesABuffer():
    torch.jit.script(module).save(str(folder / f"{type(module).__name__}.pt"))
plain = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
torch.jit.trace(plain, torch.zeros(3, 4)).save(str(folder / "Traced.pt"))
noisy = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.5), nn.Linear(8, 2))
traced = torch.jit.trace(noisy, torch.randn(3, 4), check_trace=False)
traced.save(str(folder / "TracedInTraining.pt"))
torch.jit.trace(noisy.eval(), torch.zeros(3, 4)).save(str(folder / "TracedInEvaluation.pt"))

"""convoy-train's loop in Python, under DDP with a fused optimizer, compiled or eager.

`time FOLDER STEPS MODEL...` runs under mpirun, and prints a line of JSON for each model and mode.
`resume FOLDER MODEL` runs compiled under torchrun, saves after every step, and never ends.
"""

import itertools
import json
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

from benchmarks.exported import models, settings


class Training:
    def __init__(self, name: str, compiled: bool) -> None:
        self.model, self.data = models.make_model(name), models.make_data()
        self.parameters = list(self.model.parameters())
        groups = [
            {"params": [each for each in self.parameters if each.dim() >= 2]},
            {"params": [each for each in self.parameters if each.dim() < 2], "weight_decay": 0},
        ]
        self.adamw = torch.optim.AdamW(
            groups, lr=settings.RATE, weight_decay=settings.WEIGHT_DECAY, fused=True
        )
        replica = torch.nn.parallel.DistributedDataParallel(
            self.model, gradient_as_bucket_view=True, broadcast_buffers=False
        )
        self.replica = torch.compile(replica) if compiled else replica

    def step(self, done: int) -> None:
        share = settings.BATCH // settings.RANKS
        first = done * settings.BATCH % settings.ROWS + dist.get_rank() * share
        batch = {key: rows[first : first + share].clone() for key, rows in self.data.items()}
        self.replica(**batch).loss.backward()
        torch.nn.utils.clip_grad_norm_(self.parameters, settings.CLIP, foreach=True)
        self.adamw.step()
        self.adamw.zero_grad()

    def sample_loss(self) -> float:
        """On the rows that convoy-train scores at its end."""
        stride = settings.ROWS // settings.BATCH
        with torch.no_grad():
            return self.model(
                **{key: rows[::stride] for key, rows in self.data.items()}
            ).loss.item()


def time_steps(name: str, mode: str, steps: int) -> None:
    training = Training(name, compiled=mode == "compiled")
    for done in range(settings.WARM_UP):
        training.step(done)
    start = time.perf_counter()
    for done in range(settings.WARM_UP, steps):
        training.step(done)
    milliseconds = 1000 * (time.perf_counter() - start) / (steps - settings.WARM_UP)
    if dist.get_rank() == 0:
        loss = training.sample_loss()
        print(json.dumps({"model": name, "mode": mode, "ms_per_step": milliseconds, "loss": loss}))


def resume(name: str, folder: Path) -> None:
    training = Training(name, compiled=True)
    start = max((int(path.stem[len("step-") :]) for path in folder.glob("step-*.pt")), default=0)
    if start:
        state = torch.load(folder / f"step-{start}.pt")
        training.model.load_state_dict(state["model"])
        training.adamw.load_state_dict(state["adamw"])
    for done in itertools.count(start):
        training.step(done)
        if dist.get_rank() == 0:
            state = {"model": training.model.state_dict(), "adamw": training.adamw.state_dict()}
            torch.save(state, folder / "draft")
            (folder / "draft").rename(folder / f"step-{done + 1}.pt")
            (folder / f"step-{done - 4}.pt").unlink(missing_ok=True)


def main() -> None:
    task, folder, rest = sys.argv[1], Path(sys.argv[2]), sys.argv[3:]
    rank = int(os.environ.get("RANK") or os.environ["OMPI_COMM_WORLD_RANK"])
    # A store of its own for each attempt, or the new ranks would dial the old ones' ports.
    store = f"file://{folder}/store-{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", store, rank=rank, world_size=settings.RANKS)
    if task == "resume":
        resume(rest[0], folder)
    else:
        for name, mode in itertools.product(rest[1:], ("compiled", "eager")):
            time_steps(name, mode, int(rest[0]))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

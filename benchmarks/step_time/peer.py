"""The examples' training loops in Python: under DDP, under Horovod, or with no communication.

Each process prints a line of JSON for each model. Horovod's Python 3.9 must be able to run this.
"""

import argparse
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from benchmarks import torch_models

WARM_UP = 20  # As in the examples.
# The fused optimizers are the fastest, and came to the CPU in PyTorch 2.4.
FASTEST = {"fused": True} if torch.__version__ >= "2.4" else {"foreach": False}

Gather = Callable[[torch.Tensor], tuple[torch.Tensor, torch.Tensor]]


def mnist_task(name: str, data: Path) -> tuple[nn.Module, Any, int, Gather]:
    images, labels = torch_models.read_mnist(data)
    model = torch_models.mnist_model(name)
    sgd = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, **FASTEST)

    def gather(indices: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return images.index_select(0, indices) / 255, labels.index_select(0, indices)

    return model, sgd, len(labels), gather


def lm_task(data: Path) -> tuple[nn.Module, Any, int, Gather]:
    options = torch_models.GptOptions()
    context = options.context
    windows = torch_models.read_bytes(data / "text").unfold(0, context + 1, context)
    model = torch_models.Gpt(options)
    groups = torch_models.adamw_groups(model)
    adamw = torch.optim.AdamW(groups, lr=0.001, betas=(0.9, 0.99), **FASTEST)

    def gather(indices: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        batch = windows.index_select(0, indices).long()
        return batch[:, :-1], batch[:, 1:].flatten()

    return model, adamw, len(windows), gather


def meet(folder: Path, ranks: int) -> None:
    """A barrier that leaves no thread behind, for processes that do not otherwise communicate."""
    folder.mkdir(exist_ok=True)
    (folder / str(os.getpid())).touch()
    while len(os.listdir(folder)) < ranks:
        time.sleep(0.001)


def train(options: argparse.Namespace, name: str, steps: int, batch: int) -> None:
    task = lm_task(options.data) if name == "lm" else mnist_task(name, options.data)
    model, optimizer, samples, gather = task
    parameters = list(model.parameters())
    if options.sync == "ddp":
        model = nn.parallel.DistributedDataParallel(
            model, gradient_as_bucket_view=True, static_graph=True, broadcast_buffers=False
        )
    elif options.sync == "horovod":
        import horovod.torch as hvd

        hvd.broadcast_parameters(model.state_dict(), root_rank=0)
        named = [(f"{name}.{key}", value) for key, value in model.named_parameters()]
        optimizer = hvd.DistributedOptimizer(optimizer, named)
    batches = torch.randperm(samples)[: samples // batch * batch].view(-1, batch).unbind()

    def make_step(step: int) -> None:
        inputs, targets = gather(batches[step % len(batches)])
        nn.functional.cross_entropy(model(inputs), targets).backward()
        if options.sync == "horovod":
            optimizer.synchronize()
        if name == "lm":
            nn.utils.clip_grad_norm_(parameters, 1)
        if options.sync == "horovod":
            with optimizer.skip_synchronize():
                optimizer.step()
        else:
            optimizer.step()
        optimizer.zero_grad()

    for step in range(WARM_UP):
        make_step(step)
    meet(options.scratch / name, options.ranks)
    start = time.perf_counter()
    for step in range(WARM_UP, steps):
        make_step(step)
    milliseconds = 1000 * (time.perf_counter() - start) / (steps - WARM_UP)
    count = sum(parameter.numel() for parameter in parameters)
    record = {"model": name, "parameters": count, "ms_per_step": milliseconds}
    os.write(1, f"{json.dumps(record)}\n".encode())  # In one piece, beside the other ranks' lines.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sync", choices=("ddp", "horovod", "none"))
    parser.add_argument("ranks", type=int)
    parser.add_argument("data", type=Path)
    parser.add_argument("scratch", type=Path, help="an empty folder")
    parser.add_argument("tasks", nargs="+", metavar="MODEL:STEPS:BATCH")
    options = parser.parse_args()

    rank = int(os.environ.get("PMI_RANK") or os.environ["OMPI_COMM_WORLD_RANK"])
    torch.set_num_threads(1)
    torch.manual_seed(rank)
    if options.sync == "ddp":
        store = f"file://{options.scratch}/store"
        torch.distributed.init_process_group("gloo", store, rank=rank, world_size=options.ranks)
    elif options.sync == "horovod":
        import horovod.torch as hvd

        hvd.init()
        if hvd.size() != options.ranks:
            raise SystemExit(f"Horovod sees {hvd.size()} of {options.ranks} ranks.")
    for task in options.tasks:
        name, steps, batch = task.split(":")
        train(options, name, int(steps), int(batch))
    if options.sync == "ddp":
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()

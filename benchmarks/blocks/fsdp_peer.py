"""The training of blocks_benchmark.cc under PyTorch's FSDP2, from the same weights and batch."""

import argparse
import json
import os
import re
import time
from pathlib import Path

import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from benchmarks.torch_models import Gpt, GptOptions, Layer, adamw_groups

WARM_UP_STEPS = 2
HEAD_SIZE = 64


def peak_mib() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def train(options: GptOptions, windows: int, steps: int) -> dict[str, object]:
    torch.manual_seed(1)
    batch = torch.randint(options.vocabulary, (windows, options.context + 1))
    model = Gpt(options)
    mesh = init_device_mesh("cpu", (torch.distributed.get_world_size(),))
    for layer in model.layers:
        if isinstance(layer, Layer):
            fully_shard(layer, mesh=mesh)
    fully_shard(model, mesh=mesh)
    adamw = torch.optim.AdamW(adamw_groups(model), lr=0.0001, betas=(0.9, 0.99), fused=True)
    losses: list[float] = []

    def make_steps(count: int) -> float:
        for _ in range(count):
            loss = nn.functional.cross_entropy(model(batch[:, :-1]), batch[:, 1:].flatten())
            loss.backward()
            adamw.step()
            adamw.zero_grad()
            losses.append(loss.item())
        torch.distributed.barrier()
        return time.perf_counter()

    start = make_steps(WARM_UP_STEPS)
    milliseconds = 1000 * (make_steps(steps) - start) / steps
    return {
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "first_loss": losses[0],
        "last_loss": losses[-1],
        "ms_per_step": milliseconds,
        "peak_mib": peak_mib(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path, help="an empty folder")
    for name in ("layers", "width", "windows", "length", "steps"):
        parser.add_argument(name, type=int)
    given = parser.parse_args()

    rank, ranks = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
    store = f"file://{given.scratch}/store"
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=ranks)
    model = GptOptions(given.length, given.width, given.layers, given.width // HEAD_SIZE, dropout=0)
    record = train(model, given.windows, given.steps)
    os.write(1, f"{json.dumps(record)}\n".encode())  # In one piece, beside the other ranks' lines.
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()

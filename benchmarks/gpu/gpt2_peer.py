"""The training of gpt2_benchmark.cc under PyTorch's DDP, from the same weights and batches."""

import argparse
import json
import os
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from benchmarks.torch_models import Gpt, GptOptions, adamw_groups


@dataclass(frozen=True)
class Size:
    model: GptOptions
    batch: int  # Of a rank.
    warm_up_steps: int
    timed_steps: int


SIZES = {
    "full": Size(GptOptions(1024, 768, 12, 12, dropout=0, vocabulary=50_304), 8, 20, 100),
    "tiny": Size(GptOptions(16, 32, 2, 2, dropout=0, vocabulary=512), 4, 5, 35),
}


def train(size: Size, device: torch.device) -> dict[str, object]:
    torch.manual_seed(1)
    model = Gpt(size.model).to(device)
    batches = torch.randint(64, (16, size.batch, size.model.context + 1)).to(device).unbind()
    parameters = list(model.parameters())
    adamw = torch.optim.AdamW(adamw_groups(model), lr=0.0006, betas=(0.9, 0.99), fused=True)
    replica = nn.parallel.DistributedDataParallel(
        model, gradient_as_bucket_view=True, static_graph=True, broadcast_buffers=False
    )
    losses: list[torch.Tensor] = []

    def make_steps(count: int) -> None:
        for _ in range(count):
            batch = batches[len(losses) % len(batches)]
            with torch.autocast(device.type, torch.bfloat16):
                scores = replica(batch[:, :-1]).float()
                loss = nn.functional.cross_entropy(scores, batch[:, 1:].flatten())
            del scores
            loss.backward()
            nn.utils.clip_grad_norm_(parameters, 1, foreach=True)
            adamw.step()
            adamw.zero_grad()
            losses.append(loss.detach())
        if device.type == "cuda":
            torch.cuda.synchronize()

    make_steps(size.warm_up_steps)
    torch.distributed.barrier()
    start = time.perf_counter()
    make_steps(size.timed_steps)
    milliseconds = 1000 * (time.perf_counter() - start) / size.timed_steps
    return {
        "device": device.type,
        "parameters": sum(parameter.numel() for parameter in parameters),
        "first_loss": losses[0].item(),
        "last_loss": losses[-1].item(),
        "ms_per_step": milliseconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=SIZES)
    parser.add_argument("scratch", type=Path, help="an empty folder")
    options = parser.parse_args()

    rank, ranks = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
    device, backend = torch.device("cpu"), "gloo"
    if torch.cuda.is_available():
        device, backend = torch.device("cuda", rank), "nccl"
        torch.cuda.set_device(device)
    store = f"file://{options.scratch}/store"
    torch.distributed.init_process_group(backend, store, rank=rank, world_size=ranks)
    record = train(SIZES[options.size], device)
    os.write(1, f"{json.dumps(record)}\n".encode())  # In one piece, beside the other ranks' lines.
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Times convoy's checkpoints beside a plain copy, a plain write and PyTorch's async_save."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

COMPARED_MIB = 512
SIZES_MIB = (100, 256, COMPARED_MIB, 1024)
TENSOR_MIB = 4


def measure_convoy(program: str, directory: Path, mib: int, rounds: int) -> dict[str, float]:
    command = [program, str(directory / f"convoy-{mib}"), str(mib), str(rounds)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        raise SystemExit(result.stderr)
    figures: dict[str, float] = json.loads(result.stdout)
    return figures


def measure_async_save(directory: Path, rounds: int) -> tuple[float, float] | None:
    """Median milliseconds stalled and in all; None without PyTorch."""
    try:
        import torch
        from torch.distributed.checkpoint.state_dict_saver import async_save
    except ImportError:
        return None
    warnings.simplefilter("ignore")  # It warns that there is no process group.
    state = {f"{i}": torch.rand(TENSOR_MIB << 18) for i in range(COMPARED_MIB // TENSOR_MIB)}
    stalls, totals = [], []
    for _ in range(1 + rounds):
        start = time.perf_counter()
        future: Any = async_save(state, checkpoint_id=directory / "torch")
        stalls.append(1000 * (time.perf_counter() - start))
        future.result()
        totals.append(1000 * (time.perf_counter() - start))
        shutil.rmtree(directory / "torch")
        os.sync()
    return statistics.median(stalls[1:]), statistics.median(totals[1:])


def print_ratio(what: str, ours: float, theirs: float, target: str) -> None:
    print(f"| {what} | {ours:.0f} | {theirs:.0f} | {ours / theirs:.2f} | {target} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="convoy-bench-checkpoint")
    parser.add_argument("--dir", default=".", help="a folder on the disk to measure")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="convoy-bench-", dir=arguments.dir) as name:
        by_size = {
            mib: measure_convoy(arguments.program, Path(name), mib, arguments.rounds)
            for mib in SIZES_MIB
        }
        peer = measure_async_save(Path(name), arguments.rounds)

    ours = by_size[COMPARED_MIB]
    print(f"| {COMPARED_MIB} MiB | convoy, ms | Other, ms | Ratio | Target |")
    print("|---|---|---|---|---|")
    print_ratio("Stall, over a plain copy", ours["stall_ms"], ours["copy_ms"], "1.3")
    print_ratio("Durable, over a plain write and sync", ours["durable_ms"], ours["write_ms"], "1.3")
    if peer is None:
        print("\nPyTorch is not installed, so async_save was not measured.")
    else:
        print_ratio("Stall, over `async_save`'s", ours["stall_ms"], peer[0], "0.5")
        print_ratio("Durable, over `async_save`'s", ours["durable_ms"], peer[1], "none")

    print("\n| MiB | Stall, ms | First stall, ms | Durable, ms | Restore, ms | Extra memory, MiB |")
    print("|---|---|---|---|---|---|")
    columns = ("stall_ms", "first_stall_ms", "durable_ms", "restore_ms", "extra_mib")
    for mib, figures in by_size.items():
        print(f"| {mib} | " + " | ".join(f"{figures[column]:.0f}" for column in columns) + " |")


if __name__ == "__main__":
    main()

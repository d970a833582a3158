"""The step time of GPT-2 124M in bfloat16, beside plain libtorch and PyTorch's DDP."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from benchmarks import harness
from benchmarks.results import Report, Row

PROGRAM = "convoy-bench-gpt2"
LABELS = {"convoy": "convoy", "plain": "plain libtorch", "ddp": "DDP"}
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
# By how much of their value two losses may differ. Training in bfloat16 amplifies rounding.
TOLERANCES = {"first_loss": 0.001, "last_loss": 0.01}


def train(name: str, ranks: int, size: str) -> Any:
    """The record of the slowest rank, since a job is over only when that is."""
    with harness.scratch() as folder:
        command: list[object] = [harness.program(PROGRAM), name]
        if name == "ddp":
            command = [harness.torch_python(), "-m", "benchmarks.gpu.gpt2_peer"]
        records = harness.run(harness.mpirun(ranks, *command, size, folder), ENVIRONMENT).records()
    if not records:
        raise harness.Skipped("convoy's libtorch cannot use the GPUs. See convoy doctor.")
    return max(records, key=lambda record: record["ms_per_step"])


def check_same_training(records: Mapping[str, Sequence[Any]]) -> None:
    """Fails unless every turn has learnt, and has learnt the same as convoy's first."""
    ours = records["convoy"][0]
    for name, turns in records.items():
        for record in turns:
            is_alike = all(record[key] == ours[key] for key in ("device", "parameters")) and all(
                math.isclose(record[key], ours[key], rel_tol=tolerance)
                for key, tolerance in TOLERANCES.items()
            )
            if not is_alike:
                raise harness.Failed(f"{LABELS[name]} ends with {record}, but convoy with {ours}.")
    if ours["last_loss"] > 0.9 * ours["first_loss"]:
        raise harness.Failed(f"the contestants learn too little to be compared: {ours}.")


def measure(options: harness.Options, gpus: int) -> Report:
    """On one GPU, where convoy's cost is all its own, and on all of them."""
    if not gpus and not options.quick:
        raise harness.Skipped("it takes a GPU. With --quick, a tiny model runs on the CPU.")
    report, names = Report(), list(LABELS)
    try:
        harness.torch_python()
    except harness.Skipped as reason:
        names.remove("ddp")
        report.notes.append(f"Skipped GPT-2 under DDP: {reason}")
    size, model = ("tiny", "A tiny GPT") if options.quick else ("full", "GPT-2 124M")
    for ranks in sorted({1, gpus}) if gpus else [2]:
        turns = {name: partial(train, name, ranks, size) for name in names}
        records = harness.take_turns(turns, options.rounds_or(5))
        check_same_training(records)
        times = {name: [record["ms_per_step"] for record in records[name]] for name in names}
        unit = "GPU" if records["convoy"][0]["device"] == "cuda" else "CPU rank"
        where = f"{model} on {ranks} {unit}{'s' * (ranks > 1)}"
        for name in names[1:]:
            title = f"{where}: step time over {LABELS[name]}'s"
            target = 1.02 if name == "plain" else None
            report.rows.append(Row(title, "ms", times["convoy"], times[name], at_most=target))
        losses = (f"{records[name][0]['last_loss']:.4f} with {LABELS[name]}" for name in names)
        report.notes.append(f"{where} ends at a loss of {', '.join(losses)}.")
    return report

"""The memory and the step time of a model in blocks, beside FSDP2 and the sharded optimizer."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import Any

from benchmarks import harness
from benchmarks.results import Report, Row
from benchmarks.step_time import contestants

PROGRAM = "convoy-bench-blocks"
LABELS = {"model": "`--shard model`", "optimizer": "`--shard optimizer`", "fsdp": "FSDP2"}
MIB = 1 << 20
# With these, malloc returns every freed tensor at once, so the resident size follows the live ones.
RETURN_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(64 << 10), "MALLOC_TRIM_THRESHOLD_": "0"}


@dataclass(frozen=True)
class Size:
    """In the order of the programs' arguments. The windows are those of one rank."""

    layers: int
    width: int
    windows: int
    length: int


FULL = Size(layers=12, width=1024, windows=2, length=128)
QUICK = Size(layers=12, width=128, windows=2, length=32)
# What a process needs to train this one is its libraries, its threads and its transport.
EMPTY = Size(layers=1, width=64, windows=1, length=8)


def needs(options: harness.Options) -> list[str]:
    return [f"program {PROGRAM}"]


def train(name: str, ranks: int, size: Size, steps: int) -> Any:
    """The first rank's record, with the largest time and the largest peak of any rank."""
    with harness.scratch() as folder:
        command: list[object] = [harness.program(PROGRAM), name]
        if name == "fsdp":
            command = [harness.torch_python(), "-m", "benchmarks.blocks.fsdp_peer", folder]
        cores = ",".join(map(str, contestants.two_cores()))
        job = harness.mpirun(ranks, *command, *astuple(size), steps)
        output = harness.run(["taskset", "--cpu-list", cores, *job], contestants.ENVIRONMENT)
    records = output.records()
    return records[0] | {key: max(r[key] for r in records) for key in ("ms_per_step", "peak_mib")}


def check_same_training(records: Mapping[str, Sequence[Any]]) -> None:
    """Fails unless every turn has learnt, and has learnt the same as convoy's first."""
    ours = records["model"][0]
    learnt = ours["first_loss"] - ours["last_loss"]
    if learnt < 0.01:
        raise harness.Failed(f"the contestants learn too little to be compared: {ours}.")
    for name, turns in records.items():
        for record in turns:
            if record["parameters"] != ours["parameters"] or not all(
                math.isclose(record[key], ours[key], abs_tol=0.01 * learnt)
                for key in ("first_loss", "last_loss")
            ):
                raise harness.Failed(f"{LABELS[name]} ends with {record}, but convoy with {ours}.")


def measure_state(size: Size) -> Row:
    """With so few tokens, the activations are negligible."""
    ranks = 4
    record = train("model", ranks, replace(size, windows=1, length=8), steps=1)
    state = record["peak_mib"] - train("model", ranks, EMPTY, steps=1)["peak_mib"]
    # A weight, its gradient and two moments; two gathered layers and the gradients of one.
    floats = 4 * record["parameters"] / ranks + 3 * record["layer_parameters"]
    name = "Blocks: a rank's peak memory for state at 4 ranks, over the least"
    return Row(name, "MiB", [state], [4 * floats / MIB], at_most=1.15)


def measure_activations(size: Size) -> Row:
    arguments = astuple(replace(size, windows=8))
    environment = contestants.ENVIRONMENT | RETURN_FREED_MEMORY
    ours, theirs = (
        harness.run([harness.program(PROGRAM), kind, *arguments], environment).records()[0]
        for kind in ("recompute", "keep")
    )
    if ours["gradient_norm"] != theirs["gradient_norm"]:
        raise harness.Failed(f"recomputation changes the gradients: {ours}, and not {theirs}.")
    name = "Blocks: memory for activations with recomputation, over that without"
    return Row(name, "MiB", [ours["activations_mib"]], [theirs["activations_mib"]], at_most=0.25)


def find_fsdp() -> None:
    try:
        harness.run([harness.torch_python(), "-m", "benchmarks.blocks.fsdp_peer", "--help"])
    except harness.Failed as error:
        raise harness.Skipped(f"this PyTorch has none: {str(error).splitlines()[-1]}") from error


def measure(options: harness.Options) -> Report:
    size, names, report = QUICK if options.quick else FULL, list(LABELS), Report()
    try:
        find_fsdp()
    except harness.Skipped as reason:
        names.remove("fsdp")
        report.notes.append(f"Skipped FSDP2: {reason}")
    turns = {name: partial(train, name, 2, size, steps=2) for name in names}
    report.raw = records = harness.take_turns(turns, options.rounds_or(3))
    check_same_training(records)
    times = {name: [record["ms_per_step"] for record in records[name]] for name in names}
    peaks = {name: [record["peak_mib"] for record in records[name]] for name in names}

    def add(
        name: str, unit: str, samples: Mapping[str, list[float]], peer: str, **how: Any
    ) -> None:
        report.rows.append(Row(f"Blocks: {name}", unit, samples["model"], samples[peer], **how))

    report.rows.append(measure_state(size))
    if "fsdp" in names:
        add("steps a second over FSDP2's", "ms", times, "fsdp", speedup=True, at_least=1.3)
        add("a rank's peak memory over FSDP2's", "MiB", peaks, "fsdp", at_most=1)
        empty = {name: train(name, 2, EMPTY, steps=1)["peak_mib"] for name in ("model", "fsdp")}
        net = {name: [peak - own for peak in peaks[name]] for name, own in empty.items()}
        add("the same, less each one's peak with an empty model", "MiB", net, "fsdp")
    add("step time over that of `--shard optimizer`", "ms", times, "optimizer", at_most=1.1)
    report.rows.append(measure_activations(size))
    return report

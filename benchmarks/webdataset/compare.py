"""Samples a second from WebDataset shards over those of the Python reader, each on one core."""

import os
from pathlib import Path

from benchmarks import harness
from benchmarks.results import Report, Row

PROGRAM = "convoy-bench-webdataset"
PEER = Path(__file__).with_name("peer.py")
SHARDS = 8
SIDE = 224


def needs(options: harness.Options) -> list[str]:
    return [f"program {PROGRAM}", "peer webdataset"]


def repeated(folder: Path, copies: int) -> str:
    """The pattern that names each shard several times, so that all the data stays in the cache."""
    return "::".join([f"{folder}/{{0..{SHARDS - 1}}}.tar"] * copies)


def on_one_core(*command: object) -> harness.Output:
    return harness.run(["taskset", "--cpu-list", max(os.sched_getaffinity(0)), *command])


def compare_rates(python: Path, pattern: str, side: int, options: harness.Options) -> Row:
    turns = {
        "convoy": lambda: on_one_core(harness.program(PROGRAM), side, pattern).text.split(),
        "peer": lambda: on_one_core(python, PEER, side, pattern).text.split(),
    }
    sides = harness.take_turns(turns, options.rounds_or(5)).values()
    totals = {(samples, total) for runs in sides for samples, total, _ in runs}
    if len(totals) != 1:
        raise harness.Failed(f"the two read different data: {totals}")
    ours, theirs = ([int(run[0]) / float(run[2]) for run in runs] for runs in sides)
    work = "decoded, cropped and flipped" if side else "not decoded"
    name = f"WebDataset samples a second on one core, {work}, over the Python reader's"
    return Row(name, "/s", ours, theirs, at_least=1.5 if side else 3)


def measure(options: harness.Options) -> Report:
    python = harness.peer_python("webdataset")
    with harness.scratch() as folder:
        harness.run([python, PEER, "write", folder, SHARDS, 4 if options.quick else 250])
        rows = [
            compare_rates(python, repeated(folder, 20), 0, options),
            compare_rates(python, repeated(folder, 1), SIDE, options),
        ]
        # Twice the shards are the least that fill both windows.
        less, more = (
            on_one_core(harness.program(PROGRAM), 0, repeated(folder, copies)).peak_mib
            for copies in (2, 20)
        )
    name = "The peak memory of reading WebDataset shards at ten times the data, over that before"
    return Report([*rows, Row(name, "MiB", [more], [less], at_most=1.1)])

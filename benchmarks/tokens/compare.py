"""Token batches on one core beside a plain copy, their memory, and a trillion tokens' start."""

import os
import random
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import harness
from benchmarks.results import Report, Row

PROGRAM = "convoy-bench-tokens"
MIB = 1 << 20
WAYS = {"loop": "read in the step", "pipeline": "through a pipeline"}


def needs(options: harness.Options) -> list[str]:
    return [f"program {PROGRAM}"]


def run(side: str, pattern: Path, windows: int, steps: int, pause: int = 0) -> Any:
    one_core = ["taskset", "--cpu-list", max(os.sched_getaffinity(0))]
    command = [*one_core, harness.program(PROGRAM), side, pattern, windows, steps, pause]
    return harness.run(command).records()[0]


def write_tokens(path: Path, mebibytes: int) -> Path:
    generator = random.Random(0)
    with path.open("wb") as file:
        for _ in range(mebibytes):
            file.write(generator.randbytes(MIB))
        os.fsync(file.fileno())
    return path


def compare_rates(file: Path, windows: int, options: harness.Options) -> list[Row]:
    steps = (1 << (12 if options.quick else 22)) // windows
    turns = {side: partial(run, side, file, windows, steps) for side in (*WAYS, "copy")}
    sides = harness.take_turns(turns, options.rounds_or(5))
    if len({result["sum"] for results in sides.values() for result in results}) != 1:
        raise harness.Failed("the sides read different tokens")
    rates = {side: [each["tokens_a_second"] / 1e6 for each in sides[side]] for side in sides}
    name = f"Tokens a second in batches of {windows} windows, {{}}, over a plain copy's"
    return [
        Row(name.format(way), "million", rates[side], rates["copy"], at_least=0.8)
        for side, way in WAYS.items()
    ]


def compare_memory(less: Path, more: Path, options: harness.Options) -> list[Row]:
    """A step of 10 ms for 64 windows is 6.5 million tokens a second, more than a GPU trains on."""
    steps = 10 if options.quick else 500
    paced = [run("pipeline", file, 64, steps, 10_000)["peak_kib"] / 1024 for file in (more, less)]
    flat_out = [run("pipeline", file, 64, 40 * steps)["own_kib"] / 1024 for file in (more, less)]
    name = "at ten times the tokens, over that before"
    return [
        Row(f"Peak memory {name}, at a GPU's pace", "MiB", paced[:1], paced[1:], at_most=1.1),
        Row(f"Memory beside the page cache {name}, flat out", "MiB", flat_out[:1], flat_out[1:]),
    ]


def time_start(folder: Path, shards: int, options: harness.Options) -> Row:
    """Each round has new sparse files, so that none of their pages is in the cache."""
    seconds = []
    for _ in range(options.rounds_or(3)):
        for number in range(shards):
            with (folder / f"sparse-{shards}-{number}.bin").open("wb") as file:
                file.truncate(2 * 10**12 // shards)
        seconds.append(run("pipeline", folder / f"sparse-{shards}-*", 64, 2)["start_seconds"])
    name = f"Seconds to the first batch of a trillion tokens in {shards:,} sparse file"
    return Row(name + "s" * (shards > 1), "", seconds, at_most=1)


def measure(options: harness.Options) -> Report:
    mebibytes = 2 if options.quick else 200
    with harness.scratch() as folder:
        less = write_tokens(folder / "less.bin", mebibytes)
        more = write_tokens(folder / "more.bin", 10 * mebibytes)
        rows = [*compare_rates(less, 64, options), *compare_rates(less, 512, options)]
        rows += compare_memory(less, more, options)
        rows += [time_start(folder, n, options) for n in (1, 100 if options.quick else 10_000)]
    return Report(rows)

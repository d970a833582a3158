"""What failures cost convoy-lm on two ranks, and what snapshots and parts cost it without failures.

The peer is torchrun with DDP and DCP's async_save. It runs if `--against` includes ddp.
"""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from benchmarks import harness
from benchmarks.elastic import kills
from benchmarks.results import Report, Row

# The seconds between kills, with the target in percent and the number of kills for each side.
INTERVALS = {60: (96, 3, 2), 10: (85, 6, 5)}
QUICK_INTERVAL = 8
TIMED_SECONDS = 3.5  # Of each run whose step time is compared.
NO_TORCHFT = "torchft is not among the peers, since conda-forge has no package of it."

Variant = tuple[Sequence[str], Sequence[str]]  # The flags of convoy run, and those of convoy-lm.


def needs(options: harness.Options) -> list[str]:
    return ["program convoy", "program convoy-lm"]


def row_name(interval: int) -> str:
    return f"Percent of the time in kept steps, with a kill every {interval} s"


def convoy_rows(text: Path, options: harness.Options) -> list[Row]:
    rows = []
    for interval, (target, count, _) in INTERVALS.items():
        with kills.convoy_job(text) as job:
            seconds = QUICK_INTERVAL if options.quick else interval
            samples = kills.percent_kept(job, seconds, options.rounds_or(count))
        rows.append(Row(row_name(interval), "%", samples, at_least=target, decimals=1))
    return rows


def add_peer(report: Report, text: Path, options: harness.Options) -> None:
    python = harness.torch_python()
    step_seconds, stall_seconds = kills.time_peer(python, text)
    periods = []
    for interval, (_, _, count) in INTERVALS.items():
        periods.append(kills.best_period(step_seconds, stall_seconds, interval))
        with kills.peer_job(python, text, periods[-1]) as job:
            seconds = 2 * QUICK_INTERVAL if options.quick else interval
            samples = kills.percent_kept(job, seconds, options.rounds_or(count))
        report.rows.append(Row(f"{row_name(interval)}, under `torchrun`", "%", samples, decimals=1))
    report.notes.append(
        f"Under `torchrun`, a step takes {1000 * step_seconds:.0f} ms and `async_save` holds "
        f"training up for {1000 * stall_seconds:.0f} ms. So it saves every {periods[0]} steps for "
        f"the rare kills, and every {periods[1]} for the frequent ones. {NO_TORCHFT}"
    )


def ms_per_step(text: Path, steps: int, variant: Variant) -> float:
    with harness.scratch() as run_dir:
        arguments = ["--data", text, f"--steps={kills.WARM_UP + steps}", "--json", *variant[1]]
        output = harness.run(kills.under_convoy_run(run_dir, variant[0], *arguments))
    return float(output.records()[-1]["ms_per_step"])


def cost_rows(text: Path, options: harness.Options) -> list[Row]:
    steps = 10
    if not options.quick:
        steps = round(1000 * TIMED_SECONDS / ms_per_step(text, 30, ([], [])))
    # Four parts on two ranks are as many micro-batches as an accumulation of two.
    pairs: Mapping[str, tuple[Variant, Variant, float]] = {
        "Step time with snapshots in memory, over that without": (
            ([], []),
            (["--no-memory-snapshots"], []),
            1.02,
        ),
        "Step time with `--parts 4`, over that with `--accumulate 2`": (
            ([], ["--parts=4"]),
            ([], ["--accumulate=2"]),
            1.03,
        ),
    }
    rows = []
    for name, (ours, theirs, target) in pairs.items():
        sides = {"ours": ours, "theirs": theirs}
        turns = {side: partial(ms_per_step, text, steps, sides[side]) for side in sides}
        times = harness.take_turns(turns, options.rounds_or(7))
        rows.append(Row(name, "ms", times["ours"], times["theirs"], at_most=target))
    return rows


def measure(options: harness.Options) -> Report:
    with harness.scratch() as folder:
        text = folder / "text"
        text.write_bytes(bytes(ord("a") + byte % 26 for byte in os.urandom(1 << 18)))
        report = Report(convoy_rows(text, options) + cost_rows(text, options))
        if "ddp" in options.against:
            try:
                add_peer(report, text, options)
            except harness.Skipped as reason:
                report.notes.append(f"Skipped the kills under `torchrun`: {reason}")
    return report

"""The peak memory of a rank that trains the wide model, beside DDP's."""

from functools import partial

from benchmarks import harness
from benchmarks.results import Report, Row
from benchmarks.step_time import contestants

RIVALS = ("limit", "no-shard", "ddp", "ddp-plain")


def needs(options: harness.Options) -> list[str]:
    return contestants.needs(RIVALS, ["wide"])


def measure(options: harness.Options) -> Report:
    with contestants.contest(2, {"wide": 5}, options) as contest:
        names = contest.available([name for name in RIVALS if name in options.against])
        turns = {name: partial(contest.run, name, "wide") for name in names}
        outputs = harness.take_turns(turns, options.rounds_or(2))
    peaks = {name: [output.peak_mib for output in own] for name, own in outputs.items()}

    rows = []

    def add(over: str, theirs: list[float], target: float | None = None) -> None:
        name = f"wide: a rank's peak memory over {over}"
        rows.append(Row(name, "MiB", peaks["convoy"], theirs, at_most=target))

    if "ddp" in peaks:
        add("DDP's", peaks["ddp"], 0.7)
    if {"ddp", "ddp-plain", "limit"} <= peaks.keys():
        add("DDP's, less Python's cost", contestants.without_python(peaks, "ddp"))
    if "limit" in peaks:
        add("the limit's", peaks["limit"])
    if "no-shard" in peaks:
        add("that with `--no-shard`", peaks["no-shard"])
    return Report(rows, contest.skipped, raw=peaks)

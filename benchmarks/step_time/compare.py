"""The time of a step on two ranks, beside plain processes, DDP and Horovod."""

from collections.abc import Iterator
from statistics import median

from benchmarks import harness
from benchmarks.results import Report, Row, figure, table
from benchmarks.step_time import contestants
from benchmarks.step_time.contestants import LABELS, Times, without_python

STEPS = {"mlp": 600, "cnn": 80, "wide": 30, "lm": 30}  # About a second each.
OVER_LIMIT = {"mlp": 1.15, "cnn": 1.04, "wide": 0.9, "lm": 1.03}
OVER_PEERS = {"mlp": 2.8, "cnn": 1.4, "wide": 1.5}


def needs(options: harness.Options) -> list[str]:
    return contestants.needs(options.against, options.models)


def rows_of(model: str, own: dict[str, list[float]]) -> Iterator[Row]:
    def speed(over: str, theirs: list[float], target: float | None = None) -> Row:
        name = f"{model}: steps a second over {over}"
        return Row(name, "ms", own["convoy"], theirs, speedup=True, at_least=target)

    if "limit" in own:
        name = f"{model}: step time over the limit's"
        yield Row(name, "ms", own["convoy"], own["limit"], at_most=OVER_LIMIT[model])
    if peers := [peer for peer in ("ddp", "horovod") if peer in own]:
        peer = min(peers, key=lambda peer: median(own[peer]))
        yield speed(f"the faster peer's ({LABELS[peer]})", own[peer], OVER_PEERS.get(model))
        if "limit" in own and f"{peer}-plain" in own:
            yield speed("that peer's, less Python's cost", without_python(own, peer))
    if "no-shard" in own:
        yield speed("those with `--no-shard`", own["no-shard"])


def times_table(times: Times) -> str:
    names = next(iter(times.values()))
    rows = [[LABELS[n], *(figure(median(own[n])) for own in times.values())] for n in names]
    return table(["Milliseconds a step, two ranks", *times], rows)


def measure(options: harness.Options) -> Report:
    with contestants.contest(2, STEPS, options) as contest:
        times = contest.time_in_turns(options.against, options.rounds_or(5))
    rows = [row for model, own in times.items() for row in rows_of(model, own)]
    return Report(rows, [times_table(times), *contest.skipped], raw=times)

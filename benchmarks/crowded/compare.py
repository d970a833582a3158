"""Four ranks on two cores, beside four plain processes and DDP."""

from benchmarks import harness
from benchmarks.results import Report, Row
from benchmarks.step_time import contestants

STEPS = {"mlp": 300, "cnn": 40}
RIVALS = {"limit": "step time over the limit's", "ddp": "steps a second over DDP's"}


def needs(options: harness.Options) -> list[str]:
    return contestants.needs(list(RIVALS), list(STEPS))


def measure(options: harness.Options) -> Report:
    rivals = [name for name in RIVALS if name in options.against]
    with contestants.contest(4, STEPS, options) as contest:
        times = contest.time_in_turns(rivals, options.rounds_or(5))
    rows = [
        Row(f"{model}, 4 ranks on 2 cores: {what}", "ms", own["convoy"], own[name], name == "ddp")
        for model, own in times.items()
        for name, what in RIVALS.items()
        if name in own
    ]
    return Report(rows, contest.skipped, raw=times)

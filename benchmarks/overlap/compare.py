"""A backward pass on two simulated hosts with a slow link, with and without buckets."""

from benchmarks import harness
from benchmarks.results import Report, Row

PROGRAM = "convoy-bench-overlap"
BYTES_A_SECOND = 125_000_000
PEERS = {
    "one_bucket": "that with one bucket, sent afterward",
    "computation": "the computation's alone",
    "transfer": "the transfer's alone",
}


def needs(options: harness.Options) -> list[str]:
    return [f"program {PROGRAM}"]


def measure(options: harness.Options) -> Report:
    link = f"{8 * BYTES_A_SECOND}bit"
    command = harness.on_two_hosts(1, harness.program(PROGRAM), options.rounds_or(9), link=link)
    rounds = harness.run(command).records()
    times = {key: [1e3 * record[key] for record in rounds] for key in rounds[0]}
    name = "Backward pass on 2 hosts at 1 Gbit/s: time over"
    rows = [Row(f"{name} {PEERS[key]}", "ms", times["buckets"], times[key]) for key in PEERS]
    least = [1e3 * record["bytes"] / BYTES_A_SECOND for record in rounds]
    rows.append(
        Row("There, the transfer's time over the link's least", "ms", times["transfer"], least)
    )
    return Report(rows)

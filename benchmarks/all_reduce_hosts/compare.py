"""All-reduce on two simulated hosts with two ranks each: its time, and what a host sends."""

from statistics import median

from benchmarks import harness
from benchmarks.all_reduce.compare import MIB, PROGRAM, speed
from benchmarks.results import Report, Row

SIZE = 16 * MIB
# Leaves out the component of Open MPI 5 that reduces within each host first.
FLAT = {"OMPI_MCA_coll": "^han"}


def needs(options: harness.Options) -> list[str]:
    return [f"program {PROGRAM}"]


def measure(options: harness.Options) -> Report:
    command = harness.on_two_hosts(2, harness.program(PROGRAM), options.rounds_or(21), SIZE)
    [flat], [any_way] = harness.run(command, FLAT).records(), harness.run(command).records()
    best = min(flat, any_way, key=lambda record: median(record["tuned"]))
    name = "All-reduce of 16 MiB on 2 hosts of 2 ranks: speed over"
    sent, sends = [flat["convoy_sent"] / MIB], "There, what a host sends, over"
    rows = [
        speed(f"{name} flat `MPI_Allreduce`'s", flat, "plain", 1),
        speed(f"{name} tuned `MPI_Allreduce`'s", best, "tuned"),
        Row(f"{sends} the buffer's size", "MiB", sent, [SIZE / MIB], at_most=1, decimals=1),
        Row(f"{sends} flat `MPI_Allreduce`'s", "MiB", sent, [flat["plain_sent"] / MIB]),
    ]
    return Report(rows, raw={"flat": flat, "any_way": any_way})

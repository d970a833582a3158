"""The cost of an empty step, with and without the default hooks."""

from benchmarks import harness
from benchmarks.results import Report, Row

PROGRAM = "convoy-bench-hooks"
TARGETS = {1: 5, 2: 20}  # Microseconds with the default hooks, by ranks.


def needs(options: harness.Options) -> list[str]:
    return [f"program {PROGRAM}"]


def measure(options: harness.Options) -> Report:
    rows = []
    for ranks, target in TARGETS.items():
        command = harness.mpirun(ranks, harness.program(PROGRAM), options.rounds_or(7))
        bare, usual = (record["microseconds"] for record in harness.run(command).records())
        name = f"Microseconds of an empty step on {ranks} rank{'s' * (ranks > 1)}"
        rows += [
            Row(f"{name}, no hooks", "", bare),
            Row(f"{name}, default hooks", "", usual, at_most=target),
        ]
    return Report(rows)

"""How the traffic that keeps ranks together grows with them, and what that predicts for 1,024."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from benchmarks import harness
from benchmarks.results import Report, Row, figure, table
from benchmarks.scale import model

PROGRAM = "convoy-bench-scale"
RANKS = (2, 4, 8, 16, 32)
OVER_TCP = {
    "CONVOY_TRANSPORT": "mpi",
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_mpi_yield_when_idle": "1",
}


@dataclass(frozen=True)
class Quantity:
    label: str
    counter: str
    per: str  # The counter that it is divided by.
    of_all: bool = True  # Summed over the ranks, or else the chief's.
    judged: bool = False
    # For the model: what involves every rank grows with them, even if a constant part hides that.
    least_exponent: float = 1

    def of(self, ranks: list[Any]) -> float:
        counted = [rank for rank in ranks if self.of_all or rank["rank"] == 0]
        return sum(rank[self.counter] / rank[self.per] for rank in counted)


CHIEF_MESSAGES = Quantity(
    "The chief's MPI messages a step", "mpi_messages", "steps", of_all=False, least_exponent=0
)
CHIEF_BYTES = replace(
    CHIEF_MESSAGES, label="The chief's MPI bytes a step", counter="mpi_bytes", judged=True
)
QUANTITIES = (
    Quantity("All control messages a second", "control_messages", "seconds", judged=True),
    Quantity("All control bytes a second", "control_bytes", "seconds"),
    Quantity("All control bytes a step", "control_bytes", "steps"),
    Quantity("All MPI bytes a step", "mpi_bytes", "steps", judged=True),
    CHIEF_MESSAGES,
    CHIEF_BYTES,
    Quantity(
        "The chief's other threads, CPU ms a second",
        "helper_ms",
        "seconds",
        of_all=False,
        judged=True,
    ),
)


def needs(options: harness.Options) -> list[str]:
    return [f"program {PROGRAM}"]


def count(ranks: int, steps: int) -> list[Any]:
    with harness.scratch() as run_dir:
        command = harness.mpirun(ranks, harness.program(PROGRAM), run_dir, steps)
        records = harness.run(command, OVER_TCP).records()
    if len(records) != ranks or not all(quantity.of(records) > 0 for quantity in QUANTITIES):
        raise harness.Failed(f"the counters miss some of the traffic: {records}")
    return records


def exponent(values: Mapping[int, float]) -> float:
    """In the number of a rank's peers, between the largest jobs, where constants matter least."""
    small, large = sorted(values)[-2:]
    return math.log(values[large] / values[small]) / math.log((large - 1) / (small - 1))


def extrapolate(values: Mapping[int, float], least_exponent: float) -> float:
    last = max(values)
    growth = ((model.RANKS - 1) / (last - 1)) ** max(least_exponent, exponent(values))
    return float(f"{values[last] * growth:.2g}")


def measure(options: harness.Options) -> Report:
    sizes, steps = (RANKS[:2], 6) if options.quick else (RANKS, 40)
    records = {ranks: count(ranks, steps) for ranks in sizes}
    values = {q: {ranks: q.of(own) for ranks, own in records.items()} for q in QUANTITIES}
    rows = [
        Row(f"{q.label}: exponent of growth", "", [exponent(own)], at_most=1, decimals=1)
        for q, own in values.items()
        if q.judged
    ]
    predicted = {q: extrapolate(own, q.least_exponent) for q, own in values.items()}
    cells = ([q.label, *map(figure, [*own.values(), predicted[q]])] for q, own in values.items())
    counts = table(["Ranks", *sizes, f"{model.RANKS:,} (model)"], cells)
    step = model.predict(predicted[CHIEF_MESSAGES], predicted[CHIEF_BYTES])
    return Report(rows, [counts, step], raw=records)

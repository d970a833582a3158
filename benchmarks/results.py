"""What benchmarks report: raw samples, the arithmetic on them, and the table."""

import json
import math
import os
import platform
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

CONFIDENCE = 0.9


def median_interval(samples: Sequence[float]) -> tuple[float, float]:
    """The two samples between which the true median lies, whatever their distribution.

    Fewer than five cannot reach the confidence; their whole range is the best there is.
    """
    ordered, count = sorted(samples), len(samples)
    dropped = 0
    while 2 * sum(math.comb(count, k) for k in range(dropped + 2)) / 2**count <= 1 - CONFIDENCE:
        dropped += 1
    return ordered[dropped], ordered[-1 - dropped]


def scaled(samples: Iterable[float], factor: float) -> list[float]:
    return [sample * factor for sample in samples]


def figure(value: float) -> str:
    """Three digits, or all those before the point."""
    rounded = float(f"{value:.3g}")
    decimals = max(0, 2 - math.floor(math.log10(abs(rounded)))) if rounded else 0
    return f"{value:,.{decimals}f}"


def table(heads: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = ["| " + " | ".join(map(str, cells)) + " |" for cells in (heads, *rows)]
    return "\n".join([lines[0], "|---" * len(heads) + "|", *lines[1:]])


@dataclass
class Row:
    """One sample a round from each side. Without a peer, the target is for convoy's own figure."""

    name: str
    unit: str
    ours: list[float]
    theirs: list[float] | None = None
    speedup: bool = False  # Samples are times, and the ratio is the peer's over convoy's.
    at_most: float | None = None
    at_least: float | None = None
    decimals: int = 2  # Of the ratio, which is judged as it is printed.

    def ratios(self) -> list[float]:
        if self.theirs is None:
            return self.ours
        pairs = zip(self.ours, self.theirs, strict=True)
        return [theirs / ours if self.speedup else ours / theirs for ours, theirs in pairs]

    def meets(self, ratio: float) -> bool:
        ratio = round(ratio, self.decimals)
        return (self.at_least or -math.inf) <= ratio <= (self.at_most or math.inf)

    def target(self) -> str:
        if self.at_most is None and self.at_least is None:
            return ""
        bound = f"≤ {self.at_most:g}" if self.at_most else f"≥ {self.at_least:g}"
        low, high = median_interval(self.ratios())
        doubt = "" if self.meets(low) == self.meets(high) else ", within the noise"
        return f"{bound}: {'met' if self.meets(median(self.ratios())) else '**missed**'}{doubt}"

    def cells(self) -> list[str]:
        ratios, digits = self.ratios(), f".{self.decimals}f"
        ratio = f"{median(ratios):{digits}}"
        if len(ratios) > 1:
            low, high = median_interval(ratios)
            ratio += f" ({low:{digits}} to {high:{digits}})"
        if self.theirs is None:
            return [self.name, "", "", ratio, self.target()]
        sides = (f"{figure(median(side))} {self.unit}" for side in (self.ours, self.theirs))
        return [self.name, *sides, ratio, self.target()]


def this_machine() -> str:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{len(os.sched_getaffinity(0))} cores of {name[1] if name else platform.machine()}"


@dataclass
class Report:
    rows: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # Paragraphs and tables, to follow the rows.
    raw: Any = None  # Whatever else was measured.
    failed: bool = False
    machine: str = field(default_factory=this_machine)

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    @staticmethod
    def load(path: Path) -> "Report":
        fields = json.loads(path.read_text())
        return Report(**fields | {"rows": [Row(**row) for row in fields["rows"]]})


def markdown(reports: Sequence[Report]) -> str:
    heads = ["Measure", "convoy", "Peer", "Result (spread)", "Target"]
    rows = [row.cells() for report in reports for row in report.rows]
    machines = " and ".join(sorted({report.machine for report in reports if report.rows}))
    measured = [f"On {machines}:", table(heads, rows)] if rows else []
    return "\n\n".join([*measured, *(note for report in reports for note in report.notes)])

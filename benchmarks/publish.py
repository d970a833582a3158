"""Puts the stored results into docs/performance.md, and draws its chart."""

import math
import re
from collections.abc import Mapping, Sequence
from statistics import median

from benchmarks.harness import RESULTS, ROOT
from benchmarks.results import Report, Row, markdown, median_interval, table

PAGE = ROOT / "docs/performance.md"
CHART = ROOT / "docs/performance.svg"
BETWEEN_MARKS = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end of results -->)", re.DOTALL)
BETWEEN_HEADLINE_MARKS = re.compile(
    r"(?<=<!-- headlines -->\n).*(?=<!-- end of headlines -->)", re.DOTALL
)
# The rows that lead the page, by their label there. Each pattern matches the name of one row, and
# its group is the peer.
FASTER_PEER = r": steps a second over the faster peer's \((.*)\)"
HEADLINES = {
    "Training speed of `mlp`": f"mlp{FASTER_PEER}",
    "Training speed of `cnn`": f"cnn{FASTER_PEER}",
    "Training speed of `wide`": f"wide{FASTER_PEER}",
    "Step time of `lm`": "lm: step time over (the limit)'s",
    "Peak memory of a rank of `wide`": "wide: a rank's peak memory over (DDP)'s",
    "Speed of an all-reduce of 64 MiB": "All-reduce of 64 MiB: speed over (`MPI_Allreduce`)'s",
    "Stall for a checkpoint of 512 MiB": "Checkpoint of 512 MiB: stall over (a plain copy)",
    "Time from a kill to the next step": "Time from a kill to the next step, over (`torchrun`)'s",
    "Speed of reading shuffled records": "Records a second, shuffled, over (`tf.data`)'s",
    "Microseconds of an empty step with the default hooks, on 2 ranks": (
        "Microseconds of an empty step on 2 ranks, default hooks()"
    ),
}
BARS = {
    "convoy": ("convoy", "#0b62a4"),
    "no-shard": ("convoy --no-shard", "#7db3dd"),
    "ddp": ("PyTorch DDP", "#8c8c8c"),
    "horovod": ("Horovod", "#c4c4c4"),
}
BAR_WIDTH = 'stroke-width="15"'
WIDTH, LEFT, RIGHT, TOP, PITCH = 720, 190, 50, 56, 20


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{words}</text>'


def chart(times: Mapping[str, Mapping[str, list[float]]]) -> str:
    """`times` has the rounds' step times by model and contestant."""
    ratios = {
        model: {key: Row("", "", own[key], own["limit"]).ratios() for key in BARS if key in own}
        for model, own in times.items()
    }
    end = math.ceil(max(median_interval(r)[1] for own in ratios.values() for r in own.values()))
    unit = (WIDTH - LEFT - RIGHT) / end
    shapes, y = [], TOP
    for model, own in ratios.items():
        shapes.append(text(12, y + 13, model, 'font-weight="bold"'))
        for key, samples in own.items():
            (label, color), ratio = BARS[key], median(samples)
            low, high = (LEFT + unit * bound for bound in median_interval(samples))
            shapes += [
                text(LEFT - 8, y + 13, label, 'text-anchor="end"'),
                f'<path d="M{LEFT} {y + 9}h{unit * ratio:.1f}" stroke="{color}" {BAR_WIDTH}/>',
                f'<path d="M{low:.1f} {y + 9}H{high:.1f}" stroke="black"/>',
                text(high + 6, y + 13, f"{ratio:.2f}", 'stroke="white" paint-order="stroke"'),
            ]
            y += PITCH
        y += PITCH // 2
    title = "Step time on two ranks, over that of plain libtorch processes that do not communicate"
    size = f'width="{WIDTH}" height="{y + PITCH}"'
    frame = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">',
        f'<rect {size} fill="white"/>',
        text(12, 22, title, 'font-weight="bold"'),
        text(12, 40, "Shorter is better. Thin lines show the spread.", 'fill="#555"'),
        *(text(LEFT + unit * n, y + 12, f"{n}×", 'text-anchor="middle"') for n in range(end + 1)),
        f'<path d="M{LEFT + unit:.1f} {TOP - 4}V{y - 2}" stroke="#c22" stroke-dasharray="4 3"/>',
    ]
    return "\n".join([*frame, *shapes, "</svg>\n"])


def take_headlines(reports: Sequence[Report]) -> str:
    """Removes the headline rows from the reports, and returns them as a table."""
    lines = []
    for label, pattern in HEADLINES.items():
        for report in reports:
            for row in report.rows.copy():
                if match := re.fullmatch(pattern, row.name):
                    lines.append([label, match[1], *row.cells()[1:]])
                    report.rows.remove(row)
    heads = ["Measure", "Peer", "convoy's figure", "The peer's figure", "Result (spread)", "Target"]
    return table(heads, lines)


def publish(names: Sequence[str]) -> None:
    paths = {name: RESULTS / f"{name}.json" for name in names}
    if missing := [name for name, path in paths.items() if not path.exists()]:
        raise SystemExit(f"Results are missing. Run ./dev bench {' '.join(missing)}")
    reports = {name: Report.load(path) for name, path in paths.items()}
    times = reports["step_time"].raw
    if not times or not all("limit" in own for own in times.values()):
        raise SystemExit("The chart takes the limit's step times. Run ./dev bench step_time")
    CHART.write_text(chart(times))
    headlines = f"\n{take_headlines(list(reports.values()))}\n\n"
    tables = f"\n{markdown(list(reports.values()))}\n\n"
    page = BETWEEN_HEADLINE_MARKS.sub(lambda _: headlines, PAGE.read_text())
    PAGE.write_text(BETWEEN_MARKS.sub(lambda _: tables, page))

"""Checkpoints beside a plain copy, a plain write and PyTorch's async_save."""

from statistics import median

from benchmarks import harness
from benchmarks.results import Report, Row, figure, table

PROGRAM = "convoy-bench-checkpoint"
COLUMNS = {
    "stall_ms": "Stall, ms",
    "wait_ms": "Of that in convoy, ms",
    "step_ms": "Step, ms",
    "first_stall_ms": "First stall, ms",
    "durable_ms": "Durable, ms",
    "restore_ms": "Restore, ms",
    "extra_mib": "Extra memory, MiB",
}


def needs(options: harness.Options) -> list[str]:
    return [f"program {PROGRAM}"]


def measure(options: harness.Options) -> Report:
    sizes, compared = ((8,), 8) if options.quick else ((100, 256, 512, 1024), 512)

    def save(mebibytes: int, *command: object) -> dict[str, list[float]]:
        with harness.scratch() as folder:
            arguments = [folder / "run", mebibytes, options.rounds_or(7)]
            return harness.run([*command, *arguments]).records()[0]

    by_size = {size: save(size, harness.program(PROGRAM)) for size in sizes}
    ours = by_size[compared]
    cells = ([size, *(figure(median(own[c])) for c in COLUMNS)] for size, own in by_size.items())
    report = Report(notes=[table(["Checkpoint, MiB", *COLUMNS.values()], cells)], raw=by_size)

    def add(what: str, key: str, theirs: list[float], target: float | None) -> None:
        name = f"Checkpoint of {compared} MiB: {what}"
        report.rows.append(Row(name, "ms", ours[key], theirs, at_most=target))

    add("stall over a plain copy", "stall_ms", ours["copy_ms"], 0.3)
    add("time until durable, over a plain write and sync", "durable_ms", ours["write_ms"], 1.3)
    try:
        peer = save(compared, harness.torch_python(), "-m", "benchmarks.checkpoint.async_save")
    except harness.Skipped as reason:
        report.notes.append(f"Skipped `async_save`: {reason}")
    else:
        add("stall over `async_save`'s", "stall_ms", peer["stall_ms"], 0.5)
        add("time until durable, over `async_save`'s", "durable_ms", peer["durable_ms"], None)
    return report

"""All-reduces and a step on GPUs, beside bare ncclAllReduce calls."""

from benchmarks import harness
from benchmarks.results import Report, Row, scaled

PROGRAM = "convoy-bench-nccl"


def count_gpus() -> int:
    try:
        lines = harness.run(["nvidia-smi", "--list-gpus"]).text.splitlines()
    except harness.Failed:
        return 0
    return sum(line.startswith("GPU") for line in lines)


def needs(options: harness.Options) -> list[str]:
    return [f"program {PROGRAM}"] if count_gpus() > 1 else []


def measure(options: harness.Options) -> Report:
    gpus = count_gpus()
    if gpus < 2:
        raise harness.Skipped(f"it takes two GPUs, and this machine has {gpus or 'none'}.")
    flags = ["--json", *["--tiny"] * options.quick]
    records = harness.run(harness.mpirun(gpus, harness.program(PROGRAM), *flags)).records()
    if not records:
        raise harness.Skipped("convoy cannot use the GPUs. See convoy doctor.")
    rows = []
    for record in records:
        name = f"{gpus} GPUs, {record['name']}: time over bare NCCL's"
        sides = scaled(record["convoy"], 1e3), scaled(record["bare"], 1e3)
        rows.append(Row(name, "ms", *sides, at_most=1.03))
    return Report(rows)

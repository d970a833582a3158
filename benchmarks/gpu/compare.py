"""All-reduces and a step on GPUs, beside bare ncclAllReduce calls, and the training of GPT-2."""

from benchmarks import harness
from benchmarks.gpu import gpt2
from benchmarks.results import Report, Row, scaled

PROGRAM = "convoy-bench-nccl"


def count_gpus() -> int:
    try:
        lines = harness.run(["nvidia-smi", "--list-gpus"]).text.splitlines()
    except harness.Failed:
        return 0
    return sum(line.startswith("GPU") for line in lines)


def needs(options: harness.Options) -> list[str]:
    gpus = count_gpus()
    wanted = {PROGRAM: gpus > 1, gpt2.PROGRAM: gpus > 0 or options.quick}
    return [f"program {name}" for name, is_wanted in wanted.items() if is_wanted]


def measure_collectives(options: harness.Options, gpus: int) -> Report:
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


def measure(options: harness.Options) -> Report:
    gpus, whole = count_gpus(), Report()
    for name, part in (("collectives", measure_collectives), ("GPT-2", gpt2.measure)):
        try:
            report = part(options, gpus)
        except harness.Skipped as reason:
            report = Report(notes=[f"Skipped gpu's {name}: {reason}"])
        whole.rows += report.rows
        whole.notes += report.notes
    return whole

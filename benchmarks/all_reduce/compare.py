"""All-reduce on one host, beside MPI_Allreduce as it comes and at its best."""

from statistics import median

from benchmarks import harness
from benchmarks.results import Report, Row, scaled, table

PROGRAM = "convoy-bench-all-reduce"
KIB, MIB = 1 << 10, 1 << 20
SIZES = (8, KIB, 8 * KIB, 64 * KIB, MIB, 4 * MIB, 16 * MIB, 64 * MIB)
UCX = {
    "OMPI_MCA_pml": "ucx",
    "OMPI_MCA_pml_ucx_tls": "any",
    "OMPI_MCA_pml_ucx_devices": "any",
    "UCX_TLS": "sm,self",
}


def needs(options: harness.Options) -> list[str]:
    return [f"program {PROGRAM}"]


def size_name(size: int) -> str:
    if size >= MIB:
        return f"{size // MIB} MiB"
    return f"{size // KIB} KiB" if size >= KIB else f"{size} bytes"


def speed(name: str, record: dict[str, list[float]], peer: str, target: float | None = None) -> Row:
    sides = scaled(record["convoy"], 1e6), scaled(record[peer], 1e6)
    return Row(name, "µs", *sides, speedup=True, at_least=target)


def measure(options: harness.Options) -> Report:
    sizes = (8, MIB) if options.quick else SIZES
    command = harness.mpirun(2, harness.program(PROGRAM), options.rounds_or(21), *sizes)
    report = Report(raw={"ob1": harness.run(command).records()})
    try:
        report.raw["ucx"] = harness.run(command, UCX).records()
    except harness.Failed:
        report.notes.append("Skipped all_reduce over UCX: this Open MPI does not run on it.")
    tuned_rows = []
    for runs in zip(*report.raw.values(), strict=True):
        size, best = runs[0]["bytes"], min(runs, key=lambda record: median(record["tuned"]))
        name = f"All-reduce of {size_name(size)}: speed over `MPI_Allreduce`'s"
        report.rows.append(speed(name, runs[0], "plain", 3 if size >= MIB else 1))
        tuned_rows.append(speed(size_name(size), best, "tuned").cells()[:-1])
    heads = ["All-reduce", "convoy", "Tuned `MPI_Allreduce`", "Speed over it (spread)"]
    report.notes.insert(0, table(heads, tuned_rows))
    return report

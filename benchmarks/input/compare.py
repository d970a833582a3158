"""Records a second of a pipeline over those of tf.data, and its memory at ten times the data."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks import harness
from benchmarks.results import Report, Row

PROGRAM = "convoy-bench-input"


def needs(options: harness.Options) -> list[str]:
    return [f"program {PROGRAM}", "program convoy-mnist", "peer tensorflow"]


def rows_of(*command: object) -> list[list[float]]:
    lines = harness.run(command).text.splitlines()
    return [[float(word) for word in line.split()] for line in lines]


def run_convoy(files: Sequence[Path], epochs: int, shuffle: bool) -> list[list[float]]:
    return rows_of(harness.program(PROGRAM), epochs, int(shuffle), 2, *files)


def compare_rates(python: Path, files: list[Path], shuffle: bool, options: harness.Options) -> Row:
    """convoy's with its default options, and that of the faster setting of tf.data."""
    epochs, script = 1 if options.quick else 10, Path(__file__).with_name("tf_data.py")
    turns = {
        "convoy": lambda: run_convoy(files, epochs, shuffle),
        "tf.data": lambda: rows_of(python, script, epochs, int(shuffle), *files),
    }
    sides = harness.take_turns(turns, options.rounds_or(3)).values()
    totals = {(row[0], row[1]) for side in sides for rows in side for row in rows}
    if len(totals) != 1:
        raise harness.Failed(f"the two read different data: {totals}")
    ours, theirs = ([max(row[0] / row[2] for row in rows) for rows in side] for side in sides)
    name = f"Records a second{', shuffled,' * shuffle} over `tf.data`'s"
    return Row(name, "/s", ours, theirs, at_least=2)


def peak_mebibytes(files: list[Path], copies: int) -> float:
    with harness.scratch() as folder:
        for number, file in enumerate(files * copies):
            (folder / f"{number}.tfrecord").symlink_to(file)
        return run_convoy([folder / "*"], 2, shuffle=True)[0][3] / 1024


def measure(options: harness.Options) -> Report:
    python, data = harness.peer_python("tensorflow"), harness.mnist_folder()
    with harness.scratch() as folder:
        harness.run([harness.program("convoy-mnist"), "--data", data, "--write-records", folder])
        files = sorted(folder.glob("train-*"))[: 1 if options.quick else None]
        rows = [compare_rates(python, files, shuffle, options) for shuffle in (False, True)]
        # Twice the data set is the least that fills a window.
        less, more = peak_mebibytes(files, 2), peak_mebibytes(files, 20)
    name = "The pipeline's peak memory at ten times the data, over that before"
    return Report([*rows, Row(name, "MiB", [more], [less])])

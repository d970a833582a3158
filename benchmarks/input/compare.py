"""Records a second of a pipeline over those of tf.data, and its memory at ten times the data.

Run it on an idle machine, with a Python that has TensorFlow:
./dev exec python3 benchmarks/input/compare.py --tensorflow PYTHON
"""

import argparse
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

EPOCHS = 10


def rows_of(command: list[str]) -> list[list[float]]:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise SystemExit(f"{command[0]} failed:\n{result.stderr}")
    return [[float(word) for word in line.split()] for line in result.stdout.splitlines()]


def run_convoy(files: list[str], epochs: int, shuffle: bool) -> list[float]:
    return rows_of(["convoy-bench-input", str(epochs), str(int(shuffle)), "2", *files])[0]


def rates(python: str, files: list[str], shuffle: bool) -> tuple[float, float]:
    """convoy's with its default options, and that of the faster setting of tf.data."""
    script = str(Path(__file__).with_name("tf_data.py"))
    theirs = rows_of([python, script, str(EPOCHS), str(int(shuffle)), *files])
    records, total, seconds, _ = run_convoy(files, EPOCHS, shuffle)
    if any(row[:2] != [records, total] for row in theirs):
        raise SystemExit(f"The two read different data: {theirs} and {[records, total]}")
    return records / seconds, records / min(row[2] for row in theirs)


def peak_mebibytes(files: list[str], copies: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        for number, file in enumerate(files * copies):
            os.symlink(file, f"{folder}/{number}.tfrecord")
        return run_convoy([f"{folder}/*"], 2, shuffle=True)[3] / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tensorflow", metavar="PYTHON", required=True)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        rows_of(["convoy-mnist", "--write-records", folder])
        files = sorted(str(path) for path in Path(folder).glob("train-*"))
        print("order     convoy/s  tf.data/s  ratio  (range)")
        for name, shuffle in (("in files", False), ("shuffled", True)):
            # In turns, so that a change in the machine's speed hits both alike.
            pairs = [rates(options.tensorflow, files, shuffle) for _ in range(options.repeats)]
            ours, theirs = (statistics.median(side) for side in zip(*pairs, strict=True))
            ratios = sorted(first / second for first, second in pairs)
            print(
                f"{name}  {ours:8.0f}  {theirs:9.0f}  {statistics.median(ratios):5.2f}"
                f"  ({ratios[0]:.2f} to {ratios[-1]:.2f})",
                flush=True,
            )
        # Twice the data set is the least that fills a window.
        less, more = peak_mebibytes(files, 2), peak_mebibytes(files, 20)
        print(f"peak memory: {less:.0f} MiB, and {more:.0f} MiB at ten times the data")


if __name__ == "__main__":
    main()

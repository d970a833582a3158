"""convoy-mnist's time per step on two ranks, over that of two plain libtorch processes.

Run it on an idle machine: ./dev exec python3 benchmarks/step_time/compare.py
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile

RANKS = 2
GLOBAL_BATCH = 128
# About two or three seconds each.
STEPS = {"mlp": 2000, "cnn": 220, "wide": 120}
# convoy makes these settings itself, so the plain processes get them too.
KEEP_FREED_MEMORY = {
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
}


def under_mpirun(command: list[str], environment: dict[str, str]) -> str:
    return subprocess.run(
        ["mpirun", "-n", str(RANKS), *command],
        env=os.environ | environment,
        check=True,
        capture_output=True,
        text=True,
    ).stdout


def time_plain(model: str) -> float:
    command = ["convoy-bench-plain-mnist", model, str(STEPS[model]), str(GLOBAL_BATCH // RANKS)]
    return statistics.mean(map(float, under_mpirun(command, KEEP_FREED_MEMORY).split()))


def time_convoy(model: str) -> float:
    with tempfile.TemporaryDirectory() as run_dir:
        flags = f"--model {model} --steps {STEPS[model]} --batch {GLOBAL_BATCH} --threads 1"
        command = [
            "convoy-mnist",
            *flags.split(),
            "--save-every",
            "0",
            "--run-dir",
            run_dir,
            "--json",
        ]
        return float(json.loads(under_mpirun(command, {}))["ms_per_step"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()

    print("model  plain ms  convoy ms  ratio  (range)")
    for model in options.models:
        # In turns, so that a change in the machine's speed hits both alike.
        pairs = [(time_plain(model), time_convoy(model)) for _ in range(options.repeats)]
        plain, convoy = (statistics.median(times) for times in zip(*pairs, strict=True))
        ratios = sorted(ours / theirs for theirs, ours in pairs)
        print(
            f"{model:5}  {plain:8.3f}  {convoy:9.3f}  {statistics.median(ratios):5.2f}"
            f"  ({ratios[0]:.2f} to {ratios[-1]:.2f})",
            flush=True,
        )


if __name__ == "__main__":
    main()

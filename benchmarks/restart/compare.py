"""The time from killing a rank to the next training step, under convoy run and under torchrun.

Both train the same CNN on two ranks and save after every step, so the clock stops at the first
checkpoint that the new ranks write. Run it on an idle machine:
./dev exec python3 benchmarks/restart/compare.py
"""

import argparse
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

RANKS = 2
DEBIAN_DATA = "/usr/share/datasets/fashion-mnist"


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("the job made no step")
        time.sleep(0.005)


def leaves(pid: int) -> list[int]:
    """The ranks: the descendants that have no children."""
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for path in lists for child in path.read_text().split()]
    return [leaf for child in children for leaf in leaves(child)] or [pid]


def measure(command: list[str], checkpoints: Path, kills: int) -> list[float]:
    def last_step() -> int:
        steps = (int(path.stem.removeprefix("step-")) for path in checkpoints.glob("step-*"))
        return max(steps, default=0)

    def wait_for_steps(count: int) -> None:
        target = last_step() + count
        wait_until(lambda: last_step() >= target)

    def time_one_kill(launcher: int) -> float:
        wait_for_steps(10)
        ranks = leaves(launcher)
        start = time.monotonic()
        os.kill(ranks[-1], signal.SIGKILL)
        wait_until(lambda: not any(Path(f"/proc/{rank}").exists() for rank in ranks))
        wait_for_steps(1)
        return time.monotonic() - start

    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as job:
        try:
            return [time_one_kill(job.pid) for _ in range(kills)]
        finally:
            job.terminate()


def time_convoy(data: str, run_dir: str, kills: int) -> list[float]:
    launcher = f"convoy run -n {RANKS} --max-restarts {kills} --backoff 0 --run-dir {run_dir} --"
    program = f"convoy-mnist --steps 1000000 --save-every 1 --run-dir {run_dir} --data"
    return measure([*launcher.split(), *program.split(), data], Path(run_dir, "checkpoints"), kills)


def time_torchrun(data: str, run_dir: str, kills: int) -> list[float]:
    flags = f"--standalone --local-addr 127.0.0.1 --nproc-per-node {RANKS} --max-restarts {kills}"
    script = str(Path(__file__).with_name("ddp_mnist.py"))
    launcher = [sys.executable, "-m", "torch.distributed.run", *flags.split()]
    return measure([*launcher, script, data, run_dir, "1"], Path(run_dir), kills)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default=os.environ.get("CONVOY_MNIST_DATA", DEBIAN_DATA))
    parser.add_argument("--kills", type=int, default=5)
    options = parser.parse_args()

    medians = []
    for name, function in (("convoy run", time_convoy), ("torchrun", time_torchrun)):
        with tempfile.TemporaryDirectory() as run_dir:
            times = function(options.data, run_dir, options.kills)
        medians.append(statistics.median(times))
        print(f"{name:10}  {medians[-1]:.2f} s  ({min(times):.2f} to {max(times):.2f})", flush=True)
    print(f"ratio       {medians[0] / medians[1]:.2f}")


if __name__ == "__main__":
    main()

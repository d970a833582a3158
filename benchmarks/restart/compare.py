"""The time from killing a rank to the next training step, under convoy run and under torchrun.

Both train the same CNN on two ranks and save after every step, so the clock stops at the first
checkpoint that the new ranks write.
"""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from benchmarks import harness
from benchmarks.results import Report, Row

RANKS = 2


def needs(options: harness.Options) -> list[str]:
    return ["program convoy", "program convoy-mnist"]


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        if time.monotonic() > deadline:
            raise harness.Failed("the job made no step.")
        time.sleep(0.005)


def is_helper(pid: int) -> bool:
    """The launcher's keeper and sweeper, or the tracker below each rank of torch.compile."""
    command = Path(f"/proc/{pid}/cmdline").read_bytes()
    return b"resource_tracker" in command or command.split(b"\0")[1:2] in (
        [b"keeper"],
        [b"sweeper"],
    )


def children(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for path in lists for child in path.read_text().split()]


def leaves(pid: int) -> list[int]:
    """The ranks: the descendants that have no children, helpers aside."""
    return [leaf for child in children(pid) if not is_helper(child) for leaf in leaves(child)] or [
        pid
    ]


def time_kills(
    command: list[str], checkpoints: Path, kills: int, variables: Mapping[str, str] | None = None
) -> list[float]:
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
    with subprocess.Popen(
        command,
        env={**environment, **(variables or {})},
        cwd=harness.ROOT,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as job:
        try:
            return [time_one_kill(job.pid) for _ in range(kills)]
        finally:
            job.terminate()


def time_convoy(data: Path, kills: int) -> list[float]:
    flags = f"run -n {RANKS} --max-restarts {kills} --backoff 0".split()
    example = [
        harness.program("convoy-mnist"),
        "--steps=1000000",
        "--save-every=1",
        f"--data={data}",
    ]
    with harness.scratch() as run_dir:
        command = [harness.program("convoy"), *flags, "--run-dir", str(run_dir), "--", *example]
        return time_kills(command, run_dir / "checkpoints", kills)


def torchrun(python: Path, kills: int) -> list[str]:
    flags = f"--standalone --local-addr 127.0.0.1 --nproc-per-node {RANKS} --max-restarts {kills}"
    return [str(python), "-m", "torch.distributed.run", *flags.split()]


def time_torchrun(python: Path, data: Path, kills: int) -> list[float]:
    with harness.scratch() as run_dir:
        script = ["-m", "benchmarks.restart.ddp_mnist", str(data), str(run_dir), "1"]
        return time_kills([*torchrun(python, kills), *script], run_dir, kills)


def measure(options: harness.Options) -> Report:
    python, data, kills = harness.torch_python(), harness.mnist_folder(), options.rounds_or(5)
    sides = time_convoy(data, kills), time_torchrun(python, data, kills)
    return Report([Row("Time from a kill to the next step, over `torchrun`'s", "s", *sides)])

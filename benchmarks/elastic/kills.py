"""Kills a rank at a fixed interval, and measures the share of time in steps that were kept.

That time is the steps that the job has gained, times the mean step as the job itself measures it.
"""

import json
import math
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median

from benchmarks import harness
from benchmarks.restart.compare import RANKS, children, torchrun, wait_until
from benchmarks.step_time.contestants import ENVIRONMENT

WARM_UP = 20  # Steps before the first kill.


@dataclass(frozen=True)
class Reading:
    attempt: int = 0
    step: int = 0
    step_seconds: float = 0  # Within an attempt, it grows by the time of each step.
    wall_seconds: float = 0


@dataclass(frozen=True)
class PeerStep:
    attempt: int
    number: int
    seconds: float
    stall_seconds: float


@dataclass(frozen=True)
class Job:
    read: Callable[[], Reading]
    ranks: Callable[[], list[int]]  # Their process ids.


def descendants(pid: int) -> list[int]:
    return [each for child in children(pid) for each in (child, *descendants(child))]


@contextmanager
def running(command: Sequence[object]) -> Iterator[int]:
    with subprocess.Popen(
        [str(word) for word in command],
        env=os.environ | ENVIRONMENT,
        cwd=harness.ROOT,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        try:
            yield process.pid
        finally:
            process.terminate()


def under_convoy_run(run_dir: Path, flags: Sequence[str], *arguments: object) -> list[object]:
    launcher = [harness.program("convoy"), "run", "-n", RANKS, "--run-dir", run_dir, *flags]
    program = [harness.program("convoy-lm"), "--device=cpu", "--threads=1", "--sample-bytes=0"]
    return [*launcher, "--", *program, *arguments]


@contextmanager
def convoy_job(text: Path) -> Iterator[Job]:
    """With the default settings, which include the limit on restarts."""
    with (
        harness.scratch() as run_dir,
        running(under_convoy_run(run_dir, [], "--data", text, "--steps=100000000")) as launcher,
    ):

        def read() -> Reading:
            if not (path := run_dir / "status.json").exists():
                return Reading()
            status = json.loads(path.read_text())
            if not status["steps_per_second"]:
                return Reading()  # Until an attempt trains, the step is that of the one before.
            fields = ("attempts", "step", "kept_seconds", "wall_seconds")
            return Reading(*(status[field] for field in fields))

        def ranks() -> list[int]:
            names = {pid: Path(f"/proc/{pid}/comm").read_text() for pid in descendants(launcher)}
            return [pid for pid, name in names.items() if name.strip() == "convoy-lm"]

        yield Job(read, ranks)


def read_steps(run_dir: Path) -> list[PeerStep]:
    """The whole lines that ddp_lm.py has logged."""
    path = run_dir / "steps.txt"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [PeerStep(int(a), int(b), float(c), float(d)) for a, b, c, d in map(str.split, lines)]


def peer_command(python: Path, text: Path, run_dir: Path, save_every: int) -> list[object]:
    script = ["-m", "benchmarks.elastic.ddp_lm", text, run_dir, save_every]
    return [*torchrun(python, kills=1000), *script]


@contextmanager
def peer_job(python: Path, text: Path, save_every: int) -> Iterator[Job]:
    with (
        harness.scratch() as run_dir,
        running(peer_command(python, text, run_dir, save_every)) as launcher,
    ):

        def read() -> Reading:
            steps = read_steps(run_dir)
            if not steps:
                return Reading()
            total = sum(step.seconds for step in steps)
            return Reading(steps[-1].attempt, steps[-1].number, total, time.monotonic())

        yield Job(read, lambda: children(launcher))


def time_peer(python: Path, text: Path) -> tuple[float, float]:
    """The seconds of one of the peer's steps, and those for which a save holds it up."""
    save_every = 20
    with harness.scratch() as run_dir, running(peer_command(python, text, run_dir, save_every)):
        wait_until(lambda: len(read_steps(run_dir)) >= WARM_UP + 5 * save_every)
        steps = read_steps(run_dir)[WARM_UP:]
    stalls = (step.stall_seconds for step in steps if step.number % save_every == 0)
    return mean(step.seconds for step in steps), median(stalls)


def best_period(step_seconds: float, stall_seconds: float, interval: float) -> int:
    """The steps between saves for which stalls and lost steps cost least together (Young, 1974)."""
    return max(1, round(math.sqrt(2 * stall_seconds * interval) / step_seconds))


def percent_between(before: Reading, resumed: Reading, after: Reading) -> float:
    """`resumed` and `after` are of the attempt that has followed the one of `before`."""
    mean_step = (after.step_seconds - resumed.step_seconds) / (after.step - resumed.step)
    return 100 * (after.step - before.step) * mean_step / (after.wall_seconds - before.wall_seconds)


def percent_kept(job: Job, interval: float, kills: int) -> list[float]:
    """One sample for each kill, from just before it to just before the next."""
    wait_until(lambda: job.read().step > WARM_UP)
    samples, before = [], job.read()
    for number in range(kills):
        ranks = job.ranks()
        if len(ranks) != RANKS:
            raise harness.Failed(f"the job has {len(ranks)} ranks, and should have {RANKS}.")
        os.kill(ranks[-1 - number % RANKS], signal.SIGKILL)
        end = time.monotonic() + interval
        resumed = before
        while resumed.attempt <= before.attempt or resumed.step <= before.step:
            if time.monotonic() > end:
                raise harness.Failed(f"the job gained no step in the {interval:g} s after a kill.")
            time.sleep(0.25)
            resumed = job.read()
        time.sleep(max(1, end - time.monotonic()))
        after = job.read()
        samples.append(percent_between(before, resumed, after))
        before = after
    return samples

"""How benchmarks start their contestants, and have them take turns."""

import importlib.util
import json
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, Popen
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "build/bench"
TIMEOUT_SECONDS = 600
# Open MPI would otherwise probe the host's networks, and UCX would slow every start.
ONE_HOST = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,vader", "UCX_MEM_EVENTS": "no"}

Key = TypeVar("Key")
Value = TypeVar("Value")


class Skipped(Exception):
    """This machine cannot run the benchmark. The text says why."""


class Failed(Exception):
    """A contestant failed, or did other work than its peer."""


@dataclass(frozen=True)
class Options:
    rounds: int | None
    quick: bool
    models: Sequence[str]
    against: Sequence[str]

    def rounds_or(self, default: int) -> int:
        return self.rounds or (1 if self.quick else default)


@dataclass(frozen=True)
class Output:
    text: str
    peak_mib: float  # The resident memory of the largest process that the command started.

    def records(self) -> list[Any]:
        return [json.loads(line) for line in self.text.splitlines() if line.startswith("{")]


def run(command: Sequence[object], environment: Mapping[str, str] | None = None) -> Output:
    words = [str(word) for word in command]
    with (
        tempfile.TemporaryFile("w+") as out,
        tempfile.TemporaryFile("w+", errors="replace") as err,
        Popen(
            ["timeout", "--foreground", "--verbose", "-k5", str(TIMEOUT_SECONDS), *words],
            env={**os.environ, **ONE_HOST, **(environment or {})},
            cwd=ROOT,
            stdin=DEVNULL,
            stdout=out,
            stderr=err,
        ) as process,
    ):
        _, status, usage = os.wait4(process.pid, 0)
        out.seek(0)
        err.seek(0)
        if status != 0:
            raise Failed(f"{shlex.join(words)}\n{err.read()[-2000:].strip()}")
        return Output(out.read(), usage.ru_maxrss / 1024)


def take_turns(turns: Mapping[Key, Callable[[], Value]], rounds: int) -> dict[Key, list[Value]]:
    """Every other round goes backward, so that a drift in the machine's speed favours nobody."""
    samples: dict[Key, list[Value]] = {key: [] for key in turns}
    for number in range(rounds):
        for key in list(turns)[:: -1 if number % 2 else 1]:
            samples[key].append(turns[key]())
        print(".", end="", file=sys.stderr, flush=True)
    return samples


@contextmanager
def scratch() -> Iterator[Path]:
    """On the clone's disk, since /tmp may be memory."""
    RESULTS.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=RESULTS) as name:
        yield Path(name)


def program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise Skipped(f"this build has no {name}.")


def mpirun(ranks: int, *command: object) -> list[object]:
    return ["mpirun", "-n", ranks, *command]


def on_two_hosts(ranks_each: int, *command: object, link: str | None = None) -> list[object]:
    """The command for simulated hosts. `link` is the rate at which each may send, as tc reads."""
    hosts: list[object] = [ROOT / "tests/tools/test-hosts", 2, "--"]
    if link:
        limit = f"qdisc add dev eth0 root tbf rate {link} burst 256kb latency 50ms"
        hosts += ["sh", "-ec", f'tc -n host1 {limit}; tc -n host2 {limit}; exec "$@"', "sh"]
    try:
        run([*hosts, "true"])
    except Failed as error:
        reason = str(error).splitlines()[-1]
        raise Skipped(f"simulating hosts takes iproute2 and namespaces: {reason}") from error
    slots = f"host1:{ranks_each},host2:{ranks_each}"
    return [*hosts, *mpirun(2 * ranks_each, "--host", slots, *command)]


def peer_python(name: str) -> Path:
    """The interpreter of the environment that ./dev makes from environment-NAME.yml."""
    folder = ROOT / ".dev" / name
    if not (folder / ".recipe").exists():
        raise Skipped(f"{name} is not installed, which takes micromamba, mamba or conda.")
    return folder / "bin/python"


def torch_python() -> Path:
    if importlib.util.find_spec("torch") is None:
        raise Skipped("this toolchain's Python has no PyTorch.")
    return Path(sys.executable)


def mnist_folder() -> Path:
    if folder := os.environ.get("CONVOY_MNIST_DATA"):
        return Path(folder)
    raise Skipped("there is no Fashion-MNIST. Name its folder in CONVOY_MNIST_DATA.")

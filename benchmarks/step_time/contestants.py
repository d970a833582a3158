"""The ways to train the examples' models: convoy, its peers, and plain processes."""

import gzip
import os
import shutil
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from benchmarks import harness

MODELS = ("mlp", "cnn", "wide", "lm")
LABELS = {
    "limit": "Plain libtorch",
    "convoy": "convoy",
    "no-shard": "convoy `--no-shard`",
    "ddp": "DDP",
    "ddp-plain": "Plain Python, DDP's PyTorch",
    "horovod": "Horovod",
    "horovod-plain": "Plain Python, Horovod's PyTorch",
}
RIVALS = tuple(name for name in LABELS if name != "convoy")
NATIVE = ("limit", "convoy", "no-shard")
BATCH = {"mlp": 64, "cnn": 64, "wide": 64, "lm": 16}  # Of a rank.
WARM_UP = 20  # Steps that no contestant times.
ENVIRONMENT = {
    # convoy makes these two settings itself.
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HOROVOD_CYCLE_TIME": "2",
    "UCX_TLS": "sm,self",
}

Times = dict[str, dict[str, list[float]]]  # Each round's ms a step, by model and contestant.


def needs(names: Sequence[str], models: Sequence[str]) -> list[str]:
    examples = {"convoy-lm" if model == "lm" else "convoy-mnist" for model in models}
    programs = [f"program {name}" for name in ("convoy-bench-plain", *sorted(examples))]
    return programs + ["peer horovod"] * any(name.startswith("horovod") for name in names)


def without_python(own: dict[str, list[float]], peer: str) -> list[float]:
    """The peer's figures, less what its plain Python loop takes more than the plain C++ one."""
    rounds = zip(own[peer], own[f"{peer}-plain"], own["limit"], strict=True)
    return [whole - max(0, plain - limit) for whole, plain, limit in rounds]


def write_mnist(folder: Path) -> None:
    """Unpacked, and with few test images, so that a run is little but its steps."""
    for split, limit in (("train", None), ("t10k", 64)):
        for kind, header, item in (("images-idx3", 16, 28 * 28), ("labels-idx1", 8, 1)):
            source = harness.mnist_folder() / f"{split}-{kind}-ubyte"
            with source.open("rb") if source.exists() else gzip.open(f"{source}.gz") as file:
                head = bytearray(file.read(header))
                if limit:
                    struct.pack_into(">I", head, 4, limit)
                with (folder / source.name).open("wb") as copy:
                    copy.write(head + file.read(limit * item if limit else 0))
                    if not limit:
                        shutil.copyfileobj(file, copy)


@dataclass
class Contest:
    data: Path
    ranks: int
    steps: Mapping[str, int]  # To time, by model.
    cores: Sequence[int]
    skipped: list[str] = field(default_factory=list)
    parameters: dict[str, int] = field(default_factory=dict)

    def native_command(self, name: str, model: str, folder: Path) -> list[object]:
        data = self.data / "text" if model == "lm" else self.data
        steps, batch = WARM_UP + self.steps[model], BATCH[model]
        if name == "limit":
            plain = harness.program("convoy-bench-plain")
            return harness.mpirun(self.ranks, plain, model, data, steps, batch)
        if model == "lm":
            example = [harness.program("convoy-lm"), "--sample-bytes=0"]
        else:
            example = [harness.program("convoy-mnist"), f"--model={model}"]
        example += f"--steps={steps} --batch={batch * self.ranks} --threads=1".split()
        example += [
            "--device=cpu",
            "--save-every=0",
            "--json",
            *["--no-shard"] * (name != "convoy"),
        ]
        return harness.mpirun(self.ranks, *example, "--data", data, "--run-dir", folder)

    def python_command(self, name: str, models: Sequence[str], folder: Path) -> list[object]:
        python = self.interpreter(name)
        tasks = [f"{model}:{WARM_UP + self.steps[model]}:{BATCH[model]}" for model in models]
        sync = "none" if name.endswith("-plain") else name
        peer = [python, "-m", "benchmarks.step_time.peer", sync, self.ranks, self.data, folder]
        if name != "horovod":
            return harness.mpirun(self.ranks, *peer, *tasks)
        mpich = [python.with_name("mpiexec"), "-hosts", "127.0.0.1", "-localhost", "127.0.0.1"]
        return [*mpich, "-launcher", "fork", "-n", self.ranks, *peer, *tasks]

    @staticmethod
    def interpreter(name: str) -> Path:
        return harness.torch_python() if name.startswith("ddp") else harness.peer_python("horovod")

    def run(self, name: str, *models: str) -> harness.Output:
        with harness.scratch() as folder:
            if name in NATIVE:
                command = self.native_command(name, models[0], folder)
            else:
                command = self.python_command(name, models, folder)
            cores = ",".join(map(str, self.cores))
            return harness.run(["taskset", "--cpu-list", cores, *command], ENVIRONMENT)

    def available(self, names: Sequence[str]) -> list[str]:
        """convoy, and those of `names` that are installed."""
        found = []
        for name in (name for name in LABELS if name == "convoy" or name in names):
            try:
                if name not in NATIVE:
                    self.interpreter(name)
                found.append(name)
            except harness.Skipped as reason:
                self.skipped.append(f"Skipped {LABELS[name]}: {reason}")
        return found

    def time(self, name: str, *models: str) -> dict[str, float]:
        """A job is over when its slowest process is, so that one counts."""
        slowest: dict[str, float] = {}
        for record in self.run(name, *models).records():
            model = record.get("model", models[0])
            slowest[model] = max(slowest.get(model, 0), record["ms_per_step"])
            count = record.get("parameters")
            if count and self.parameters.setdefault(model, count) != count:
                raise harness.Failed(f"{name} and another contestant differ in {model}'s size.")
        return slowest

    def time_in_turns(self, rivals: Sequence[str], rounds: int) -> Times:
        names = self.available(rivals)
        # Python is slow to start, so one start serves all models.
        runs: list[tuple[str, tuple[str, ...]]]
        runs = [(name, (model,)) for model in self.steps for name in names if name in NATIVE]
        runs += [(name, tuple(self.steps)) for name in names if name not in NATIVE]
        turns = {(name, models): partial(self.time, name, *models) for name, models in runs}
        times: Times = {model: {} for model in self.steps}
        for (name, models), samples in harness.take_turns(turns, rounds).items():
            for model in models:
                times[model][name] = [sample[model] for sample in samples]
        return times


@contextmanager
def contest(ranks: int, steps: Mapping[str, int], options: harness.Options) -> Iterator[Contest]:
    """On two cores, with those of the models in `steps` that the options ask for."""
    chosen = {m: 2 if options.quick else count for m, count in steps.items() if m in options.models}
    if not chosen:
        raise harness.Skipped(f"it trains only {' and '.join(steps)}.")
    with harness.scratch() as data:
        if set(chosen) != {"lm"}:
            write_mnist(data)
        (data / "text").write_bytes(4 * (harness.ROOT / "LICENSE").read_bytes())
        yield Contest(data, ranks, chosen, two_cores())


def two_cores() -> list[int]:
    """Not two threads of one core."""
    by_core: dict[str, int] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        by_core.setdefault(siblings.read_text() if siblings.exists() else str(cpu), cpu)
    if len(by_core) < 2:
        raise harness.Skipped("it takes two cores.")
    return list(by_core.values())[:2]

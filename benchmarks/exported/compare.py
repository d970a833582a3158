"""convoy-train beside DDP, compiled and eager, on GPT-2 and Llama from transformers.

It measures the time of a step, and the time from killing a rank to the next step.
"""

import hashlib
import importlib.util
import math
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import harness
from benchmarks.exported import settings
from benchmarks.restart.compare import time_kills, torchrun
from benchmarks.results import Report, Row
from benchmarks.step_time import contestants

CACHE = harness.RESULTS / "compiled"
ENVIRONMENT = {
    **contestants.ENVIRONMENT,
    "HF_HUB_OFFLINE": "1",
    "PYTHONPATH": str(harness.ROOT / "python"),
    "TORCHINDUCTOR_CACHE_DIR": str(CACHE / "inductor"),
    "TORCHINDUCTOR_COMPILE_THREADS": "1",  # A rank has one core, and no use for a pool.
}
TIMED_STEPS = 15

Records = dict[tuple[str, str], Any]  # By model and mode.


def has_transformers() -> bool:
    return importlib.util.find_spec("transformers") is not None


def needs(options: harness.Options) -> list[str]:
    programs = ["program convoy", "program convoy-train"]
    return programs if has_transformers() else [*programs, "peer transformers"]


def export(python: Path, model: str) -> Path:
    """Returns the folder of the model's files, which are kept until what makes them changes."""
    sources = [Path(__file__).with_name(name) for name in ("models.py", "settings.py")]
    sources += sorted((harness.ROOT / "python").rglob("convoy/**/*.py"))
    versions = "from importlib.metadata import version as v; print(v('torch'), v('transformers'))"
    recipe = hashlib.sha256(harness.run([python, "-c", versions]).text.encode())
    for source in sources:
        recipe.update(source.read_bytes())
    folder = CACHE / f"{model}-{recipe.hexdigest()[:12]}"
    if not (folder / "model.pt2").exists():
        for stale in CACHE.glob(f"{model}-*"):
            shutil.rmtree(stale)
        folder.mkdir(parents=True)
        harness.run([python, "-m", "benchmarks.exported.models", model, folder], ENVIRONMENT)
    return folder


@dataclass
class Contest:
    python: Path
    folders: dict[str, Path]  # By model.
    steps: int

    def convoy_train(self, model: str, *flags: str) -> list[str]:
        return [
            harness.program("convoy-train"),
            str(self.folders[model] / "model.pt2"),
            f"--data={self.folders[model] / 'data.safetensors'}",
            *f"--batch={settings.BATCH} --lr={settings.RATE} --clip={settings.CLIP}".split(),
            *f"--weight-decay={settings.WEIGHT_DECAY} --no-shuffle --threads=1".split(),
            *flags,
        ]

    def time_convoy(self) -> Records:
        records: Records = {}
        for model in self.folders:
            with harness.scratch() as run_dir:
                flags = f"--steps={self.steps}", f"--run-dir={run_dir}", "--save-every=0", "--json"
                command = harness.mpirun(settings.RANKS, *self.convoy_train(model, *flags))
                records[model, "convoy"] = harness.run(command, ENVIRONMENT).records()[-1]
        return records

    def time_ddp(self) -> Records:
        with harness.scratch() as folder:
            peer = [self.python, "-m", "benchmarks.exported.peer", "time", folder, self.steps]
            output = harness.run(harness.mpirun(settings.RANKS, *peer, *self.folders), ENVIRONMENT)
        return {(record["model"], record["mode"]): record for record in output.records()}

    def restart_convoy(self, model: str, kills: int) -> list[float]:
        flags = f"run -n {settings.RANKS} --max-restarts {kills} --backoff 0".split()
        program = self.convoy_train(model, "--steps=1000000", "--save-every=1")
        with harness.scratch() as run_dir:
            command = [harness.program("convoy"), *flags, f"--run-dir={run_dir}", "--", *program]
            return time_kills(command, run_dir / "checkpoints", kills, ENVIRONMENT)

    def restart_ddp(self, model: str, kills: int) -> list[float]:
        with harness.scratch() as run_dir:
            peer = ["-m", "benchmarks.exported.peer", "resume", str(run_dir), model]
            return time_kills([*torchrun(self.python, kills), *peer], run_dir, kills, ENVIRONMENT)


def check_losses(records: Records) -> None:
    for (model, mode), record in records.items():
        own, eager = record["loss"], records[model, "eager"]["loss"]
        if not math.isclose(own, eager, rel_tol=1e-3):
            raise harness.Failed(
                f"{model} ends at the loss {own} ({mode}), and at {eager} (eager)."
            )


def measure(options: harness.Options) -> Report:
    harness.program("convoy-train")
    python = Path(sys.executable) if has_transformers() else harness.peer_python("transformers")
    folders = {model: export(python, model) for model in settings.MODELS}
    contest = Contest(python, folders, settings.WARM_UP + (2 if options.quick else TIMED_STEPS))

    # These turns also warm the peer's compile cache for its restarts.
    rounds = options.rounds_or(3)
    turns = harness.take_turns({"convoy": contest.time_convoy, "ddp": contest.time_ddp}, rounds)
    records = [ours | theirs for ours, theirs in zip(turns["convoy"], turns["ddp"], strict=True)]
    for one_round in records:
        check_losses(one_round)

    rows = []
    for model, label in settings.MODELS.items():
        ours, compiled, eager = (
            [one_round[model, mode]["ms_per_step"] for one_round in records]
            for mode in ("convoy", "compiled", "eager")
        )
        restarts = contest.restart_convoy(model, rounds), contest.restart_ddp(model, rounds)
        speed, kill = f"{label}: steps a second over", f"{label}: time from a kill to the next step"
        rows += [
            Row(f"{speed} compiled DDP's", "ms", ours, compiled, speedup=True, at_least=1.1),
            Row(f"{speed} eager DDP's", "ms", ours, eager, speedup=True, at_least=1.3),
            Row(f"{kill}, over compiled DDP's", "s", *restarts, at_most=0.2),
        ]
    return Report(rows)

"""Runs clang-tidy on those of the files that a build compiles, and the headers that they include.

Parsing headers takes most of its time, so files with the same folder and flags are joined and
checked at once. A batch that draws any complaint, which may be a mere clash of file-local names, is
halved until it passes or is one file. Only what is said of a file on its own is reported.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

CONFIG = Path(__file__).resolve().parent.parent / ".clang-tidy"


@dataclass(frozen=True)
class Batch:
    directory: str
    command: tuple[str, ...]  # Without the source and the object.
    files: tuple[Path, ...] = ()


def may_have_unused_name(file: Path) -> bool:
    """Whether it has a using-declaration or namespace alias that another file could seem to use."""
    text = file.read_text()
    names = re.findall(r"^(?:using [\w:]*::|namespace (?=\w+ =))(\w+)", text, re.MULTILINE)
    return any(len(re.findall(rf"\b{name}\b", text)) == 1 for name in names)


def make_batches(build: Path, files: list[Path]) -> list[Batch]:
    """The largest come first, so that no core is left waiting for one at the end."""
    wanted = {file.resolve() for file in files}
    groups: dict[tuple[Batch, Path], list[Path]] = defaultdict(list)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = Path(entry["file"]).resolve()
        if file not in wanted:
            continue
        wanted.remove(file)
        command = shlex.split(entry["command"])
        flags = Batch(entry["directory"], tuple(command[: command.index("-o")]))
        groups[flags, file if may_have_unused_name(file) else file.parent].append(file)
    batches = [replace(flags, files=tuple(group)) for (flags, _), group in groups.items()]
    return sorted(batches, key=lambda batch: -sum(file.stat().st_size for file in batch.files))


def join(files: tuple[Path, ...]) -> str:
    """Copies the text, since some checks pass over what is only included."""
    joined: list[str] = []
    included: set[str] = set()
    for file in files:
        lines = file.read_text().splitlines()
        joined += [line for line in lines if line not in included]
        included.update(line for line in lines if line.startswith("#include"))
    return "\n".join(joined) + "\n"


def run_clang_tidy(batch: Batch) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as scratch:
        source = batch.files[0]
        command = [*batch.command, f"-iquote{source.parent}"]
        if len(batch.files) > 1:
            source = Path(scratch, "batch.cc")
            source.write_text(join(batch.files))
        entry = {
            "directory": batch.directory,
            "file": str(source),
            "arguments": [*command, "-c", str(source)],
        }
        Path(scratch, "compile_commands.json").write_text(json.dumps([entry]))
        return subprocess.run(
            ["clang-tidy", "--quiet", f"--config-file={CONFIG}", "-p", scratch, source],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )


def check(batch: Batch) -> bool:
    """Prints the findings, and returns whether there were none."""
    result = run_clang_tidy(batch)
    if result.returncode == 0:
        return True
    half = len(batch.files) // 2
    if half == 0:
        print(result.stdout, end="", flush=True)
        return False
    first = check(replace(batch, files=batch.files[:half]))
    second = check(replace(batch, files=batch.files[half:]))
    return first and second


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="has compile_commands.json")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()
    with ThreadPoolExecutor(arguments.jobs) as pool:
        passed = list(pool.map(check, make_batches(arguments.build, arguments.files)))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())

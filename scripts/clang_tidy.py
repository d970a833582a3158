"""Runs clang-tidy on those of the files that a build compiles, and the headers that they include.

Parsing headers takes most of its time, so neighboring files are joined and checked at once. A batch
that draws any complaint, which may be a mere clash of names, is halved until it passes or is one
file. Only what is said of a file on its own is reported.

LLVM's run-clang-tidy cannot take its place. On single files it takes several times as long, and on
CMake's unity files it loses the checks that look only at the main file.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

CONFIG = Path(__file__).resolve().parent.parent / ".clang-tidy"


@dataclass(frozen=True)
class Source:
    path: Path
    text: str
    directory: str
    command: tuple[str, ...]  # Without the source and the object.

    def preprocessor_flags(self) -> list[str]:
        flags = [f"-iquote{self.path.parent}"]
        for previous, word in zip(self.command, self.command[1:], strict=False):
            if word.startswith(("-D", "-I", "-isystem/")):
                flags.append(word)
            elif previous == "-isystem":
                flags.append(previous + word)
        return flags

    def may_have_unused_name(self) -> bool:
        """Whether another file could seem to use a using-declaration or namespace alias of it."""
        names = re.findall(r"^(?:using [\w:]*::|namespace (?=\w+ =))(\w+)", self.text, re.MULTILINE)
        return any(len(re.findall(rf"\b{name}\b", self.text)) == 1 for name in names)

    def neighborhood(self) -> tuple[Path, bool]:
        """Its target's folder, and whether it may include libtorch, which is slowest to parse."""
        has_torch = any("torch/csrc" in word for word in self.command)
        return self.path if self.may_have_unused_name() else self.folder(), has_torch

    def folder(self) -> Path:
        return next(each for each in self.path.parents if (each / "CMakeLists.txt").exists())


Batch = Sequence[Source]


def make_batches(build: Path, files: list[Path]) -> list[Batch]:
    """The largest come first, so that no core is left waiting for one at the end."""
    entries = json.loads((build / "compile_commands.json").read_text())
    entry_of = {Path(entry["file"]).resolve(): entry for entry in reversed(entries)}
    groups: dict[tuple[Path, bool], list[Source]] = defaultdict(list)
    for path in sorted({file.resolve() for file in files} & entry_of.keys()):
        command = shlex.split(entry_of[path]["command"])
        flags = tuple(command[: command.index("-o")])
        source = Source(path, path.read_text(), entry_of[path]["directory"], flags)
        groups[source.neighborhood()].append(source)
    return sorted(groups.values(), key=lambda batch: -sum(len(source.text) for source in batch))


def join(batch: Batch) -> str:
    """Copies the text, since some checks pass over what is only included.

    Each file's main and unnamed namespace get a name of their own, which spares most clashes.
    """
    joined: list[str] = []
    included: set[str] = set()
    for number, source in enumerate(batch):
        renamed = {
            "namespace {": f"inline namespace file{number} {{ namespace {{",
            "}  // namespace": "}}",
        }
        lines = re.sub(r"(?m)^int main\(", f"int Main{number}(", source.text).splitlines()
        joined += [renamed.get(line, line) for line in lines if line not in included]
        included.update(line for line in lines if line.startswith("#include"))
    return "\n".join(joined) + "\n"


def run_clang_tidy(batch: Batch) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as scratch:
        path, command = batch[0].path, [*batch[0].command]
        if len(batch) > 1:
            path = Path(scratch, "batch.cc")
            path.write_text(join(batch))
            command += dict.fromkeys(flag for each in batch for flag in each.preprocessor_flags())
        entry = {
            "directory": batch[0].directory,
            "file": str(path),
            "arguments": [*command, "-c", str(path)],
        }
        Path(scratch, "compile_commands.json").write_text(json.dumps([entry]))
        return subprocess.run(
            ["clang-tidy", "--quiet", f"--config-file={CONFIG}", "-p", scratch, path],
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
    half = len(batch) // 2
    if half == 0:
        print(result.stdout, end="", flush=True)
        return False
    complaint = result.stdout.partition(" error:")[2].partition("\n")[0]
    print(f"Halving {len(batch)} files, for{complaint}", file=sys.stderr, flush=True)
    first = check(batch[:half])
    second = check(batch[half:])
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

"""docs/commands.md agrees with the programs, which are in the folder $CONVOY_PROGRAMS."""

import os
import re
import subprocess
import sys
import unittest
from pathlib import Path

from tests.docs import pages

PROGRAMS = Path(os.environ["CONVOY_PROGRAMS"])
REFERENCE = pages.read(pages.ROOT / "docs/commands.md")
FLAG = r"(?<![\w-])(?:--[a-z][a-z0-9-]*|-n\b)"
EVERY_PROGRAMS_FLAGS = {"--help", "--version"}


def section(heading: str) -> str:
    """Up to the next heading of any level."""
    parts = re.split(r"^#+ (.*)$", "\n".join(REFERENCE.prose.values()), flags=re.MULTILINE)
    return parts[parts.index(heading) + 1]


def help_of(*command: str | Path) -> str:
    return subprocess.check_output([*command, "--help"], cwd=pages.ROOT, text=True, timeout=60)


def flags(text: str) -> set[str]:
    return set(re.findall(FLAG, text)) - EVERY_PROGRAMS_FLAGS


def listed_flags(text: str) -> set[str]:
    """Those of a synopsis or a table's first column, and not those that are only mentioned."""
    return flags(" ".join(re.findall(r"^`convoy.*`$|^\| `.*?(?<!\\)\|", text, re.MULTILINE)))


class ReferenceTest(unittest.TestCase):
    def program(self, name: str) -> Path:
        if not (PROGRAMS / name).exists():
            self.skipTest(f"this build has no {name}")
        return PROGRAMS / name

    def test_it_has_the_commands_and_flags_of_dev(self) -> None:
        usage, listed = help_of("./dev"), section("`./dev`")
        self.assertEqual(
            set(re.findall(r"^  ([a-z]+) ", usage, re.MULTILINE)),
            set(re.findall(r"^\| `\./dev (\w+)", listed, re.MULTILINE)),
        )
        self.assertEqual(flags(usage), listed_flags(listed))
        bench = help_of(sys.executable, "-B", "-m", "benchmarks")
        self.assertEqual(flags(bench), listed_flags(section("bench")))

    def test_it_has_the_commands_and_flags_of_convoy(self) -> None:
        convoy = self.program("convoy")
        commands = re.findall(r"^  ([a-z]+)  ", help_of(convoy), re.MULTILINE)
        self.assertCountEqual(commands, re.findall(r"\| \[`(\w+)`\]", section("`convoy`")))
        for command in commands:
            with self.subTest(command):
                own = flags(help_of(convoy, command)) - {"--mca"}  # Its example of mpirun's.
                self.assertEqual(own, listed_flags(section(command)))

    def test_it_has_the_flags_of_convoy_train(self) -> None:
        own = flags(help_of(self.program("convoy-train")))
        self.assertEqual(own, listed_flags(section("`convoy-train`")))

    def test_it_has_the_flags_of_the_examples(self) -> None:
        shared = section("Example programs")
        without_cuda = re.sub(r".*Not in `convoy-cuda`.*", "", shared)
        for name, listed in {
            "convoy-mnist": shared + section("convoy-mnist"),
            "convoy-lm": shared + section("convoy-lm"),
            "convoy-llama": shared + section("convoy-llama"),
            "convoy-images": shared + section("convoy-images"),
            "convoy-cuda": without_cuda,
            "convoy-hooks-tour": section("convoy-hooks-tour"),
        }.items():
            with self.subTest(name):
                self.assertEqual(flags(help_of(self.program(name))), listed_flags(listed))

    def test_it_has_every_environment_variable(self) -> None:
        used = set(re.findall(r"^  (CONVOY_\w+)", help_of("./dev"), re.MULTILINE))
        for folder in set(pages.ROOT.glob("[a-z]*")) - {pages.ROOT / "build", pages.ROOT / "tests"}:
            for source in [*folder.rglob("*.cc"), *folder.rglob("*.h")]:
                used.update(re.findall(r'"(CONVOY_[A-Z_]+)"', source.read_text("utf-8")))
        self.assertEqual(used, set(re.findall(r"CONVOY_\w+", section("Environment variables"))))

"""Reads the Markdown pages. It refuses all ways to show code but a fence with a known language."""

import re
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LANGUAGES = ("cpp", "cmake", "console", "json", "python", "sh", "text", "toml")
LOOKS_LIKE_CPP = re.compile(r"^\s*#include\b|;\s*(//.*)?$|\bconvoy::[A-Z]")
OTHER_CODE = re.compile(r"```|~~~|<pre\b|<code\b|^[> ]*( {4}|\t)")


class BadPage(Exception):
    pass


@dataclass
class Block:
    language: str
    line: int  # Of its first line of code.
    lines: list[str] = field(default_factory=list)


@dataclass
class Page:
    path: Path
    prose: dict[int, str] = field(default_factory=dict)  # By line.
    blocks: list[Block] = field(default_factory=list)


def parse(path: Path, text: str) -> Page:
    page = Page(path)
    block = None
    for number, line in enumerate(text.splitlines(), 1):
        if block is None and line.startswith("```") and line[3:] in LANGUAGES:
            block = Block(line[3:], number + 1)
            page.blocks.append(block)
        elif block is None:
            if OTHER_CODE.search(line):
                raise BadPage(
                    f"{path}:{number}: code needs a fence of three backticks at the start of a "
                    f"line, with one of these languages: {', '.join(LANGUAGES)}."
                )
            page.prose[number] = line
        elif line == "```":
            block = None
        elif block.language != "cpp" and LOOKS_LIKE_CPP.search(line):
            raise BadPage(f"{path}:{number}: this looks like C++. Mark its block as cpp.")
        else:
            block.lines.append(line)
    if block is not None:
        raise BadPage(f"{path}:{block.line - 1}: this block is never closed.")
    return page


def read(path: Path) -> Page:
    return parse(path, path.read_text(encoding="utf-8"))


def read_all() -> list[Page]:
    return [read(path) for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])]

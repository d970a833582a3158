"""Prints a public header with its plain // comments turned into Doxygen's.

- The header's opening comment becomes the description of the file.
- A comment above a declaration, or after it on the same line, describes that declaration.
- Comments are plain text, except for `code` in backticks and for examples, which are indented.
- A comment that begins with "For the library" hides the declarations from there to the next blank
  line or, if it follows a declaration, that line. Protected members are hidden too.

Declarations keep their line numbers, so that Doxygen's warnings point into the header.
"""

import re
import sys
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

INTERNAL = "For the library"
COMMENT_LINE = re.compile(r"\s*//")
# The code may hold string literals, and those may hold slashes.
TRAILING_COMMENT = re.compile(r'((?:[^"/]|"(?:\\.|[^"\\])*"|/(?!/))*)// ?(.*)')
FOR_TOOLS = re.compile(r"(NOLINT|IWYU pragma|namespace\b)")
FORWARD_DECLARATION = re.compile(r"\s*(class|struct) \w+;")

VERBATIM = re.compile(r"(`[^`]*`|^  .*$)", re.MULTILINE)
MARKUP = re.compile(r'[\\@&$#<>%"]|--')
# Doxygen would link the first word of "Every rank calls it" to the struct Every.
FIRST_WORD = re.compile(r"(\A|[.:]\s+)(Every|Hooks|Sinks|Values|Work)(?=\s+[a-z])")


def escape(text: str) -> str:
    """Keeps Doxygen from reading the text of a comment as commands or HTML."""
    parts = VERBATIM.split(text)
    for i in range(0, len(parts), 2):
        parts[i] = FIRST_WORD.sub(r"\1%\2", MARKUP.sub(r"\\\g<0>", parts[i]))
    # Markdown needs four spaces before an example.
    return re.sub(r"^  ", "    ", "".join(parts), flags=re.MULTILINE)


def convert_code(line: str) -> str:
    """Converts a line of code, which may end with a comment."""
    line = re.sub(r"^ protected:", " private:", line)
    match = TRAILING_COMMENT.fullmatch(line)
    if not match:
        return line
    code, text = match.groups()
    if text.startswith(INTERNAL):
        return ""
    if FOR_TOOLS.match(text) or FORWARD_DECLARATION.match(code):
        return code
    return f"{code}///< {escape(text)}"


def convert(lines: list[str]) -> Iterator[str]:
    hiding = False
    lines = [line for line in lines if line != "#pragma once"]  # Makes room for the line "@file".
    groups = groupby(lines, key=lambda line: COMMENT_LINE.match(line) is not None)
    for index, (is_comment, group) in enumerate(groups):
        if not is_comment:
            for line in group:
                # The brace that ends a class also ends what is hidden.
                hiding = hiding and line not in ("", "};")
                yield "" if hiding else convert_code(line)
            continue

        texts = [line.split("//", 1)[1].removeprefix(" ") for line in group]
        hiding = hiding or texts[0].startswith(INTERNAL)
        if hiding or FOR_TOOLS.match(texts[0]):
            yield from [""] * len(texts)
            continue
        text = escape("\n".join(texts))
        if index == 0:
            text = f"@file\n{text}"
        yield from (f"/// {line}" for line in text.split("\n"))


def main() -> None:
    lines = Path(sys.argv[1]).read_text("utf-8").splitlines()
    sys.stdout.buffer.write("".join(f"{line}\n" for line in convert(lines)).encode())


if __name__ == "__main__":
    main()

"""Joins the C++ blocks of the docs into one source file. Usage: join_blocks.py OUTPUT

All go into one translation unit, since parsing libtorch's headers takes most of the time. Each page
is a namespace. A block that defines a function stands in it as it is. The others are statements of
one function, each in a scope within that of the block before, so they see what it has defined.
"""

import re
import sys
from pathlib import Path

from tests.docs import pages

PRELUDE = Path(__file__).with_name("prelude.h")
DEFINES_FUNCTION = re.compile(r"(TEST|[\w:<>]+ \w+)\(.*\) \{")


def translation_unit(all_pages: list[pages.Page]) -> list[str]:
    includes = [f'#include "{PRELUDE}"']
    code = []
    for index, page in enumerate(all_pages):
        blocks = [block for block in page.blocks if block.language == "cpp"]
        definitions, statements = [], []
        for block in blocks:
            lines = [f'#line {block.line} "{page.path}"']
            for number, line in enumerate(block.lines, block.line):
                if line.startswith("#include"):
                    includes += [f'#line {number} "{page.path}"', line]
                lines.append("" if line.startswith("#include") else line)
            if any(DEFINES_FUNCTION.match(line) for line in block.lines):
                definitions.append(lines)
            else:
                statements.append(["{", *lines])
        name = re.sub(r"\W", "_", page.path.stem.lower())
        code += [f"namespace docs::{name}_page::number{index} {{", *sum(definitions, [])]
        code += ["absl::Status Statements() {", *sum(statements, []), "}" * len(statements)]
        code += ["return absl::OkStatus();", "}", "}"]
    return includes + code


def main() -> int:
    all_pages = pages.read_all()
    count = sum(block.language == "cpp" for page in all_pages for block in page.blocks)
    print(f"Joining {count} blocks. {PRELUDE} declares what they take as given.")
    Path(sys.argv[1]).write_text("\n".join(translation_unit(all_pages)) + "\n")
    return int(count == 0)


if __name__ == "__main__":
    sys.exit(main())

"""Checks the docs without a compiler.

Their links lead somewhere, no code in them can escape join_blocks.py, and options.md lists the
fields that the headers declare.
"""

import re
import unittest
from collections import Counter
from pathlib import Path

from tests.docs import pages

NOT_A_FIELD = ("class", "enum", "friend", "static", "struct", "using")


def anchors(page: pages.Page) -> set[str]:
    """As GitHub makes them."""
    headings = [line.lstrip("#").strip() for line in page.prose.values() if re.match("#+ ", line)]
    counts = Counter(re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings)
    return {f"{name}-{n}" if n else name for name, count in counts.items() for n in range(count)}


def links(page: pages.Page) -> list[tuple[int, str]]:
    found = []
    for number, line in page.prose.items():
        for inline, defined in re.findall(
            r"\]\(([^) ]*)|^\[[^]]+\]: *(\S+)", re.sub("`[^`]*`", "code", line)
        ):
            if not re.match("[a-z]+:", inline or defined):
                found.append((number, inline or defined))
    return found


def broken_links(page: pages.Page) -> list[str]:
    broken = []
    for number, link in links(page):
        file, _, anchor = link.partition("#")
        target = (page.path.parent / file if file else page.path).resolve()
        if not (target.exists() and target.is_relative_to(pages.ROOT)):
            broken.append(f"{page.path}:{number}: there is no {file}")
        elif anchor and (target.suffix != ".md" or anchor not in anchors(pages.read(target))):
            broken.append(f"{page.path}:{number}: there is no heading for {link}")
    return broken


def fields_of(body: str) -> list[str]:
    """Returns the names of a struct's data members, given the text after its opening brace."""
    depth, outer_text = 0, ""
    for character in body:
        depth += (character == "{") - (character == "}")
        if depth < 0:
            break
        if depth == 0:
            outer_text += ";" if character == "}" else character
    fields = []
    for statement in outer_text.split(";"):
        declaration = re.sub(r"<.*>", "", re.split(r"\s=\s", statement)[0], flags=re.DOTALL)
        words = declaration.split()
        if words and "(" not in declaration and words[0] not in NOT_A_FIELD:
            fields.append(words[-1])
    return fields


def declared_structs(source: str) -> dict[str, list[str]]:
    """Maps each struct that the C++ source defines to its fields, in their order."""
    code = re.sub(r"//.*", "", source)
    return {
        found[1]: fields_of(code[found.end() :])
        for found in re.finditer(r"\bstruct (\w+)[^;{()]*\{", code)
    }


def public_structs() -> dict[str, list[str]]:
    headers = sorted((pages.ROOT / "include/convoy").rglob("*.h"))
    return declared_structs("\n".join(header.read_text("utf-8") for header in headers))


def listed_structs() -> dict[str, list[str]]:
    """Maps each struct in the tables of options.md to the fields that its row lists."""
    text = "\n".join(pages.read(pages.ROOT / "docs/options.md").prose.values())
    rows = re.findall(r"^\| `(?:\w+::)?(\w+)` \|(.*?)\|", text, re.MULTILINE)
    return {name: re.findall(r"`(\w+)`", fields) for name, fields in rows}


class PagesTest(unittest.TestCase):
    maxDiff = None

    def test_every_relative_link_leads_to_a_file_and_heading(self) -> None:
        self.assertEqual([link for page in pages.read_all() for link in broken_links(page)], [])

    def test_a_missing_file_or_heading_is_found(self) -> None:
        text = "[a](docs/gpu.md#tests)\n[b](docs/gpu.md#none)\n![c](none.png)\n[d]: #none\n`[e](f)`"
        broken = broken_links(pages.parse(pages.ROOT / "README.md", text))
        self.assertEqual([message.split(":")[-2] for message in broken], ["2", "3", "4"])

    def test_the_readme_links_to_every_page(self) -> None:
        readme = pages.read(pages.ROOT / "README.md")
        linked = {pages.ROOT / link for _, link in links(readme)} | {readme.path}
        self.assertEqual([page.path for page in pages.read_all() if page.path not in linked], [])

    def test_code_that_would_not_be_compiled_is_refused(self) -> None:
        for text in (
            "```\nRun()\n```",
            "```c++\nRun()\n```",
            "```cpp ignore\nRun()\n```",
            "~~~cpp\nRun()\n~~~",
            "- An item\n\n  ```cpp\n  Run()\n  ```",
            "> ```cpp\n> Run()\n> ```",
            "Text\n\n    Run()",
            "<pre>Run()</pre>",
            "```text\nRun();\n```",
            "```cpp\nRun();",
        ):
            with self.subTest(text), self.assertRaisesRegex(pages.BadPage, r"page\.md:\d"):
                pages.parse(Path("page.md"), text)


class OptionsPageTest(unittest.TestCase):
    maxDiff = None

    def test_it_lists_the_fields_of_each_struct_in_their_declared_order(self) -> None:
        listed, declared = listed_structs(), public_structs()
        self.assertEqual(listed, {name: declared.get(name) for name in listed})

    def test_it_has_every_public_options_struct(self) -> None:
        options = {name for name in public_structs() if name.endswith("Options")}
        self.assertIn("TrainingOptions", options)
        self.assertEqual(options - set(listed_structs()), set())

    def test_only_data_members_count_as_fields(self) -> None:
        source = """
            struct Declared;
            struct NewOptions {
              using Sample = int;
              enum class Kind : uint8_t { kOne, kTwo };
              size_t bytes = 4 << 20;  // int commented;
              size_t twice() const { return 2 * bytes; }
              Every every = {.steps = 100};
              std::function<void(int a,
                                 int b)>
                  call;
              int braced{1};
              bool operator==(const NewOptions&) const = default;
            };
            int outside;"""
        self.assertEqual(
            declared_structs(source), {"NewOptions": ["bytes", "every", "call", "braced"]}
        )

"""The docs' links lead somewhere, and no code in them can escape compile_blocks.py."""

import re
import unittest
from collections import Counter
from pathlib import Path

from tests.docs import pages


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

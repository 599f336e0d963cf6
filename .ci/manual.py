"""The manual's pages, and the examples in them."""

import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# api.md is left out: its blocks are signatures, and its examples are the docstrings'.
PAGES = {
    page.stem: page
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    if page.stem != "api"
}
# Every fence is matched, so that one quoted inside a longer one is not taken for an example.
_FENCE = re.compile(r"^ *(`{3,})([^`\n]*)\n(.*?)^ *\1 *$", re.MULTILINE | re.DOTALL)


def blocks(page: Path, *languages: str) -> Iterator[str]:
    """A page's examples, padded so that errors give the page's own line numbers."""
    text = page.read_text(encoding="utf-8")
    for fence in _FENCE.finditer(text):
        if fence[2].strip() in languages:
            yield "\n" * text.count("\n", 0, fence.start(3)) + textwrap.dedent(fence[3])

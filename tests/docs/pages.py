"""The manual's pages, and the code in them."""

import re
import textwrap
from pathlib import Path
from typing import NamedTuple

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
_FENCE = re.compile(r"^ *```(\w*) *(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    """A fenced block of code or output."""

    language: str
    mark: str
    """The fence's second word: `run` for a quick example, and `long` for a slow one."""
    code: str


def name_of(page: Path) -> str:
    return page.relative_to(ROOT).as_posix()


def blocks(page: Path) -> list[Block]:
    matches = _FENCE.findall(page.read_text("utf-8"))
    return [Block(language, mark, textwrap.dedent(code)) for language, mark, code in matches]


def prose(page: Path) -> str:
    return _FENCE.sub("", page.read_text("utf-8"))


def inline_code(page: Path) -> list[str]:
    """Return the inline code in the page's sentences and tables."""
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]


def undocumented(names) -> list[str]:
    """Return the metrics and summary keys that docs/runs.md does not name."""
    documented = inline_code(ROOT / "docs/runs.md")
    patterns = [re.sub(r"NAME|KEY|KIND|\bN\b", ".+", re.escape(name)) for name in documented]
    known = re.compile("|".join(patterns).replace("SIGNAL", "(curiosity|rnd|gail)"))
    return sorted(name for name in names if not known.fullmatch(re.sub("^roles/[^/]+/", "", name)))

"""The manual's pages, and the code in them."""

import re
import textwrap
from pathlib import Path
from typing import NamedTuple

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
_FENCE = re.compile(r"^ *```(\w*) *(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    language: str
    mark: str
    """The fence's second word: `run` for a quick example, and `long` for a slow one."""
    code: str


def name_of(page: Path) -> str:
    return page.relative_to(ROOT).as_posix()


def blocks(page: Path) -> list[Block]:
    found = _FENCE.findall(page.read_text("utf-8"))
    return [Block(language, mark, textwrap.dedent(code)) for language, mark, code in found]


def prose(page: Path) -> str:
    return _FENCE.sub("", page.read_text("utf-8"))


def spans(page: Path) -> list[str]:
    """The code that stands within sentences and tables."""
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]


def undefined(names) -> list[str]:
    """Return the metrics and summary keys that docs/runs.md does not name."""
    named = spans(ROOT / "docs/runs.md")
    patterns = [re.sub(r"NAME|KEY|KIND|\bN\b", ".+", re.escape(it)) for it in named]
    known = re.compile("|".join(patterns).replace("SIGNAL", "(curiosity|rnd|gail)"))
    return sorted(it for it in names if not known.fullmatch(re.sub("^roles/[^/]+/", "", it)))

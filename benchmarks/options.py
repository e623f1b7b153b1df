"""The command-line options that the comparisons share."""

import argparse
from collections.abc import Iterable

from benchmarks.page import PAGE


def comparison_parser(description: str | None, *, turns: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--turns",
        "--repeats",
        type=_count,
        default=turns,
        help=f"runs of each contender (default {turns})",
    )
    parser.add_argument(
        "--print-only",
        dest="page",
        action="store_const",
        const=None,
        default=PAGE,
        help="leave docs/benchmarks.md as it is",
    )
    return parser


def add_seconds(parser: argparse.ArgumentParser, default: float) -> None:
    parser.add_argument(
        "--seconds",
        type=float,
        default=default,
        help=f"how long each run is timed, after its warm-up (default {default:g})",
    )


def add_names(
    parser: argparse.ArgumentParser, flag: str, choices: Iterable[str], *, may_be_empty: bool = True
) -> None:
    """Add an option that takes a comma-separated list of `choices`. By default it has all."""
    known = list(choices)

    def names(text: str) -> list[str]:
        chosen = [name for name in dict.fromkeys(text.split(",")) if name]
        if set(chosen) - set(known) or not (chosen or may_be_empty):
            raise argparse.ArgumentTypeError(f"choose from {','.join(known)}, not {text!r}")
        return chosen

    none = ", or '' for none" if may_be_empty else ""
    parser.add_argument(flag, type=names, default=known, help=f"any of {','.join(known)}{none}")


def _count(text: str) -> int:
    if not text.isdigit() or not int(text):
        raise argparse.ArgumentTypeError(f"give a whole number from 1 up, not {text!r}")
    return int(text)

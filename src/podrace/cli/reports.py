"""The results of the commands, as text."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from podrace.core.errors import as_argument
from podrace.report import tables

if TYPE_CHECKING:
    from podrace.envs.check import CheckReport
    from podrace.evaluation.results import Evaluation


@contextmanager
def only_json_on_stdout(enabled: bool) -> Iterator[None]:
    """Send what an env prints, from Python or C or a worker, to stderr instead."""
    if not enabled:
        yield
        return
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def describe_evaluation(result: Evaluation, *written: Path | None) -> str:
    lines = [
        f"Played {result.checkpoint}.",
        f"Mean return {result.mean_return:,.5g} (deviation {result.std_return:,.3g}, from "
        f"{min(result.returns):,.5g} to {max(result.returns):,.5g}) "
        f"over {result.episodes} episodes.",
        f"Mean length {result.mean_length:,.5g}.",
        *(f"Mean {key} {value:.4g}." for key, value in result.info.items()),
    ]
    if len(result.roles) > 1 and result.contests:
        del lines[1:3]  # They are over both sides' seats.
    if len(result.roles) > 1 and not result.contests:
        lines += [f"Role {role}: mean return {value:,.5g}." for role, value in result.roles.items()]
    for opponent, team, wins, draws, losses, ours, theirs in result.contests:
        returns = "" if ours is None else f" Mean return {ours:,.5g} against {theirs:,.5g}."
        lines.append(
            f"As {team} against {opponent}: won {wins}, drew {draws}, lost {losses}.{returns}"
        )
    if result.unfinished:
        lines.append(
            f"{result.unfinished} had not ended at eval.max_episode_steps, and were cut off."
        )
    return "\n".join(lines + [f"Wrote {file}." for file in written if file])


def describe_check(report: CheckReport) -> str:
    if report.starting_config:
        return report.starting_config
    lines = [f"The {text}." for text in report.spaces]
    for team, roles in report.teams.items():
        lines.append(f"Team {team} has {', '.join(f'{n} {role}' for role, n in roles.items())}.")
    if report.steps:
        ended = f"{report.episodes:,} episodes{' of single agents' * bool(report.teams)} ended"
        lines.append(f"Played {report.steps:,} random steps, in which {ended}.")
    if report.step_s and report.step_cpu_s is not None:
        lines.append(
            f"A step takes {report.step_s * 1e3:.3g} ms ({1 / report.step_s:,.0f} steps/s), "
            f"{min(1, report.step_cpu_s / report.step_s):.0%} of it on the CPU. "
            f"Making the env takes {report.construction_s:.3g} s."
        )
    lines += [f"Note: {note}" for note in report.notes]
    lines += [f"Problem: {problem}" for problem in report.problems]
    return "\n".join(lines + ["No problems found."] * report.ok)


def describe_explanation(explanation: Mapping[str, Any], trace: Path | None) -> str:
    parts = ["\n".join([explanation["verdict"], *explanation["unknown"]])]
    parts += [f"Warning: {alarm['message']}" for alarm in explanation["alarms"]]
    parts += map(_aligned, tables.changes(explanation))
    parts += explanation["findings"]
    if rate := explanation["steps_per_second"]:
        parts.append(f"Layout: {explanation['layout']}, at {rate:,.0f} env steps/s.")
    parts += map(_aligned, tables.times(explanation))
    return "\n\n".join(parts + [f"Wrote {trace}."] * (trace is not None))


def describe_scale(study: Mapping[str, Any]) -> str:
    path = as_argument(study["path"])
    closing = f"Speed-ups are over the first row. For the curves: podrace report {path}"
    return "\n" + "\n\n".join([*map(_aligned, tables.scale(study)), closing])


def _aligned(table: tables.Table) -> str:
    rows = [table.header, *table.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return "\n  ".join([table.title, *lines])

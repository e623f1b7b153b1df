"""Formats the results of the commands for printing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from podrace.core.errors import shell_quote
from podrace.core.solver_failures import SOLVER_FAILED
from podrace.report import tables

if TYPE_CHECKING:
    from podrace.envs.check import CheckReport
    from podrace.evaluation.results import Evaluation


def evaluation_data(result: Evaluation) -> dict[str, Any]:
    """Return what `podrace eval --json` prints."""
    data: dict[str, Any] = {
        **result.statistics(),
        "solver_failures": result.solver_failures,
        "returns": result.returns,
        "lengths": result.lengths,
        "checkpoint": str(result.checkpoint),
    }
    if result.contests:
        data["contests"] = [contest._asdict() for contest in result.contests]
    return data


def describe_evaluation(result: Evaluation, written_files: Sequence[Path]) -> str:
    lines = [f"Played {result.checkpoint}."]
    has_several_roles = len(result.roles) > 1
    # Contests play each side in turn, and a mean over different roles would mislead.
    if not (has_several_roles and result.contests):
        lines.append(
            f"Mean return {result.mean_return:,.5g} (deviation {result.std_return:,.3g}, from "
            f"{min(result.returns):,.5g} to {max(result.returns):,.5g}) "
            f"over {result.episodes} episodes."
        )
        lines.append(f"Mean length {result.mean_length:,.5g}.")
    lines += [
        f"Mean {key} {value:.4g}." for key, value in result.info.items() if key != SOLVER_FAILED
    ]
    if has_several_roles and not result.contests:
        lines += [f"Role {role}: mean return {value:,.5g}." for role, value in result.roles.items()]
    for contest in result.contests:
        line = (
            f"As {contest.team} against {contest.opponent}: "
            f"won {contest.wins}, drew {contest.draws}, lost {contest.losses}."
        )
        if contest.mean_return is not None:
            line += (
                f" Mean return {contest.mean_return:,.5g}"
                f" against {contest.opponent_mean_return:,.5g}."
            )
        lines.append(line)
    if result.unfinished:
        lines.append(
            f"{result.unfinished} had not ended at eval.max_episode_steps, and were cut off."
        )
    if result.solver_failures:
        share = f"{result.solver_failures} of {result.episodes} episodes"
        lines.append(f"{share} ended because the solver failed.")
    lines += [f"Wrote {file}." for file in written_files]
    return "\n".join(lines)


def describe_check(report: CheckReport) -> str:
    if report.starting_config:
        return report.starting_config
    lines = [f"The {text}." for text in report.spaces]
    for team, roles in report.teams.items():
        members = ", ".join(f"{count} {role}" for role, count in roles.items())
        lines.append(f"Team {team} has {members}.")
    if report.steps:
        unit = "episodes of single agents" if report.teams else "episodes"
        lines.append(
            f"Played {report.steps:,} random steps, in which {report.episodes:,} {unit} ended."
        )
    if report.step_s and report.step_cpu_s is not None:
        lines.append(
            f"A step takes {report.step_s * 1e3:.3g} ms ({1 / report.step_s:,.0f} steps/s), "
            f"{min(1, report.step_cpu_s / report.step_s):.0%} of it on the CPU. "
            f"Making the env takes {report.construction_s:.3g} s."
        )
    lines += report.plan
    lines += [f"Note: {note}" for note in report.notes]
    lines += [f"Problem: {problem}" for problem in report.problems]
    if report.ok:
        lines.append("No problems found.")
    return "\n".join(lines)


def describe_explanation(explanation: Mapping[str, Any], trace: Path | None) -> str:
    learning = explanation["learning"]
    changes = [f"At step {c['env_steps']:,}: {c['message']}" for c in learning["changes"]]
    parts = ["\n".join([learning["text"], *changes])]
    parts.append("\n".join([explanation["verdict"], *explanation["unknown"]]))
    parts += [f"Warning: {alarm['message']}" for alarm in explanation["alarms"]]
    parts += map(_format_table, tables.changes(explanation))
    parts += explanation["findings"]
    if rate := explanation["steps_per_second"]:
        parts.append(f"Layout: {explanation['layout']}, at {rate:,.0f} env steps/s.")
    parts += map(_format_table, tables.times(explanation))
    if trace is not None:
        parts.append(f"Wrote {trace}.")
    return "\n\n".join(parts)


def describe_scale(study: Mapping[str, Any]) -> str:
    path = shell_quote(study["path"])
    closing = f"Speed-ups are over the first row. For the curves: podrace report {path}"
    return "\n" + "\n\n".join([*map(_format_table, tables.scale(study)), closing])


def _format_table(table: tables.Table) -> str:
    """Return the title, and under it the rows in aligned columns."""
    rows = [table.header, *table.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return "\n  ".join([table.title, *lines])

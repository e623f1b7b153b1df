"""Reads a run's folder for `explain` and the report, even if it is unfinished or damaged."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

import numpy as np

from podrace.config import yaml_reader
from podrace.core.errors import InputError
from podrace.core.spans import SpansByThread
from podrace.diagnosis.explanation import explain
from podrace.diagnosis.facts import RunFacts
from podrace.diagnosis.profile import Profile
from podrace.diagnosis.return_curve import ReturnCurve
from podrace.diagnosis.verdict import RIVALS, USUAL_PATIENCE, judge
from podrace.runs import logs
from podrace.runs.folder import CONFIG, SUMMARY, Run

_UNFINISHED_NOTES = {
    "running": "The run is still going, or was killed.",
    "interrupted": "The run was interrupted.",
    "failed": "The run failed.",
}


class RunRecord:
    """A run's logs and their explanation, which also lists whatever could not be read."""

    def __init__(self, run: Run) -> None:
        self.path = run.path
        self._run = run
        self._unknown: list[str] = []
        self.summary = self._read_summary()
        self.metrics = [
            {name: value for name, value in row.items() if value is not None}
            for row in self._read_rows(logs.METRICS)
        ]
        self.league = self._read_league()
        self.sampled_rounds: dict[int, SpansByThread] = {}
        """The rounds that have raw spans, by their numbers."""
        profile = self._read_profile()
        self.explanation = explain(profile, self._unknown)
        self.explanation["alarms"] = self.summary.get("alarms", [])
        self.learning: dict[str, Any] = self.summary.get("learning") or self._judge_episodes()
        """The verdict on learning, as summary.json has it."""
        self.explanation["learning"] = self.learning

    @property
    def name(self) -> str:
        return self.path.resolve().name

    @property
    def settings(self) -> dict[str, str]:
        """The run's settings as text, by their dotted names."""
        return dict(_flatten(yaml_reader.read_file(self.path / CONFIG).data, ""))

    def _read_summary(self) -> dict[str, Any]:
        if not (self.path / SUMMARY).exists():
            self._unknown.append(f"There is no {SUMMARY}, so the layout and machine are unknown.")
            return {}
        summary = self._run.summary
        if note := _UNFINISHED_NOTES.get(summary.get("status", "")):
            self._unknown.append(f"{note} This covers the rounds that it has logged.")
        return summary

    def _judge_episodes(self) -> dict[str, Any]:
        """Stand in for the verdict of a run whose summary has none."""
        curve, rows = ReturnCurve(), logs.read_rows(self.path / logs.EPISODES)
        role = rows[0].get("role") if rows else None
        rows = [row for row in rows if row.get("role") == role and {"return", "length"} <= set(row)]
        for env_steps, ended in groupby(rows, lambda row: row["env_steps"]):
            returns, lengths = np.array([(row["return"], row["length"]) for row in ended]).T
            curve.add(env_steps, returns, lengths)
        env_steps = rows[-1]["env_steps"] if rows else 0
        verdict = RIVALS if self.league else judge(curve, env_steps, None, USUAL_PATIENCE, None)
        return verdict._asdict() | {"changes": []}

    def _read_league(self) -> dict[str, Any] | None:
        try:
            return self._run.league
        except InputError as error:
            self._unknown.append(f"The ratings are left out. {error}")
            return None

    def _read_rows(self, name: str) -> list[dict[str, Any]]:
        rows, unread_bytes = logs.read_with_remainder(self.path / name)
        if unread_bytes:
            self._unknown.append(
                f"{name} has a half-written line. The {unread_bytes:,} bytes from there on are "
                "left out."
            )
        return rows

    def _read_profile(self) -> Profile | None:
        if not self.summary:
            return None
        try:
            profile = Profile(RunFacts.from_json(self.summary["workload"]))
            self._add_rounds(profile)
        except (KeyError, TypeError, ValueError):
            self._unknown.append(f"{SUMMARY} or {logs.SPANS} is damaged, so the time is unknown.")
            return None
        first_round = profile.facts.first_round
        if first_round > 1:
            self._unknown.append(
                f"The run was resumed. Its time is explained from round {first_round:,}."
            )
        return profile

    def _add_rounds(self, profile: Profile) -> None:
        """Add the rounds since the last resume to the profile, and keep those with raw spans."""
        metrics_by_round = {row.get("round"): row for row in self.metrics}
        for row in self._read_rows(logs.SPANS):
            number = row["round"]
            if number < profile.facts.first_round:
                continue
            threads = logs.threads_of(row)
            profile.add(threads, metrics_by_round.get(number, {"env_steps": row["env_steps"]}))
            if threads["main"].raw:
                self.sampled_rounds[number] = threads


def _flatten(value: Any, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _flatten(inner, f"{name}.{key}".lstrip("."))
    elif isinstance(value, list | tuple):
        yield name, f"[{','.join(map(str, value))}]"
    else:
        yield name, str(value)

"""All that a run's folder can tell, and a list of what it cannot."""

from collections.abc import Iterator, Mapping
from typing import Any

from podrace.config import yaml_reader
from podrace.core.errors import InputError
from podrace.core.spans import Threads
from podrace.diagnosis.explanation import explain
from podrace.diagnosis.facts import RunFacts
from podrace.diagnosis.profile import Profile
from podrace.runs import logs
from podrace.runs.folder import CONFIG, SUMMARY, Run

_UNFINISHED = {
    "running": "The run is still going, or was killed.",
    "interrupted": "The run was interrupted.",
    "failed": "The run failed.",
}


class RunRecord:
    def __init__(self, run: Run) -> None:
        self.path, self._run = run.path, run
        self._unknown: list[str] = []
        self.summary = self._summary()
        self.metrics = [
            {name: value for name, value in row.items() if value is not None}
            for row in self._rows(logs.METRICS)
        ]
        self.sampled: dict[int, Threads] = {}
        """The rounds that have raw spans."""
        self.league = self._league()
        alarms = {"alarms": self.summary.get("alarms", [])}
        self.explanation = explain(self._profile(), self._unknown) | alarms

    @property
    def settings(self) -> dict[str, str]:
        """As text, by their dotted names."""
        return dict(_flatten(yaml_reader.read_file(self.path / CONFIG).data, ""))

    def _summary(self) -> dict[str, Any]:
        if not (self.path / SUMMARY).exists():
            self._unknown.append(f"There is no {SUMMARY}, so the layout and machine are unknown.")
            return {}
        summary = self._run.summary
        if ending := _UNFINISHED.get(summary.get("status", "")):
            self._unknown.append(f"{ending} This covers the rounds that it has logged.")
        return summary

    def _league(self) -> dict[str, Any] | None:
        try:
            return self._run.league
        except InputError as error:
            self._unknown.append(f"The ratings are left out. {error}")
            return None

    def _rows(self, name: str) -> list[dict[str, Any]]:
        rows, unread = logs.read_with_remainder(self.path / name)
        if unread:
            self._unknown.append(
                f"{name} has a half-written line. The {unread:,} bytes from there on are left out."
            )
        return rows

    def _profile(self) -> Profile | None:
        if not self.summary:
            return None
        metrics = {row.get("round"): row for row in self.metrics}
        try:
            profile = Profile(RunFacts.from_json(self.summary["workload"]))
            first = profile.facts.first_round
            for row in self._rows(logs.SPANS):
                if row["round"] >= first:
                    threads = logs.threads_of(row)
                    profile.add(threads, metrics.get(row["round"], {"env_steps": row["env_steps"]}))
                    if threads["main"].raw:
                        self.sampled[row["round"]] = threads
        except (KeyError, TypeError, ValueError):
            self._unknown.append(f"{SUMMARY} or {logs.SPANS} is damaged, so the time is unknown.")
            return None
        if first > 1:
            self._unknown.append(
                f"The run was resumed. Its time is explained from round {first:,}."
            )
        return profile


def _flatten(value: Any, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _flatten(inner, f"{name}.{key}".lstrip("."))
    elif isinstance(value, list | tuple):
        yield name, f"[{','.join(map(str, value))}]"
    else:
        yield name, str(value)

"""Runs a grid of settings over several seeds, and compares the time and samples to each score."""

import hashlib
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from podrace.config.layers import Layer, python_layer, setting_layer, target_layer
from podrace.config.resolve import resolve
from podrace.config.schema import Config
from podrace.config.values import Range
from podrace.config.yaml_writer import NOT_STORED, to_yaml
from podrace.core.errors import InputError
from podrace.core.references import end_an_import
from podrace.runs import folder, logs
from podrace.runs.studies import SCALE
from podrace.studies import grid, statistics
from podrace.studies.goal import RETURN, Arrival, Goal, read_number
from podrace.studies.trial import Trial, pack
from podrace.training.display import PlainLines, Silent

PathLike = str | os.PathLike[str]

_NO_REPORT = python_layer("the study", {"metrics": {"report": False}})


def scale(
    target: Any,
    *,
    vary: Mapping[str, Sequence[Any]] | None = None,
    scores: Sequence[float] | None = None,
    statistic: str = RETURN,
    seeds: int = 5,
    run_dir: PathLike | None = None,
    quiet: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Train every combination of `vary`, such as `{"rollout.envs": [16, 64]}`, on several seeds.

    Returns what is in the folder's scale.json, and its `path`. A second call resumes the first.
    """
    layers = [target_layer(target), python_layer("scale()", settings)]
    note = (Silent() if quiet else PlainLines()).note
    return run_grid(layers, vary or {}, scores, statistic, seeds, run_dir, note)


def run_grid(
    layers: Sequence[Layer],
    axes: Mapping[str, Sequence[Any]],
    scores: Sequence[Any] | None,
    statistic: str,
    seeds: Any,
    run_dir: PathLike | None,
    note: Callable[[str], None],
) -> dict[str, Any]:
    end_an_import()
    config = resolve(layers).config
    goals = [Goal(statistic, it, config.stop.window) for it in _read_scores(scores, config)]
    seeds = read_number(seeds, "--seeds", Range(1, 10_000, whole=True))
    cells = [
        it._replace(layers=[*layers, *it.layers, goals[-1].layer()]) for it in grid.cells(axes)
    ]
    for cell in cells:
        resolve(cell.layers)

    name = folder.slug(config.title)
    path = Path("runs", f"scale-{name}") if run_dir is None else Path(run_dir).expanduser()
    if not (path / SCALE).exists():
        folder.refuse_if_used(path)
    with folder.claimed(folder.create(path, name)):
        study = _Study(path, cells, goals)
        note(f"Running {len(cells) * seeds} runs in {path}. The same command goes on if it stops.")
        # Seeds are the outer loop, so that a machine whose speed drifts favours no cell.
        for seed in range(config.seed, config.seed + seeds):
            for index in range(len(cells)):
                note(study.add(index, seed))
        return study.write() | {"path": path}


def _read_scores(scores: Sequence[Any] | None, config: Config) -> list[float]:
    if scores is None and config.stop.mean_return is not None:
        return [config.stop.mean_return]
    if not isinstance(scores, list | tuple) or not scores:
        raise InputError("List the mean returns to reach, as in --scores 200,475.")
    return sorted({read_number(score, "Each of --scores", Range()) for score in scores})


class _Study:
    def __init__(self, path: Path, cells: list[grid.Cell], goals: list[Goal]) -> None:
        self._path, self._cells, self._goals = path, cells, goals
        self._runs: list[list[dict[str, Any]]] = [[] for _ in cells]
        self._arrivals: list[list[list[Arrival]]] = [[] for _ in cells]
        if not (path / SCALE).exists():
            self.write()

    def add(self, index: int, seed: int) -> str:
        """Make the run unless the folder has it, and return a line about it."""
        label, layers = self._cells[index]
        layers = [*layers, setting_layer("--seeds", "seed", seed)]
        digest = _digest(label, resolve(layers).config, self._goals[0])
        name = f"{folder.slug(label)}-seed{seed}-{digest}"
        run, failure = self._path / name, None
        if not (kept := self._answers(run)):
            shutil.rmtree(run, ignore_errors=True)
            with Trial([_NO_REPORT, *layers], run) as trial:
                trial.wait()
                failure = trial.failure()
            if isinstance(failure, InputError):
                raise InputError(f"{label}: {failure}")
        arrivals = self._arrivals_of(run)
        self._arrivals[index].append(arrivals)
        entry = {"path": name, "seed": seed, "status": "failed" if failure else "finished"}
        for unit, values in zip(Arrival._fields, zip(*arrivals, strict=True), strict=True):
            entry[unit] = [*map(statistics.finite, values)]
        self._runs[index].append(entry)
        if not kept:
            self.write()
        seconds, steps = arrivals[-1]
        news = f"{seconds:,.1f} s, {steps:,} steps" if statistics.finite(seconds) else "never"
        news = f"failed. {failure}" if failure else news + " (kept from before)" * kept
        return f"{label}, seed {seed}: {news}"

    def write(self) -> dict[str, Any]:
        cells = [
            {"label": cell.label, "runs": runs, "scores": self._results(index)}
            for index, (cell, runs) in enumerate(zip(self._cells, self._runs, strict=True))
        ]
        statistic, _, window = self._goals[0]
        scores = [goal.score for goal in self._goals]
        study = {"statistic": statistic, "scores": scores, "window": window, "cells": cells}
        folder.write_json(self._path / SCALE, study)
        return study

    def _arrivals_of(self, run: Path) -> list[Arrival]:
        metrics = logs.read_rows(run / logs.METRICS)
        return [goal.arrival(metrics) for goal in self._goals]

    def _answers(self, run: Path) -> bool:
        """One that was cut short starts again, as a resume would change its time and episodes."""
        summary = folder.read_json(run / folder.SUMMARY) if (run / folder.SUMMARY).exists() else {}
        if summary.get("status") != "finished":
            return False
        at_a_score = summary["stop_reason"].startswith(f"{self._goals[0].statistic} >=")
        return not at_a_score or self._arrivals_of(run)[-1] != Arrival()

    def _results(self, index: int) -> list[dict[str, Any]]:
        def columns(cell: int, score: int) -> list[tuple[float, ...]]:
            return list(zip(*(run[score] for run in self._arrivals[cell]), strict=True))

        results: list[dict[str, Any]] = []
        for score in range(len(self._goals)):
            if not self._arrivals[index]:
                results.append({"reached": 0})
                continue
            seconds, steps = own = columns(index, score)
            results.append(
                {
                    "reached": sum(statistics.finite(it) is not None for it in seconds),
                    "seconds": statistics.estimate(seconds),
                    "env_steps": statistics.estimate(steps),
                    "versus_first": _versus(columns(0, score), own) if index else None,
                }
            )
        return results


def _versus(first: list[tuple[float, ...]], own: list[tuple[float, ...]]) -> dict[str, Any]:
    time, samples = map(statistics.compare, first, own)
    throughput = time["speedup"] and time["speedup"] / samples["speedup"]
    return time | {"throughput": throughput, "sample_efficiency": samples["speedup"]}


def _digest(label: str, config: Config, goal: Goal) -> str:
    """Of all the settings but the score to stop at. Two lambdas look alike in YAML."""
    score = {RETURN: None} if goal.statistic == RETURN else {"when": (goal.statistic,)}
    config = config.model_copy(update={"stop": config.stop.model_copy(update=score)})
    text = label + to_yaml(config)
    unnamed = pack(config.model_dump()) if NOT_STORED in text else b""
    return hashlib.sha256(text.encode(errors="backslashreplace") + unnamed).hexdigest()[:8]

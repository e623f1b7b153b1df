"""Runs a grid of settings over several seeds, and compares the time and samples to each score."""

import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from podrace.config.layers import Layer, python_layer, setting_layer
from podrace.config.resolve import resolve
from podrace.config.schema import Config
from podrace.config.values import Range
from podrace.config.yaml_writer import NOT_STORED, to_yaml
from podrace.core.errors import InputError, PodraceError
from podrace.core.working_folder import absolute_path
from podrace.runs import folder, logs
from podrace.runs.files import remove
from podrace.runs.studies import SCALE
from podrace.studies import grid, statistics
from podrace.studies.goal import MEAN_RETURN, Goal, TimeToScore
from podrace.studies.options import read_number, read_scores
from podrace.studies.trial import TrialProcess, pickle_settings, running_study

_NO_REPORT = python_layer("the study", {"metrics": {"report": False}})


@running_study()
def run_grid(
    layers: Sequence[Layer],
    axes: Mapping[str, Sequence[Any]],
    scores: Sequence[Any] | None,
    statistic: str,
    seeds: int | str,
    run_dir: str | os.PathLike[str] | None,
    note: Callable[[str], None],
) -> dict[str, Any]:
    """Train each cell of the grid on each seed. Return the contents of scale.json, and its `path`.

    `note` is called with each line of progress.
    """
    path = None if run_dir is None else absolute_path(run_dir)
    default_parent = absolute_path("runs")
    grid_cells = list(grid.cells(axes))
    config = resolve(layers).config
    scores = read_scores(scores, default=config.stop.mean_return)
    goals = [Goal(statistic, score, config.stop.window) for score in scores]
    num_seeds = read_number(seeds, "--seeds", Range(1, 10_000, whole=True))
    cells = [
        grid.Cell(cell.label, [*layers, *cell.layers, goals[-1].stop_layer()])
        for cell in grid_cells
    ]
    for cell in cells:
        resolve(cell.layers)  # Refuse a bad setting before anything runs.

    name = folder.slug(config.title)
    path = path or default_parent / f"scale-{name}"
    if not (path / SCALE).exists():
        folder.refuse_if_used(path)
    with folder.claimed(folder.create(path, name)):
        study = _GridStudy(path, cells, goals)
        num_runs = len(cells) * num_seeds
        note(f"Running {num_runs} runs in {path}. The same command goes on if it stops.")
        # Seeds are the outer loop, so that a machine whose speed drifts favours no cell.
        for seed in range(config.seed, config.seed + num_seeds):
            for cell_index in range(len(cells)):
                note(study.add_run(cell_index, seed))
        return study.write() | {"path": path}


class _GridStudy:
    """The runs of a grid so far, and the scale.json that describes them."""

    def __init__(self, path: Path, cells: list[grid.Cell], goals: list[Goal]) -> None:
        self._path = path
        self._cells = cells
        self._goals = goals
        self._entries: list[list[dict[str, Any]]] = [[] for _ in cells]
        """For each cell, what scale.json says about each of its runs."""
        self._times: list[list[list[TimeToScore]]] = [[] for _ in cells]
        """Indexed by cell, run and goal."""
        if not (path / SCALE).exists():
            self.write()

    def add_run(self, cell_index: int, seed: int) -> str:
        """Train a cell on one seed, unless the folder has that run. Return a line about it."""
        cell = self._cells[cell_index]
        layers = [*cell.layers, setting_layer("--seeds", "seed", seed)]
        digest = _settings_digest(cell.label, resolve(layers).config, self._goals[0])
        run = self._path / f"{folder.slug(cell.label)}-seed{seed}-{digest}"
        reused = self._is_reusable(run)
        failure = None if reused else _train(layers, run)
        if isinstance(failure, InputError):
            raise InputError(f"{cell.label}: {failure}")

        times = self._read_times(run)
        self._times[cell_index].append(times)
        self._entries[cell_index].append(
            {
                "path": run.name,
                "seed": seed,
                "status": "failed" if failure else "finished",
                "seconds": [statistics.finite_or_none(time.seconds) for time in times],
                "env_steps": [statistics.finite_or_none(time.env_steps) for time in times],
            }
        )
        if not reused:
            self.write()
        return f"{cell.label}, seed {seed}: {_describe(times[-1], failure, reused=reused)}"

    def write(self) -> dict[str, Any]:
        """Write scale.json, and return its contents."""
        cells = [
            {
                "label": cell.label,
                "runs": self._entries[index],
                "scores": [self._summarize(index, goal) for goal in range(len(self._goals))],
            }
            for index, cell in enumerate(self._cells)
        ]
        study = {
            "statistic": self._goals[0].statistic,
            "scores": [goal.score for goal in self._goals],
            "window": self._goals[0].window,
            "cells": cells,
        }
        folder.write_json(self._path / SCALE, study)
        return study

    def _read_times(self, run: Path) -> list[TimeToScore]:
        metrics = logs.read_rows(run / logs.METRICS)
        return [goal.time_to_score(metrics) for goal in self._goals]

    def _is_reusable(self, run: Path) -> bool:
        """Return whether an earlier call finished this run, and did not stop it at a lower score.

        An unfinished run starts again, because a resume would change its time and its episodes.
        """
        summary = folder.read_json(run / folder.SUMMARY) if (run / folder.SUMMARY).exists() else {}
        if summary.get("status") != "finished":
            return False
        stopped_at_score = summary["stop_reason"].startswith(f"{self._goals[0].statistic} >=")
        return not stopped_at_score or self._read_times(run)[-1] != TimeToScore()

    def _summarize(self, cell_index: int, goal_index: int) -> dict[str, Any]:
        """Return how long a cell's runs took to one score, and how the first cell compares."""
        times = [run[goal_index] for run in self._times[cell_index]]
        if not times:
            return {"reached": 0}
        baseline = [run[goal_index] for run in self._times[0]]
        return {
            "reached": sum(statistics.finite_or_none(time.seconds) is not None for time in times),
            "seconds": statistics.estimate([time.seconds for time in times]),
            "env_steps": statistics.estimate([time.env_steps for time in times]),
            "versus_first": _compare(baseline, times) if cell_index else None,
        }


def _train(layers: Sequence[Layer], run: Path) -> PodraceError | None:
    """Train from the start, in place of whatever is in `run`. Return the error if it fails."""
    try:
        remove(run)
    except PodraceError as error:
        return error
    with TrialProcess([_NO_REPORT, *layers], run) as trial:
        trial.wait()
        return trial.failure()


def _describe(time: TimeToScore, failure: PodraceError | None, *, reused: bool) -> str:
    if failure:
        return f"failed. {failure}"
    reached = statistics.finite_or_none(time.seconds)
    text = f"{time.seconds:,.1f} s, {time.env_steps:,} steps" if reached else "never"
    return f"{text} (kept from before)" if reused else text


def _compare(baseline: Sequence[TimeToScore], times: Sequence[TimeToScore]) -> dict[str, Any]:
    """Return the speedup in seconds, and its two factors: throughput and sample efficiency."""
    in_seconds = statistics.compare(
        [time.seconds for time in baseline], [time.seconds for time in times]
    )
    in_steps = statistics.compare(
        [time.env_steps for time in baseline], [time.env_steps for time in times]
    )
    throughput = in_seconds["speedup"] and in_seconds["speedup"] / in_steps["speedup"]
    return in_seconds | {"throughput": throughput, "sample_efficiency": in_steps["speedup"]}


def _settings_digest(label: str, config: Config, goal: Goal) -> str:
    """Hash all the settings except the score to stop at.

    Two lambdas look the same in YAML, so settings that hold one are also hashed as a pickle.
    """
    no_score = {MEAN_RETURN: None} if goal.statistic == MEAN_RETURN else {"when": (goal.statistic,)}
    config = config.model_copy(update={"stop": config.stop.model_copy(update=no_score)})
    text = label + to_yaml(config)
    pickled = pickle_settings(config.model_dump()) if NOT_STORED in text else b""
    return hashlib.sha256(text.encode(errors="backslashreplace") + pickled).hexdigest()[:8]

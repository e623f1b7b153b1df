"""Tunes the time to a score: times the starting config, searches, confirms, and writes a config."""

import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from podrace.config.auto import AUTO, LEARNER_SECTIONS
from podrace.config.layers import Layer
from podrace.config.resolve import resolve, with_auto_by_default
from podrace.config.schema import Config
from podrace.config.values import Range
from podrace.config.yaml_writer import to_data, to_yaml
from podrace.core.errors import InputError, import_extra, shell_quote
from podrace.core.working_folder import absolute_path
from podrace.distributed.machines import Machines
from podrace.envs.source import EnvSource
from podrace.planning.description import describe_learner
from podrace.planning.plan import make_plan
from podrace.runs.files import remove, write_output
from podrace.runs.folder import slug
from podrace.studies.confirmation import Confirmation
from podrace.studies.goal import Goal
from podrace.studies.options import read_budget, read_number
from podrace.studies.runner import TrialResult, TrialRunner, as_assignments, as_layers
from podrace.studies.space import SearchSpace
from podrace.studies.trial import running_study
from podrace.workers.containment import contain_side_effects

PathLike = str | os.PathLike[str]
Note = Callable[[str], None]

_BASELINE_SHARE = 0.2
"""The share of the budget that the starting config's first run may take."""
_BASELINE_MIN_S = 20.0
_FEW_TRIALS = 10
_BUDGET_ADVICE = "Allow about 30 times what one run takes."


@running_study()
def run_tuning(
    target: Layer,
    held: Sequence[Layer],
    score: float | str | None,
    statistic: str,
    budget: float | str,
    out: PathLike | None,
    note: Note,
) -> dict[str, Any]:
    """Search for faster settings, write them to a YAML file, and return the result.

    The search changes no setting that `held` sets. `note` is called with each line of progress.
    """
    out = None if out is None else absolute_path(out)
    default_folder = Path.cwd()
    start = _starting_layers(target, held, note)
    held = [_without_auto(layer) for layer in held]
    config = resolve([*start, *held]).config
    budget_s = read_budget(budget)
    if score is None:
        score = config.stop.mean_return
    if score is None:
        raise InputError("Give the score to reach, with --target-return.")
    goal = Goal(statistic, read_number(score, "--target-return", Range()), config.stop.window)
    layers = [*start, *held, goal.stop_layer()]
    file = _choose_output(out, default_folder, slug(config.title))
    import_extra("optuna", "tune")

    with tempfile.TemporaryDirectory(prefix="podrace-tune-", ignore_cleanup_errors=True) as scratch:
        runner = TrialRunner(layers, goal, config.seed, Path(scratch), budget_s)
        result = _search_and_confirm(runner, config, held, goal, budget_s, note)
    if not result["improved"] and result["trials"] < _FEW_TRIALS:
        result["verdict"] += f" The budget covered only {result['trials']} trials. {_BUDGET_ADVICE}"
    return result | {"path": _write_config(file, layers, result)}


def _starting_layers(target: Layer, held: Sequence[Layer], note: Note) -> list[Layer]:
    """Return the layers below `held`. If podrace would choose the learner, they have its plan."""
    resolved = resolve(with_auto_by_default([target, *held]))
    if not resolved.awaits_choice:
        return [target]
    with contain_side_effects() as (interrupts, reaper):
        source = EnvSource.find(resolved)
        with closing(source.factory):
            plan = make_plan(resolved, source, None, interrupts, reaper, Machines())
    note(next(describe_learner(plan)))
    data = to_data(plan.config)
    data["rollout"]["groups"] = "auto"  # It follows the number of envs, which is searched.
    return [target, Layer("the plan", {name: data[name] for name in LEARNER_SECTIONS})]


def _without_auto(layer: Layer) -> Layer:
    algorithm = layer.data.get("algorithm", {})
    if algorithm.get("name") != AUTO:
        return layer
    others = {key: value for key, value in algorithm.items() if key != "name"}
    return replace(layer, data=layer.data | {"algorithm": others})


def _search_and_confirm(
    runner: TrialRunner,
    config: Config,
    held: Sequence[Layer],
    goal: Goal,
    budget_s: float,
    note: Note,
) -> dict[str, Any]:
    from podrace.studies.search import Search  # It imports Optuna, which may not be installed.

    def is_held(name: str) -> bool:
        key = tuple(name.split("."))
        return any(layer.depth_of(key) == len(key) for layer in held)

    baseline = _run_baseline(runner, budget_s)
    note(f"The starting config: {baseline.describe()}")
    space = SearchSpace(config, baseline.num_envs, is_held)
    search = Search(runner, space, baseline, goal.score, config.seed)
    confirmation = Confirmation(runner, baseline, budget_s)
    try:
        while runner.remaining_s > search.limit_s + confirmation.reserved_s(search.best):
            changes, result = search.step()
            note(f"{' '.join(as_assignments(changes)) or 'No change'}: {result.describe()}")
        return confirmation.run(search.best, note) | {"trials": search.num_trials}
    except KeyboardInterrupt:
        if search.best:
            flags = [f"--set {shell_quote(text)}" for text in as_assignments(search.best.changes)]
            note(f"The best so far, which is not confirmed: {' '.join(flags)}")
        raise


def _run_baseline(runner: TrialRunner, budget_s: float) -> TrialResult:
    limit_s = max(_BASELINE_SHARE * budget_s, min(_BASELINE_MIN_S, budget_s))
    baseline = runner.run({}, limit_s)
    if baseline.failure:
        raise baseline.failure
    return baseline


def _choose_output(out: PathLike | None, default_folder: Path, name: str) -> Path:
    """Return a new file for the tuned config. One that cannot be written is refused at once."""
    if out is None:
        suffixes = (f"-{number}" if number > 1 else "" for number in count(1))
        candidates = (default_folder / f"tuned-{name}{suffix}.yaml" for suffix in suffixes)
        file = next(path for path in candidates if not path.exists())
    else:
        file = Path(out)
    if file.suffix.lower() not in (".yaml", ".yml") or file.exists():
        raise InputError(f"--out must name a new .yaml file, which {file} is not.")
    write_output(file, "", replaces="")
    remove(file)
    return file


def _write_config(file: Path, layers: Sequence[Layer], result: dict[str, Any]) -> Path:
    """Write the winner's config if it was confirmed, and else the starting one. Return the file."""
    changes = result["changes"] if result["improved"] else {}
    lines = [result["verdict"], *(f"Changed: {text}" for text in as_assignments(changes))]
    comments = "".join(f"# {line}\n" for line in lines)
    if file.exists():  # Someone made it during the search.
        file = _choose_output(None, file.parent, file.stem.removeprefix("tuned-"))
    config = resolve([*layers, *as_layers(changes)]).config
    write_output(file, comments + to_yaml(config), replaces=comments)
    return file

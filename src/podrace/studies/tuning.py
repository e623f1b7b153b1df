"""Tunes the time to a score, checks the winner on fresh seeds, and writes it down."""

import json
import math
import os
import re
import shlex
import tempfile
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from podrace.config.layers import Layer, python_layer, target_layer
from podrace.config.resolve import resolve
from podrace.config.values import Range
from podrace.config.yaml_writer import to_yaml
from podrace.core.errors import InputError, import_extra
from podrace.core.references import end_an_import
from podrace.runs.files import write_output
from podrace.runs.folder import slug
from podrace.studies import statistics
from podrace.studies.goal import RETURN, Goal, read_number
from podrace.studies.search import Attempt, Candidate, Changes, Runner, Search, as_layers
from podrace.studies.space import Space
from podrace.training.display import PlainLines, Silent

PathLike = str | os.PathLike[str]
Note = Callable[[str], None]

_FIRST_SHARE = 0.2
"""Of the budget, for the starting config's first run."""
_FIRST_LEAST_S = 20.0
_ENOUGH = "Allow about 30 times what one run takes."
_FEW_TRIALS, _PAIRS, _MOST_PAIRS = 10, 5, 10
_UNITS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


def tune(
    target: Any,
    *,
    target_return: float | None = None,
    statistic: str = RETURN,
    budget: float | str = "10m",
    out: PathLike | None = None,
    quiet: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Search for the settings that reach `target_return` soonest, and write them to a YAML file.

    `budget` is in seconds, or like "10m". `settings` are held as they are given.
    """
    held = [python_layer("tune()", settings)]
    note = (Silent() if quiet else PlainLines()).note
    return run_tuning(target_layer(target), held, target_return, statistic, budget, out, note)


def run_tuning(
    target: Layer,
    held: Sequence[Layer],
    score: Any,
    statistic: str,
    budget: float | str,
    out: PathLike | None,
    note: Note,
) -> dict[str, Any]:
    end_an_import()
    config, budget_s = resolve([target, *held]).config, read_budget(budget)
    if (score := config.stop.mean_return if score is None else score) is None:
        raise InputError("Give the score to reach, with --target-return.")
    goal = Goal(statistic, read_number(score, "--target-return", Range()), config.stop.window)
    layers = [target, *held, goal.layer()]
    file = _unused(out, slug(config.title))
    optuna = import_extra("optuna", "tune")
    optuna.logging.set_verbosity(optuna.logging.WARNING)

    def is_held(name: str) -> bool:
        return any(layer.depth_of(tuple(name.split("."))) == 2 for layer in held)

    with tempfile.TemporaryDirectory(prefix="podrace-tune-") as scratch:
        runner = Runner(layers, goal, config.seed, Path(scratch), budget_s)
        start = runner.attempt({}, max(_FIRST_SHARE * budget_s, min(_FIRST_LEAST_S, budget_s)))
        if start.failure:
            raise start.failure
        note(f"The starting config: {_news(start)}")
        search = Search(
            optuna, runner, Space(config, start.envs, is_held), start, goal.score, config.seed
        )
        try:
            while runner.left_s > search.limit_s + _reserve_s(start, search.best, budget_s):
                changes, attempt = search.step()
                note(f"{' '.join(_assignments(changes)) or 'No change'}: {_news(attempt)}")
            result = _confirm(runner, start, search.best, budget_s, note)
        except KeyboardInterrupt:
            if search.best:
                flags = [word for it in _assignments(search.best.changes) for word in ("--set", it)]
                note(f"The best so far, which is not confirmed: {shlex.join(flags)}")
            raise
    if not result["improved"] and search.trials < _FEW_TRIALS:
        result["verdict"] += f" The budget covered only {search.trials} trials. {_ENOUGH}"

    kept = result["changes"] if result["improved"] else {}
    lines = [result["verdict"], *(f"Changed: {text}" for text in _assignments(kept))]
    comments = "".join(f"# {line}\n" for line in lines)
    file = file if not file.exists() else _unused(None, file.stem.removeprefix("tuned-"))
    tuned = resolve([*layers, *as_layers(kept)]).config
    write_output(file, comments + to_yaml(tuned), replaces=comments)
    return result | {"trials": search.trials, "path": file}


def read_budget(budget: float | str) -> float:
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]*)\s*", str(budget).lower())
    if not match or match[2] not in _UNITS or not float(match[1]):
        raise InputError(f"--budget must be a time such as 90s, 10m or 2h; it is {budget!r}.")
    return float(match[1]) * _UNITS[match[2]]


def _unused(out: PathLike | None, name: str) -> Path:
    """A place that cannot be written to is refused now, and not after the search."""
    names = (Path(f"tuned-{name}{f'-{n}' * (n > 1)}.yaml") for n in count(1))
    file = next(it for it in names if not it.exists()) if out is None else Path(out).expanduser()
    if file.suffix.lower() not in (".yaml", ".yml") or file.exists():
        raise InputError(f"--out must name a new .yaml file, which {file} is not.")
    write_output(file, "", replaces="")
    file.unlink()
    return file


def _limit_s(best: Candidate, budget_s: float) -> float:
    """Return when a confirming run is cut off."""
    return max(3 * best.typical_s, budget_s / (3 * _PAIRS))


def _pair_s(start: Attempt, best: Candidate | None, budget_s: float) -> float:
    return min(start.spent_s, _limit_s(best, budget_s)) + best.typical_s + 2 if best else 0.0


def _reserve_s(start: Attempt, best: Candidate | None, budget_s: float) -> float:
    return min(_PAIRS * _pair_s(start, best, budget_s), budget_s / 2)


def _confirm(
    runner: Runner, start: Attempt, best: Candidate | None, budget_s: float, note: Note
) -> dict[str, Any]:
    """The search's times for its winner are partly luck, so none of them is used here."""
    before: list[float] = []
    after: list[float] = []
    limit_s, pair_s = _limit_s(best, budget_s) if best else 0.0, _pair_s(start, best, budget_s)
    while best and len(after) < _MOST_PAIRS and runner.left_s > pair_s / 2:
        seed = next(runner.seeds)
        old, new = (runner.attempt(changes, limit_s, seed) for changes in ({}, best.changes))
        before, after = [*before, old.seconds], [*after, new.seconds]
        note(f"Fresh seed {seed}: the starting config, {_news(old)}; the winner, {_news(new)}")

    found = statistics.compare(before, after) if after else {"speedup": None, "verdict": None}
    improved = found["verdict"] == statistics.FASTER
    if best is None:
        verdict = "Found nothing better: no other settings reached the score in time."
    elif not after:
        verdict = "Found nothing better: the budget left no time to confirm a winner."
    else:
        old_s, new_s = (statistics.estimate(it)["median"] for it in (before, after))
        was, now = (f"{s:,.1f} s" if s else f"over {limit_s:,.1f} s" for s in (old_s, new_s))
        medians = f"{now} against {was}, at the median of {len(after)} fresh seeds"
        gain = (
            f"{found['speedup']:.2f}" if old_s and new_s else f"Over {limit_s / (new_s or 1):.2f}"
        )
        verdict = (
            f"{gain} times as fast to the score: {medians}."
            if improved
            else f"Found nothing better. The best trial took {medians}: {found['verdict']}."
        )
    seconds = {"starting_seconds": before, "tuned_seconds": after}
    return {
        "verdict": verdict,
        "improved": improved,
        "speedup": found["speedup"],
        "changes": dict(best.changes) if best else {},
        **{name: [*map(statistics.finite, values)] for name, values in seconds.items()},
    }


def _assignments(changes: Changes) -> list[str]:
    return [f"{name}={json.dumps(it, separators=(',', ': '))}" for name, it in changes.items()]


def _news(attempt: Attempt) -> str:
    if attempt.seconds < math.inf:
        return f"{attempt.seconds:,.1f} s"
    if attempt.failure:
        return f"failed: {str(attempt.failure).splitlines()[-1]}"
    reached = f" at a score of {attempt.returns[-1]:,.4g}" if attempt.returns else ""
    return f"{'pruned' if attempt.pruned else 'not there'} after {attempt.spent_s:,.1f} s{reached}"

"""The public functions. Each one passes its arguments to the package that does the work.

Imports are inside the functions, so that `import podrace` is quick and loads no JAX.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import podrace  # Annotations name its classes, which then load only if someone reads the hints.

PathLike = str | os.PathLike[str]
Callback = Callable[["podrace.Progress"], Any]


def train(
    target: Any,
    *,
    run_dir: PathLike | None = None,
    init_from: PathLike | None = None,
    callback: Callback | Sequence[Callback] | None = None,
    quiet: bool = False,
    **settings: Any,
) -> podrace.Run:
    """Train an agent, and return its run.

    `target` is a YAML file, an env's name, or a function that makes an env. `settings` are the
    config's top-level keys, such as `seed=0` or `stop={"steps": 100_000}`. `init_from` is a run or
    a checkpoint file whose weights to start from. `callback` gets a `Progress` after each round.
    On Ctrl-C the run is saved, and then KeyboardInterrupt is raised.
    """
    from podrace.config.layers import python_layer, target_layer
    from podrace.training.display import plain_display
    from podrace.training.launch import start_run

    layers = [target_layer(target), python_layer("train()", settings)]
    display = plain_display(quiet=quiet)
    return start_run(layers, run_dir, init_from, callback, display, auto_by_default=True)


def resume(
    path: PathLike,
    *,
    env: Any = None,
    callback: Callback | Sequence[Callback] | None = None,
    quiet: bool = False,
    **settings: Any,
) -> podrace.Run:
    """Continue a run from its latest checkpoint. `stop["steps"]` is a total, not an increment.

    `env` replaces the stored env, which a run needs if no file can name its own, as with a lambda.
    """
    from podrace.config.layers import python_layer
    from podrace.training.display import plain_display
    from podrace.training.launch import resume_run

    if env is not None:
        settings["env"] = env
    changes = [python_layer("resume()", settings)]
    return resume_run(path, changes, callback, plain_display(quiet=quiet))


def evaluate(
    path: PathLike,
    *,
    episodes: int | None = None,
    checkpoint: str | int = "latest",
    stochastic: bool | None = None,
    against: Any = None,
    env: Any = None,
    render: bool = False,
    video: PathLike | None = None,
    record: PathLike | None = None,
    trace: PathLike | None = None,
    **settings: Any,
) -> podrace.Evaluation:
    """Play episodes with a run's policy, in this process. Defaults come from its `eval` settings.

    `env` replaces the stored env. `render` opens the env's window; `video` names an .mp4 or .gif
    to write. `against` is an opponent to play from each seat, or a list of them: "random", a
    function, or a run, checkpoint or snapshot. `settings` override the run's config, as in `train`.
    `record` names a file for what the policy saw and did, from which another run can learn.
    `trace` names a CSV file for every step: an FMU's variables, or else observations and actions.
    """
    from podrace.config.layers import python_layer
    from podrace.evaluation.evaluate import evaluate_run

    options = {"episodes": episodes, "stochastic": stochastic, "against": against}
    shorthand = {"eval": {name: value for name, value in options.items() if value is not None}}
    if env is not None:
        shorthand["env"] = env
    changes = [python_layer("evaluate()", settings), python_layer("evaluate()", shorthand)]
    return evaluate_run(path, changes, checkpoint, render, video, record, trace)


def load(
    path: PathLike,
    *,
    checkpoint: str | int = "latest",
    role: str | None = None,
    network: Any = None,
) -> podrace.Policy:
    """Return the policy in a run folder or a checkpoint file. The env is not needed.

    `checkpoint` is "latest", "best" or a step. `role` is needed where there are several. Loading
    imports no code that a file names, so a run's `network.custom` must either be imported already
    or be given as `network`: the class, or a reference such as "nets.py:MyNet".
    """
    from podrace.evaluation.evaluate import load_policy

    return load_policy(path, checkpoint=checkpoint, role=role, network=network)


def check(target: Any, *, steps: int = 2000, **settings: Any) -> podrace.CheckReport:
    """Play up to `steps` random steps, and report the env's problems and its speed.

    It runs in a worker, so that a crash is a finding, unless `layout={"workers": 0}`.
    """
    from podrace.config.layers import python_layer, target_layer
    from podrace.planning.env_check import check_layers

    return check_layers([target_layer(target), python_layer("check()", settings)], steps)


def explain(path: PathLike, *, trace: PathLike | None = None) -> dict[str, Any]:
    """Say where a run's time went, and what would speed it up. It may still be going.

    `trace` is a file to write the sampled spans to, for Perfetto.
    """
    from podrace.report.explain import explain as explain_run

    return explain_run(path, trace=trace)


def write_report(*paths: PathLike, out: PathLike | None = None) -> Path:
    """Write one HTML file for some runs, or folders made by `scale`, and return its path.

    By default it is report.html: in the folder if there is one, and else in the current one.
    """
    from podrace.report.explain import write_report as write_page

    return write_page(*paths, out=out)


def export_onnx(
    path: PathLike,
    out: PathLike | None = None,
    *,
    unity: bool = False,
    godot: bool = False,
    checkpoint: str | int = "latest",
    role: str | None = None,
    network: Any = None,
) -> dict[str, Path]:
    """Write the policy in a run folder or a checkpoint file as ONNX. Return each role's file.

    `out` is a file or a folder, and by default policy.onnx in the run's. Without a `role`, each of
    several gets a file that ends in its name. `unity` makes a model for Unity's ML-Agents package,
    and `godot` one for the Godot RL Agents plugin. `checkpoint` and `network` are as in `load`.
    """
    from podrace.export.files import export_onnx as export_run

    return export_run(
        path, out, unity=unity, godot=godot, checkpoint=checkpoint, role=role, network=network
    )


def scale(
    target: Any,
    *,
    vary: Mapping[str, Sequence[Any]] | None = None,
    scores: Sequence[float] | None = None,
    statistic: str = "mean_return",
    seeds: int = 5,
    run_dir: PathLike | None = None,
    quiet: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Train every combination of `vary`, such as `{"rollout.envs": [16, 64]}`, on several seeds.

    Returns what is in the folder's scale.json, and its `path`. A second call resumes the first.
    """
    from podrace.config.layers import python_layer, target_layer
    from podrace.studies.scaling import run_grid
    from podrace.training.display import plain_display

    layers = [target_layer(target), python_layer("scale()", settings)]
    note = plain_display(quiet=quiet).note
    return run_grid(layers, vary or {}, scores, statistic, seeds, run_dir, note)


def tune(
    target: Any,
    *,
    target_return: float | None = None,
    statistic: str = "mean_return",
    budget: float | str = "10m",
    out: PathLike | None = None,
    quiet: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Search for the settings that reach `target_return` soonest, and write them to a YAML file.

    `budget` is in seconds, or like "10m". `settings` are held as they are given.
    """
    from podrace.config.layers import python_layer, target_layer
    from podrace.studies.tuning import run_tuning
    from podrace.training.display import plain_display

    held = [python_layer("tune()", settings)]
    note = plain_display(quiet=quiet).note
    return run_tuning(target_layer(target), held, target_return, statistic, budget, out, note)

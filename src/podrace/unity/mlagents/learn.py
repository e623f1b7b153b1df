"""Starts, resumes or plays a run, as the flags of `mlagents-learn` ask."""

import secrets
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from podrace.config.layers import Layer, assignment_layers, file_layer, python_layer, setting_layer
from podrace.config.resolve import resolve
from podrace.core.errors import InputError
from podrace.runs.folder import Run
from podrace.runs.stored import open_checkpoint, stored_layers
from podrace.training.display import Display
from podrace.training.launch import resume_run, start_run
from podrace.unity.mlagents.flags import flag_of
from podrace.unity.mlagents.reading import read_options
from podrace.unity.mlagents.results import RUN_LOGS, Results, holds_results
from podrace.unity.mlagents.schema import Options
from podrace.unity.mlagents.translation import LEARN

_SAVING = "checkpoint_settings"


def learn(given: Mapping[str, Any], display: Display) -> None:
    """`given` is what `flags.parser` read."""
    layers = _layers(given)
    options = read_options(layers)
    saving = options.checkpoint_settings
    if Path(saving.run_id).name in ("", ".."):
        raise InputError(f"--run-id must name a folder; it is {saving.run_id!r}.")
    run = Path(saving.results_dir, saving.run_id).expanduser()
    source = (
        saving.initialize_from and Path(saving.results_dir, saving.initialize_from).expanduser()
    )
    resume = saving.resume or saving.load_model
    if resume and source:  # The command line wins, and on a tie the resume does.
        resume = f"{_SAVING}.resume" in given or f"{_SAVING}.initialize_from" not in given
        warnings.warn(
            f"Of resume and initialize_from, the {'first' if resume else 'second'} holds.",
            stacklevel=1,
        )
    for old in ("torch", "tensorflow", f"{_SAVING}.train_model", f"{_SAVING}.load_model"):
        if old in given:
            effect = "Use --resume." if old.endswith("load_model") else "It has no effect."
            warnings.warn(f"{flag_of(old)} is of an old ML-Agents. {effect}", stacklevel=1)
    if saving.inference:
        _play(
            [Layer(LEARN, {}), *layers], options, run if resume or not source else source, display
        )
        return
    own: dict[str, Any] = {"seed": secrets.randbelow(10_000)}
    if resume:
        if not holds_results(run):
            raise InputError(
                f"There is no run to resume in {run}. Check --run-id, or drop --resume."
            )
        open_checkpoint(run, "latest")
        own["seed"] = resolve(stored_layers(Run(run), []), use_recipe=False).config.seed
    elif holds_results(run) and not saving.force:
        raise InputError(
            f"{run} already holds a run. Continue it with --resume, replace it with --force, or "
            "choose another --run-id."
        )
    logs = {"env": {"kwargs": {"log_folder": str((run / RUN_LOGS).absolute())}}}
    layers = [python_layer(LEARN, own), *layers, python_layer("--run-id", logs)]
    results = Results(options, display.note)
    if resume:
        resume_run(run, layers, None, display, results, whole=True)
    else:
        start_run(layers, run, source or None, None, display, results)


def _layers(given: Mapping[str, Any]) -> list[Layer]:
    """The file, then `--set`, then the flags. The first has a key that marks them as ML-Agents'."""
    path = given["config"] and Path(given["config"]).expanduser()
    first = file_layer(path, "behaviors:") if path else Layer(LEARN, {})
    first.data.setdefault("behaviors", None)
    layers = [first, *assignment_layers(given.get("set", ()))]
    settings = {name: value for name, value in given.items() if "." in name or name == "debug"}
    layers += [setting_layer(flag_of(name), name, value) for name, value in settings.items()]
    if given.get("deterministic"):
        block, options = {"network_settings": {"deterministic": True}}, read_options(layers)
        blocks = {"behaviors": dict.fromkeys(options.behaviors, block)}
        default = (
            {"default_settings": block} if options.default_settings or not options.behaviors else {}
        )
        layers.append(python_layer("--deterministic", blocks | default))
    return layers


def _play(layers: list[Layer], options: Options, run: Path, display: Display) -> None:
    from podrace.evaluation.play import play_until_stopped

    trainers = [*options.behaviors.values()] or [options.trainer("")]
    greedy = {trainer.network_settings.deterministic for trainer in trainers}
    if len(greedy) > 1:
        raise InputError("network_settings.deterministic must be the same for every behavior.")
    play_until_stopped(run, layers, greedy.pop(), display.note)

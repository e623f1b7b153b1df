"""Starts, resumes or plays a run, as the flags of `mlagents-learn` ask."""

import secrets
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from podrace.config.auto import AUTO
from podrace.config.layers import (
    Layer,
    assignment_layers,
    file_layer,
    merge,
    python_layer,
    setting_layer,
)
from podrace.config.resolve import resolve
from podrace.core.errors import InputError
from podrace.runs.folder import CONFIG, Run
from podrace.runs.loading import open_checkpoint, stored_layers
from podrace.training.display import Display
from podrace.training.launch import resume_run, start_run
from podrace.unity.image_order import stored_image_options
from podrace.unity.mlagents.flags import flag_of
from podrace.unity.mlagents.reading import read_options
from podrace.unity.mlagents.results import RUN_LOGS, ResultsWriter, holds_results
from podrace.unity.mlagents.schema import CheckpointSettings, Options
from podrace.unity.mlagents.translation import LEARN_COMMAND

_ADVICE_FOR_OLD_FLAGS = {
    "torch": "It has no effect.",
    "tensorflow": "It has no effect.",
    "checkpoint_settings.train_model": "It has no effect.",
    "checkpoint_settings.load_model": "Use --resume.",
}


def learn(arguments: Mapping[str, Any], display: Display) -> None:
    """Run `podrace-learn` with the `arguments` that `flags.build_parser` parsed."""
    layers = _read_layers(arguments)
    options = read_options(layers)
    settings = options.checkpoint_settings
    if Path(settings.run_id).name in ("", ".."):
        raise InputError(f"--run-id must name a folder; it is {settings.run_id!r}.")
    run = Path(settings.results_dir, settings.run_id).expanduser()
    init_from = None
    if settings.initialize_from:
        init_from = Path(settings.results_dir, settings.initialize_from).expanduser()
    resume = _should_resume(settings, arguments)
    _warn_of_old_flags(arguments)

    if settings.inference:
        _play(run if resume or init_from is None else init_from, layers, options, display)
    elif resume:
        layers = _training_layers(layers, run, seed=_stored_seed(run))
        layers = _with_stored_image_options(layers, run)
        writer = ResultsWriter(options, display.note)
        resume_run(run, layers, callback=None, display=display, hook=writer, whole=True)
    elif holds_results(run) and not settings.force:
        raise InputError(
            f"{run} already holds a run. Continue it with --resume, replace it with --force, or "
            "choose another --run-id."
        )
    else:
        layers = _training_layers(layers, run, seed=secrets.randbelow(10_000))
        writer = ResultsWriter(options, display.note)
        start_run(layers, run, init_from, callback=None, display=display, hook=writer)


def _read_layers(arguments: Mapping[str, Any]) -> list[Layer]:
    """Return the layers of the file, then of `--set`, then of the other flags."""
    if arguments["config"]:
        first = file_layer(Path(arguments["config"]).expanduser(), example="behaviors:")
    else:
        first = Layer(LEARN_COMMAND, {})
    first.data.setdefault("behaviors", None)  # This key marks the layer as an ML-Agents file.
    layers = [first, *assignment_layers(arguments.get("set", ()))]
    for name, value in arguments.items():
        if "." in name or name == "debug":
            layers.append(setting_layer(flag_of(name), name, value))
    if arguments.get("deterministic"):
        block = {"network_settings": {"deterministic": True}}
        layers.append(_in_every_block("--deterministic", block, read_options(layers)))
    if arguments.get("auto"):
        layers.append(_in_every_block("--auto", {"trainer_type": AUTO}, read_options(layers)))
    return layers


def _in_every_block(flag: str, block: dict[str, Any], options: Options) -> Layer:
    """Add no default block to a file that has none."""
    settings: dict[str, Any] = {"behaviors": dict.fromkeys(options.behaviors, block)}
    if options.default_settings or not options.behaviors:
        settings["default_settings"] = block
    return python_layer(flag, settings)


def _should_resume(settings: CheckpointSettings, arguments: Mapping[str, Any]) -> bool:
    """If `initialize_from` is set too, a flag beats the file, and in a tie the resume wins."""
    resume = settings.resume or settings.load_model
    if resume and settings.initialize_from:
        resume = (
            "checkpoint_settings.resume" in arguments
            or "checkpoint_settings.initialize_from" not in arguments
        )
        warnings.warn(
            f"Of resume and initialize_from, the {'first' if resume else 'second'} holds.",
            stacklevel=1,
        )
    return resume


def _warn_of_old_flags(arguments: Mapping[str, Any]) -> None:
    for name, advice in _ADVICE_FOR_OLD_FLAGS.items():
        if name in arguments:
            warnings.warn(f"{flag_of(name)} is of an old ML-Agents. {advice}", stacklevel=1)


def _stored_seed(run: Path) -> int:
    """Return the seed of the run to resume, or raise InputError if it cannot be resumed."""
    if not holds_results(run):
        raise InputError(f"There is no run to resume in {run}. Check --run-id, or drop --resume.")
    open_checkpoint(run, "latest")  # Its error explains a run that ML-Agents itself made.
    return resolve(stored_layers(Run(run), []), use_recipe=False).config.seed


def _training_layers(layers: list[Layer], run: Path, seed: int) -> list[Layer]:
    """Add a default seed below the user's layers, and the players' log folder above them."""
    logs = {"env": {"kwargs": {"log_folder": str((run / RUN_LOGS).absolute())}}}
    return [python_layer(LEARN_COMMAND, {"seed": seed}), *layers, python_layer("--run-id", logs)]


def _with_stored_image_options(layers: list[Layer], run: Path) -> list[Layer]:
    """Go on reading images as `run` did, except where the user's layers say otherwise."""
    if not (run / CONFIG).is_file():
        return layers
    given = merge(layers).get("env", {}).get("kwargs") or {}
    kept = {key: value for key, value in stored_image_options(run).items() if key not in given}
    return [*layers, Layer(str(run), {"env": {"kwargs": kept}})]


def _play(run: Path, layers: list[Layer], options: Options, display: Display) -> None:
    from podrace.evaluation.evaluate import play_until_stopped

    trainers = [*options.behaviors.values()] or [options.default_trainer]
    deterministic = {trainer.network_settings.deterministic for trainer in trainers}
    if len(deterministic) > 1:
        raise InputError("network_settings.deterministic must be the same for every behavior.")
    layers = _with_stored_image_options(layers, run)
    play_until_stopped(run, [Layer(LEARN_COMMAND, {}), *layers], deterministic.pop(), display.note)

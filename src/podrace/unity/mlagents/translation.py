"""Translates ML-Agents' settings into podrace's, so that tuned values keep their meaning."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from podrace.config.auto import AUTO
from podrace.config.layers import Layer, location_of, merge, python_layer
from podrace.config.schema import MLAGENTS_ACTION_SCALE
from podrace.config.signals import SignalNetwork
from podrace.config.targets import MLAGENTS_CONFIG, UNITY
from podrace.config.yaml_reader import KeyPath
from podrace.core.errors import InputError
from podrace.unity.mlagents import schema
from podrace.unity.mlagents.reading import read_options
from podrace.unity.mlagents.schema import Lesson, Network, Options, Trainer
from podrace.unity.options import PlayerSettings

LEARN_COMMAND = "podrace-learn"
"""The command's name, which is also the source of the layer that it adds."""
_ONLY_FOR_LEARN_COMMAND = {"initialize_from", "resume", "load_model", "inference"}
_RENAMED_SECTIONS = {"behaviors": "roles", "environment_parameters": "parameters"}
_DEFAULT_BLOCK = ("default_settings",)


def translate_layers(layers: Sequence[Layer]) -> Sequence[Layer]:
    """Replace ML-Agents' keys in all layers by one layer of podrace's settings.

    The new layer goes just below the first layer that has such keys, so podrace's own keys in that
    layer and in later ones override it.
    """
    keys = MLAGENTS_CONFIG.keys
    first = next((index for index, layer in enumerate(layers) if layer.data.keys() & keys), None)
    if first is None:
        return layers
    if other_target := next((layer for layer in layers[:first] if "env" in layer.data), None):
        raise InputError(
            f"{layers[first].source}: ML-Agents' keys apply only to an ML-Agents file, and "
            f"{other_target.source} is not one. Use podrace's own key, or podrace-learn with "
            "--resume."
        )
    remaining = [layer.with_only(layer.data.keys() - keys) for layer in layers]
    settings = _Translator(layers).settings(overrides=merge(remaining[first:]))
    translation = python_layer(layers[first].source, settings)
    translation = replace(translation, lines=_translate_lines(layers[first]))
    return [*remaining[:first], translation, *remaining[first:]]


def _translate_lines(layer: Layer) -> dict[KeyPath, int]:
    """Return the line of each behavior and parameter, under podrace's key for it."""
    return {
        (_RENAMED_SECTIONS[str(key[0])], key[1]): line
        for key, line in layer.lines.items()
        if len(key) == 2 and key[0] in _RENAMED_SECTIONS
    }


class _Translator:
    """Translates the settings that may have to be refused with their line.

    The default block, or else the first behavior, becomes the top level. Each behavior becomes a
    role that lists what differs from it.
    """

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers = layers
        self._options = read_options(layers)
        self._is_auto = next(iter(self._trainers().values())).trainer_type == AUTO

    def settings(self, overrides: dict[str, Any]) -> dict[str, Any]:
        """Return podrace's settings. `overrides` is what the higher layers set."""
        self._refuse_settings_of_learn_command()
        options = self._options
        env = options.env_settings
        trainers = self._trainers()
        sections = {key: self._sections(trainer, key) for key, trainer in trainers.items()}
        top_level = next(iter(sections.values()))
        if options.default_settings and options.default_settings.init_path:
            raise self._error((*_DEFAULT_BLOCK, "init_path"), "belongs under each behavior")
        roles: dict[str, dict[str, Any]] = {}
        for name, trainer in options.behaviors.items():
            roles[name] = {
                section: _differences(values, top_level[section], overrides.get(section))
                for section, values in sections["behaviors", name].items()
            }
            if trainer.init_path:
                roles[name]["init_from"] = self._init_path(trainer.init_path)
        settings = {
            "name": Path(env.env_path).stem if env.env_path else "Unity",
            "env": {"id": UNITY.prefix + (env.env_path or ""), "kwargs": _env_kwargs(options)},
            "recipe": False,
            **top_level,
            "roles": roles,
            "only_listed_roles": bool(options.behaviors) and options.default_settings is None,
            "parameters": {
                name: {"lessons": [*map(_lesson, parameter.curriculum)]}
                for name, parameter in options.environment_parameters.items()
            },
            "rollout": {
                "envs": env.num_envs,
                "lag": 1 if any(trainer.threaded for trainer in trainers.values()) else 0,
            },
            "layout": {"devices": self._devices()},
            "stop": {"steps": None},
        }
        if self._is_auto:
            settings["rollout"] = {"envs": env.num_envs}
        if env.seed >= 0:
            settings["seed"] = env.seed
        return settings

    def _refuse_settings_of_learn_command(self) -> None:
        """Other commands would silently ignore them."""
        if any(layer.source == LEARN_COMMAND for layer in self._layers):
            return
        for name, value in self._options.checkpoint_settings:
            if value and name in _ONLY_FOR_LEARN_COMMAND:
                raise self._error(("checkpoint_settings", name), f"is only for {LEARN_COMMAND}")

    def _trainers(self) -> dict[KeyPath, Trainer]:
        """Return each block of trainer settings by its key. The first becomes the top level."""
        options = self._options
        trainers: dict[KeyPath, Trainer] = {}
        if options.default_settings or not options.behaviors:
            trainers[_DEFAULT_BLOCK] = options.default_trainer
        for name, trainer in options.behaviors.items():
            trainers["behaviors", name] = trainer
        return trainers

    def _sections(self, trainer: Trainer, key: KeyPath) -> dict[str, Any]:
        """Return the `algorithm`, `network` and `ghosts` sections for one block."""
        network = trainer.network_settings
        batch_size = trainer.hyperparameters.batch_size
        if network.deterministic and not self._options.checkpoint_settings.inference:
            raise self._error(
                (*key, "network_settings", "deterministic"),
                "is only for --inference, as an agent that never explores learns nothing",
            )
        if network.memory and network.memory.sequence_length > batch_size:
            raise self._error(
                (*key, "network_settings", "memory", "sequence_length"),
                f"cannot be above batch_size, which is {batch_size}",
            )
        if (trainer.trainer_type == AUTO) != self._is_auto:
            raise self._error(
                (*key, "trainer_type"), "must be auto for every behavior, or for none"
            )
        return {
            "algorithm": self._algorithm(trainer, key),
            "network": _memory(network) if self._is_auto else _policy_network(trainer),
            "ghosts": _ghosts(trainer.self_play) if trainer.self_play else None,
        }

    def _algorithm(self, trainer: Trainer, key: KeyPath) -> dict[str, Any]:
        hyper = trainer.hyperparameters
        auxiliary = _auxiliary_learners(trainer)
        extrinsic = trainer.reward_signals.extrinsic
        if extrinsic is None:
            if not any(auxiliary.values()):
                raise self._error((*key, "reward_signals"), "needs at least one signal")
            extrinsic = schema.Signal(strength=0)
        common = {
            "name": trainer.trainer_type,
            "max_transitions": trainer.max_steps,
            "gamma": extrinsic.gamma,
            "reward_scale": extrinsic.strength,
            **auxiliary,
        }
        if self._is_auto:
            return common
        common |= {
            "learning_rate": _schedule(hyper.learning_rate, hyper.learning_rate_schedule, 1e-10),
            "minibatch_size": hyper.batch_size,
        }
        if isinstance(hyper, schema.SACHyperparameters):
            return common | _sac(hyper)
        assert isinstance(hyper, schema.POCAHyperparameters)
        return common | _on_policy(hyper, trainer)

    def _init_path(self, path: str) -> str:
        """With --initialize-from, a bare file name means a file of that run."""
        settings = self._options.checkpoint_settings
        if settings.initialize_from and Path(path).name == path:
            run = Path(settings.results_dir, settings.initialize_from)
            return str(next((file for file in run.glob("*/*") if file.name == path), run / path))
        return path

    def _devices(self) -> str:
        device = self._options.torch_settings.device
        if device is None or device == "cpu":
            return device or "auto"
        if not (match := re.fullmatch(r"cuda(?::(\d))?", device)):
            raise self._error(("torch_settings", "device"), "has to be cpu, cuda or cuda:N")
        return f"a{match[1]}_l{match[1]}" if match[1] else "1gpu"

    def _error(self, key: KeyPath, problem: str) -> InputError:
        name = ".".join(map(str, key))
        return InputError(f"{location_of(self._layers, key)}: {name} {problem}.")


def _differences(
    section: dict[str, Any] | None, top_level: dict[str, Any] | None, overrides: Any
) -> dict[str, Any] | None:
    """Return the settings in which a role's section differs from the top level's.

    A setting in `overrides` is left out, so that a flag for all roles also reaches this one.
    """
    if not (section and top_level):
        return section
    overridden = overrides if isinstance(overrides, dict) else {}
    return {
        name: value
        for name, value in section.items()
        if name not in overridden and (name not in top_level or value != top_level[name])
    }


def _schedule(start: float, decay: schema.Decay, floor: float) -> dict[str, float]:
    """ML-Agents ends a linear schedule at a fixed `floor`, even if that is above its start."""
    return {"start": start, "end": floor if decay == "linear" else start}


def _on_policy(hyper: schema.POCAHyperparameters, trainer: Trainer) -> dict[str, Any]:
    settings = {
        "batch_size": hyper.buffer_size,
        "epochs": hyper.num_epoch,
        "entropy_coef": _schedule(hyper.beta, hyper.beta_schedule, floor=1e-5),
        "clip_range": _schedule(hyper.epsilon, hyper.epsilon_schedule, floor=0.1),
        "gae_lambda": hyper.lambd,
        "horizon": trainer.time_horizon,
        "value_coef": 0.5,
        "per_dimension": True,
        "adam_epsilon": 1e-8,
        "max_grad_norm": None,
        "kl_limit": None,
        "normalize_rewards": False,
    }
    # ML-Agents overwrites the old values with the returns, so its clipping of values has no effect.
    # Only its clipping of the baseline does.
    if trainer.trainer_type == "poca":
        settings["clip_baseline"] = True
    return settings


def _sac(hyper: schema.SACHyperparameters) -> dict[str, Any]:
    signal_steps = hyper.reward_signal_steps_per_update or hyper.steps_per_update
    return {
        "replay_size": hyper.buffer_size,
        "warmup": hyper.buffer_init_steps,
        "updates_per_transition": 1 / hyper.steps_per_update,
        "signal_updates_per_transition": 1 / signal_steps,
        "target_rate": hyper.tau,
        "temperature": hyper.init_entcoef,
        "save_replay": hyper.save_replay_buffer,
    }


def _policy_network(trainer: Trainer) -> dict[str, Any]:
    hyper = trainer.hyperparameters
    settings = _network(trainer.network_settings)
    settings["shared_critic"] = isinstance(hyper, schema.PPOHyperparameters) and hyper.shared_critic
    settings["squash"] = trainer.trainer_type == "sac"
    if settings["squash"]:
        settings["initial_std"] = 1.0
    return settings


def _memory(network: Network) -> dict[str, Any]:
    """Return the only part of a network that `trainer_type: auto` takes from the file."""
    names = ("memory", "memory_size", "sequence_length") if network.memory else ()
    return {name: _network(network)[name] for name in names}


def _network(network: Network) -> dict[str, Any]:
    memory = network.memory or schema.Memory()
    return {
        "style": "mlagents",
        "hidden": [network.hidden_units] * max(1, network.num_layers),
        "activation": "silu",
        "normalize_observations": network.normalize,
        "initial_std": 1 / MLAGENTS_ACTION_SCALE,
        "encoder": network.vis_encode_type,
        "hypernetwork": network.goal_conditioning_type == "hyper",
        "memory": "lstm" if network.memory else None,
        "memory_size": memory.memory_size // 2,  # Theirs counts both halves of the LSTM's state.
        "sequence_length": memory.sequence_length,
    }


def _ghosts(self_play: schema.SelfPlay) -> dict[str, Any]:
    settings = self_play.model_dump(exclude={"play_against_latest_model_ratio"})
    return settings | {"latest_share": min(1, max(0, self_play.play_against_latest_model_ratio))}


def _auxiliary_learners(trainer: Trainer) -> dict[str, Any]:
    """Return the section of each reward signal and of cloning, or None for one that is off."""
    sections = {
        name: _signal(signal) if signal else None
        for name, signal in trainer.reward_signals
        if name != "extrinsic"
    }
    cloning = trainer.behavioral_cloning
    return sections | {"cloning": _cloning(cloning) if cloning else None}


def _signal(signal: schema.Curiosity) -> dict[str, Any]:
    network = signal.network_settings
    if signal.encoding_size and "network_settings" not in signal.model_fields_set:
        network = Network(hidden_units=signal.encoding_size)
    settings = signal.model_dump(exclude={"network_settings", "encoding_size", "demo_path"})
    if isinstance(signal, schema.GAIL):
        settings |= {"demos": signal.demo_path, "two_sided_penalty": True}
    settings["network"] = {
        key: value for key, value in _network(network).items() if key in SignalNetwork.model_fields
    }
    return settings


def _cloning(cloning: schema.Cloning) -> dict[str, Any]:
    decaying = {"start": cloning.strength, "end": 0.0, "steps": cloning.steps}
    return {
        "demos": cloning.demo_path,
        "strength": decaying if cloning.steps else cloning.strength,
        "epochs": cloning.num_epoch or 3,
        "minibatch_size": cloning.batch_size,
        "samples_per_epoch": cloning.samples_per_update or None,
    }


def _env_kwargs(options: Options) -> dict[str, Any]:
    """Return the player's and the engine's settings that differ from their defaults."""
    env = options.env_settings
    kwargs = env.model_dump(include=set(PlayerSettings.model_fields), exclude_defaults=True)
    kwargs |= options.engine_settings.model_dump(exclude_defaults=True)
    if env.env_args:
        kwargs["args"] = list(env.env_args)
    if options.debug:
        kwargs["show_output"] = True
    return kwargs


def _lesson(lesson: Lesson) -> dict[str, Any]:
    settings = {"name": lesson.name, "value": _sampler(lesson.value.sampler_parameters)}
    if (criteria := lesson.completion_criteria) is None:
        return settings
    return settings | {
        "threshold": criteria.threshold,
        "measure": "return" if criteria.measure == "reward" else "progress",
        "role": criteria.behavior,
        "episodes": criteria.min_lesson_length,
        "smoothing": criteria.signal_smoothing,
        "reset": criteria.require_reset,
    }


def _sampler(parameters: schema.SamplerParameters) -> float | dict[str, Any]:
    settings: dict[str, Any]
    match parameters:
        case schema.Constant():
            return parameters.value
        case schema.Uniform():
            settings = {"uniform": [parameters.min_value, parameters.max_value]}
        case schema.Gaussian():
            settings = {"normal": [parameters.mean, parameters.st_dev]}
        case schema.MultiRange():
            settings = {"ranges": parameters.intervals}
    if parameters.seed >= 0:
        settings["seed"] = parameters.seed
    return settings

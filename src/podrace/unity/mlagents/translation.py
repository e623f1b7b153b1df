"""Says in podrace's settings what ML-Agents' mean, so that tuned values carry over."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from podrace.config.layers import MLAGENTS_KEYS, Layer, merge, python_layer
from podrace.config.schema import MLAGENTS_REACH
from podrace.config.signals import SIGNALS, SignalNetwork
from podrace.config.validation import place_of
from podrace.config.yaml_reader import Key
from podrace.core.errors import InputError
from podrace.unity.mlagents import schema
from podrace.unity.mlagents.reading import read_options
from podrace.unity.mlagents.schema import Lesson, Network, Options, Trainer
from podrace.unity.options import UNITY, PlayerSettings

LEARN = "podrace-learn"
"""The source of a layer that that command adds."""
_ONLY_IN_LEARN = ("initialize_from", "resume", "load_model", "inference")
_FLOORS = {"learning_rate": 1e-10, "beta": 1e-5, "epsilon": 0.1}
"""Where a linear schedule ends."""


def translated(layers: Sequence[Layer]) -> Sequence[Layer]:
    """Replace ML-Agents' keys, in whichever layers, by one layer under the first of those."""
    first = next((i for i, it in enumerate(layers) if it.data.keys() & MLAGENTS_KEYS), None)
    if first is None:
        return layers
    if below := next((it for it in layers[:first] if "env" in it.data), None):
        raise InputError(
            f"{layers[first].source}: ML-Agents' keys apply only to an ML-Agents file, and "
            f"{below.source} is not one. Use podrace's own key, or podrace-learn with --resume."
        )
    translation = _Translation(layers)
    rest = [it.only(it.data.keys() - MLAGENTS_KEYS) for it in layers]
    layer = python_layer(layers[first].source, translation.settings(merge(rest[first:])))
    return [*rest[:first], replace(layer, lines=translation.lines(layers[first])), *rest[first:]]


class _Translation:
    """The top level is the default block, or else the first behavior. Roles list what differs."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers, self._options = layers, read_options(layers)

    def settings(self, higher: dict[str, Any]) -> dict[str, Any]:
        """What the `higher` layers set for every role, no role sets for itself."""
        options, env = self._options, self._options.env_settings
        for name in () if any(it.source == LEARN for it in self._layers) else _ONLY_IN_LEARN:
            if getattr(options.checkpoint_settings, name):
                raise self._refuse(("checkpoint_settings", name), f"is only for {LEARN}")
        blocks: dict[Key, Trainer] = {("behaviors", k): it for k, it in options.behaviors.items()}
        if options.default_settings or not blocks:
            blocks = {("default_settings",): options.trainer(""), **blocks}
        whole = {key: self._role(trainer, key) for key, trainer in blocks.items()}
        top = next(iter(whole.values()))
        if options.default_settings and options.default_settings.init_path:
            raise self._refuse(("default_settings", "init_path"), "belongs under each behavior")
        roles = {
            name: {
                section: _differences(own, top[section], higher.get(section))
                for section, own in whole[key].items()
            }
            | ({"init_from": self._init_path(trainer.init_path)} if trainer.init_path else {})
            for name, trainer in options.behaviors.items()
            for key in [("behaviors", name)]
        }
        given = {
            "name": Path(env.env_path).stem if env.env_path else "Unity",
            "env": {"id": UNITY + (env.env_path or ""), "kwargs": _player(options)},
            "recipe": False,
            **top,
            "roles": roles,
            "only_listed_roles": bool(options.behaviors) and options.default_settings is None,
            "parameters": {
                name: {"lessons": [*map(_lesson, parameter.curriculum)]}
                for name, parameter in options.environment_parameters.items()
            },
            "rollout": {
                "envs": env.num_envs,
                "lag": int(any(it.threaded for it in blocks.values())),
            },
            "layout": {"devices": self._devices()},
            "stop": {"steps": None},
        }
        return given | ({"seed": env.seed} if env.seed >= 0 else {})

    def lines(self, layer: Layer) -> dict[Key, int]:
        renamed = {"behaviors": "roles", "environment_parameters": "parameters"}
        return {
            (renamed[str(key[0])], key[1]): line
            for key, line in layer.lines.items()
            if len(key) == 2 and key[0] in renamed
        }

    def _role(self, trainer: Trainer, key: Key) -> dict[str, Any]:
        network, hyper, ghosts = trainer.network_settings, trainer.hyperparameters, None
        if network.deterministic and not self._options.checkpoint_settings.inference:
            raise self._refuse(
                (*key, "network_settings", "deterministic"),
                "is only for --inference, as an agent that never explores learns nothing",
            )
        if network.memory and network.memory.sequence_length > hyper.batch_size:
            place = (*key, "network_settings", "memory", "sequence_length")
            raise self._refuse(place, f"cannot be above batch_size, which is {hyper.batch_size}")
        if play := trainer.self_play:
            ghosts = play.model_dump()
            ghosts["latest_share"] = min(1, max(0, ghosts.pop("play_against_latest_model_ratio")))
        shared = {"shared_critic": getattr(hyper, "shared_critic", False)}
        sac = trainer.trainer_type == "sac"
        shared |= {"squash": sac} | ({"initial_std": 1.0} if sac else {})
        algorithm = self._algorithm(trainer, key)
        return {"algorithm": algorithm, "network": _network(network) | shared, "ghosts": ghosts}

    def _algorithm(self, trainer: Trainer, key: Key) -> dict[str, Any]:
        hyper, extrinsic = trainer.hyperparameters, trainer.reward_signals.extrinsic
        guidance = _guidance(trainer)
        if extrinsic is None and any(guidance.values()):
            extrinsic = schema.Signal(strength=0)
        if extrinsic is None:
            raise self._refuse((*key, "reward_signals"), "needs at least one signal")
        common = {
            "name": trainer.trainer_type,
            "max_transitions": trainer.max_steps,
            "learning_rate": _schedule(hyper, "learning_rate"),
            "gamma": extrinsic.gamma,
            "reward_scale": extrinsic.strength,
            **guidance,
            "minibatch_size": hyper.batch_size,
        }
        if isinstance(hyper, schema.SACHyperparameters):
            return common | _sac(hyper)
        assert isinstance(hyper, schema.POCAHyperparameters)
        return common | {
            "batch_size": hyper.buffer_size,
            "epochs": hyper.num_epoch,
            "entropy_coef": _schedule(hyper, "beta"),
            "clip_range": _schedule(hyper, "epsilon"),
            "gae_lambda": hyper.lambd,
            "horizon": trainer.time_horizon,
            "value_coef": 0.5,
            # ML-Agents stores the returns over the old values, so its clip of values does nothing.
            **({"clip_baseline": True} if trainer.trainer_type == "poca" else {}),
            "per_dimension": True,
            "adam_epsilon": 1e-8,
            "max_grad_norm": None,
            "kl_limit": None,
            "normalize_rewards": False,
        }

    def _init_path(self, path: str) -> str:
        """With --initialize-from, a bare name is a file of that run."""
        saving = self._options.checkpoint_settings
        if saving.initialize_from and Path(path).name == path:
            run = Path(saving.results_dir, saving.initialize_from)
            return str(next((it for it in run.glob("*/*") if it.name == path), run / path))
        return path

    def _devices(self) -> str:
        device = self._options.torch_settings.device
        if device is None or device == "cpu":
            return device or "auto"
        if not (card := re.fullmatch(r"cuda(?::(\d))?", device)):
            raise self._refuse(("torch_settings", "device"), "has to be cpu, cuda or cuda:N")
        return f"a{card[1]}_l{card[1]}" if card[1] else "1gpu"

    def _refuse(self, key: Key, problem: str) -> InputError:
        return InputError(f"{place_of(self._layers, key)}: {'.'.join(map(str, key))} {problem}.")


def _differences(own: Any, top: Any, held: Any) -> Any:
    if not (own and top):
        return own
    free = (name for name in own if not (isinstance(held, dict) and name in held))
    return {name: own[name] for name in free if name not in top or own[name] != top[name]}


def _schedule(hyper: Any, name: str) -> dict[str, float]:
    start, falls = getattr(hyper, name), getattr(hyper, f"{name}_schedule") == "linear"
    return {"start": start, "end": _FLOORS[name] if falls else start}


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


def _network(network: Network) -> dict[str, Any]:
    memory = network.memory or schema.Memory()
    return {
        "style": "mlagents",
        "hidden": [network.hidden_units] * max(1, network.num_layers),
        "activation": "silu",
        "normalize_observations": network.normalize,
        "initial_std": 1 / MLAGENTS_REACH,
        "encoder": network.vis_encode_type,
        "hypernetwork": network.goal_conditioning_type == "hyper",
        "memory": "lstm" if network.memory else None,
        "memory_size": memory.memory_size // 2,
        "sequence_length": memory.sequence_length,
    }


def _guidance(trainer: Trainer) -> dict[str, Any]:
    signals = {name: getattr(trainer.reward_signals, name) for name in SIGNALS}
    cloning = trainer.behavioral_cloning and _cloning(trainer.behavioral_cloning)
    return {name: it and _signal(it) for name, it in signals.items()} | {"cloning": cloning}


def _signal(signal: schema.Curiosity) -> dict[str, Any]:
    network = signal.network_settings
    if signal.encoding_size and "network_settings" not in signal.model_fields_set:
        network = Network(hidden_units=signal.encoding_size)
    given = signal.model_dump(exclude={"network_settings", "encoding_size"})
    given = {"demos" if name == "demo_path" else name: it for name, it in given.items()}
    given |= {"two_sided_penalty": True} if isinstance(signal, schema.GAIL) else {}
    known = SignalNetwork.model_fields
    return given | {"network": {k: it for k, it in _network(network).items() if k in known}}


def _cloning(cloning: schema.Cloning) -> dict[str, Any]:
    fading = {"start": cloning.strength, "end": 0.0, "steps": cloning.steps}
    return {
        "demos": cloning.demo_path,
        "strength": fading if cloning.steps else cloning.strength,
        "epochs": cloning.num_epoch or 3,
        "minibatch_size": cloning.batch_size,
        "samples_per_epoch": cloning.samples_per_update or None,
    }


def _player(options: Options) -> dict[str, Any]:
    env = options.env_settings
    given = env.model_dump(include=set(PlayerSettings.model_fields), exclude_defaults=True)
    given |= options.engine_settings.model_dump(exclude_defaults=True)
    return given | {
        name: it for name, it in (("args", [*env.env_args]), ("show_output", options.debug)) if it
    }


def _lesson(lesson: Lesson) -> dict[str, Any]:
    numbers = lesson.value.sampler_parameters.model_dump()
    seed, kind = numbers.pop("seed"), lesson.value.sampler_type
    if kind == "constant":
        value: Any = numbers["value"]
    else:
        name = {"uniform": "uniform", "gaussian": "normal"}.get(kind, "ranges")
        value = {name: numbers.get("intervals", [*numbers.values()])}
        value |= {"seed": seed} if seed >= 0 else {}
    given = {"name": lesson.name, "value": value}
    if (criteria := lesson.completion_criteria) is None:
        return given
    return given | {
        "threshold": criteria.threshold,
        "measure": "return" if criteria.measure == "reward" else "progress",
        "role": criteria.behavior,
        "episodes": criteria.min_lesson_length,
        "smoothing": criteria.signal_smoothing,
        "reset": criteria.require_reset,
    }

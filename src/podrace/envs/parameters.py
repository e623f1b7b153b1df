"""Draws an env's parameters before each episode, and sets them on the env."""

from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np

from podrace.core.episodes import PARAMETERS
from podrace.core.errors import InputError, suggest
from podrace.core.seeding import RandomStreams
from podrace.core.steps import Samplers
from podrace.envs.games.game import Game, GameStep

_SETTER_METHOD = "set_parameters"


class EnvParameters:
    """The current samplers of a batch of envs. Each env draws from random streams of its own."""

    def __init__(self, samplers: Samplers) -> None:
        self.samplers = samplers

    def configure(self, samplers: Samplers) -> None:
        self.samplers = samplers

    def attach(self, env: Any) -> Any:
        """Return the Gymnasium env or game, changed so that each reset first draws parameters."""
        if not self.samplers:
            return env
        if not isinstance(env, Game):
            return _ParameterWrapper(env, _ParameterSetter(self, env))
        setter = _ParameterSetter(self, env.env)
        reset_game = env.reset

        def reset_with_new_parameters(seed: int | None) -> GameStep:
            env.drawn_parameters = setter.draw_and_set(seed)
            return reset_game(seed)

        env.reset = reset_with_new_parameters  # type: ignore[method-assign]
        return env


class _ParameterSetter:
    """Sets one env's parameters: with its `set_parameters` if it has one, or else as attributes."""

    def __init__(self, env_parameters: EnvParameters, env: Any) -> None:
        self._env_parameters = env_parameters
        self._layers = list(_layers(env))
        self._seed = 0
        self._rngs: dict[tuple[str, int | None], np.random.Generator] = {}

    def draw_and_set(self, seed: int | None) -> dict[str, float]:
        """Return the values by their keys in `info`. A reset's `seed` starts the streams again."""
        if seed is not None:
            self._seed = seed
            self._rngs = {}
        values = {}
        for name, sampler in self._env_parameters.samplers.items():
            if (key := (name, sampler.seed)) not in self._rngs:
                self._rngs[key] = RandomStreams(self._seed).generator("parameter", repr(key))
            values[name] = sampler.draw(self._rngs[key])
        self._set(values)
        return {PARAMETERS + name: value for name, value in values.items()}

    def _set(self, values: Mapping[str, float]) -> None:
        layer = next((env for env in self._layers if hasattr(type(env), _SETTER_METHOD)), None)
        if layer:
            getattr(layer, _SETTER_METHOD)(dict(values))
            return
        for name, value in values.items():
            self._set_attribute(name, value)

    def _set_attribute(self, name: str, value: float) -> None:
        """`name` may be a dotted path. An attribute that is an `int` stays one if it can."""
        path = name.split(".")
        # Start from the innermost layer, because wrappers may forward reads but not writes.
        owner = next((env for env in reversed(self._layers) if hasattr(env, path[0])), None)
        *parents, attribute = path
        for parent in parents:
            owner = getattr(owner, parent, None)
        if not hasattr(owner, attribute):
            known = [key for key in dir(owner or self._layers[-1]) if not key.startswith("_")]
            raise InputError(
                f"parameters.{name}: the env has no such attribute.{suggest(attribute, known)} "
                f"An env may also take its parameters in a method, {_SETTER_METHOD}(values)."
            )
        stays_int = type(getattr(owner, attribute)) is int and value.is_integer()
        setattr(owner, attribute, int(value) if stays_int else value)


class _ParameterWrapper(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gymnasium.Env[Any, Any], setter: _ParameterSetter) -> None:
        super().__init__(env)
        self._setter = setter
        self._drawn: dict[str, float] = {}

    def reset(self, **kwargs: Any) -> Any:
        self._drawn = self._setter.draw_and_set(kwargs.get("seed"))
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Any:
        """Add the parameters to the last step's info. The adapter refuses a malformed result."""
        match result := self.env.step(action):
            case obs, reward, terminated, truncated, {**info} if terminated or truncated:
                return obs, reward, terminated, truncated, info | self._drawn
        return result


def _layers(env: Any) -> Iterator[Any]:
    """Yield an env's wrappers from the outside in, and then the env."""
    while env is not None:
        yield env
        attributes = getattr(env, "__dict__", {})
        inner = next((attributes[name] for name in ("env", "aec_env") if name in attributes), None)
        env = inner if hasattr(inner, "reset") else None

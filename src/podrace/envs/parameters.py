"""Draws an env's parameters before each episode, and sets them on it."""

from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np

from podrace.core.errors import InputError, suggest
from podrace.core.lessons import Samplers
from podrace.core.seeding import RandomStreams
from podrace.envs.games.game import Game, News

METHOD = "set_parameters"


class EnvParameters:
    """The current samplers of some envs. Each env draws from streams of its own."""

    def __init__(self, samplers: Samplers) -> None:
        self.samplers = samplers

    def configure(self, samplers: Samplers) -> None:
        self.samplers = samplers

    def attach(self, env: Any) -> Any:
        """Return a Gymnasium env or a game that draws as it resets."""
        if not self.samplers:
            return env
        if not isinstance(env, Game):
            return _Drawing(env, _Drawer(self, env))
        drawer, reset = _Drawer(self, env.env), env.reset

        def reset_after_drawing(seed: int | None) -> News:
            drawer.draw(seed)
            return reset(seed)

        env.reset = reset_after_drawing  # type: ignore[method-assign]
        return env


class _Drawer:
    def __init__(self, env_parameters: EnvParameters, env: Any) -> None:
        self._env_parameters, self._layers = env_parameters, list(_layers(env))
        self._seed = 0
        self._rngs: dict[tuple[str, int | None], np.random.Generator] = {}

    def draw(self, seed: int | None) -> None:
        if seed is not None:
            self._seed, self._rngs = seed, {}
        values = {}
        for name, sampler in self._env_parameters.samplers.items():
            if (key := (name, sampler.seed)) not in self._rngs:
                self._rngs[key] = RandomStreams(self._seed).generator("parameter", repr(key))
            values[name] = sampler.draw(self._rngs[key])
        self._apply(values)

    def _apply(self, values: Mapping[str, float]) -> None:
        if taker := next((it for it in self._layers if hasattr(type(it), METHOD)), None):
            getattr(taker, METHOD)(dict(values))
            return
        for name, value in values.items():
            first, *rest = name.split(".")
            # Wrappers may pass reads on to what they wrap, and not writes.
            owner = next((it for it in reversed(self._layers) if hasattr(it, first)), None)
            for attribute, following in zip([first, *rest], rest, strict=False):
                owner, first = getattr(owner, attribute, None), following
            if not hasattr(owner, first):
                known = [key for key in dir(owner or self._layers[-1]) if not key.startswith("_")]
                raise InputError(
                    f"parameters.{name}: the env has no such attribute.{suggest(first, known)} "
                    f"An env may also take its parameters in a method, {METHOD}(values)."
                )
            whole = type(getattr(owner, first)) is int and value.is_integer()
            setattr(owner, first, int(value) if whole else value)


class _Drawing(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gymnasium.Env[Any, Any], drawer: _Drawer) -> None:
        super().__init__(env)
        self._drawer = drawer

    def reset(self, **kwargs: Any) -> Any:
        self._drawer.draw(kwargs.get("seed"))
        return self.env.reset(**kwargs)


def _layers(env: Any) -> Iterator[Any]:
    """Yield an env's wrappers from the outside in, and then the env."""
    while env is not None:
        yield env
        held = getattr(env, "__dict__", {})
        inner = next((held[name] for name in ("env", "aec_env") if name in held), None)
        env = inner if hasattr(inner, "reset") else None

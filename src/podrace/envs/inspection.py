"""Wrappers that look at what an env returns before podrace converts it."""

from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from podrace.envs.games.game import Game, Name, News
from podrace.envs.probe import wrapper_warnings


class Inspector:
    """Collects each kind of breach once, with the step at which it was first seen."""

    def __init__(self) -> None:
        self.breaches: dict[str, str] = {}
        self.step = 0

    def wrap(self, env: Any) -> Any:
        self.breaches |= {text: text for text in wrapper_warnings(env)}
        if isinstance(env, Game):
            return _InspectedGame(env, self)
        if isinstance(env, gymnasium.vector.VectorEnv):
            return _InspectedVector(env, self)
        return _Inspected(env, self) if isinstance(env, gymnasium.Env) else env

    def observation(self, space: Any, value: Any, whose: str = "") -> None:
        for kind, detail in _breaches(space, value, "observation"):
            self.note(kind, whose + detail)

    def note(self, kind: str, detail: str) -> None:
        when = f"step {self.step}" if self.step else "the first reset"
        self.breaches.setdefault(kind, f"In {when}, {detail}.")


def _breaches(space: Any, value: Any, name: str) -> Iterator[tuple[str, str]]:
    """A missing entry or a wrong shape is left to the adapter, which refuses both."""
    if isinstance(space, spaces.Dict) and isinstance(value, dict):
        if extra := [key for key in value if key not in space.spaces]:
            yield f"{name} keys", f"{name} has the key {extra[0]!r}, which its space lacks"
        for key in space.spaces.keys() & value.keys():
            yield from _breaches(space[key], value[key], f"{name}[{key!r}]")
    elif isinstance(space, spaces.Tuple) and isinstance(value, tuple | list):
        if len(value) != len(space):
            yield f"{name} length", f"{name} has {len(value)} parts, and its space {len(space)}"
        for index, (child, part) in enumerate(zip(space, value, strict=False)):
            yield from _breaches(child, part, f"{name}[{index}]")
    elif space.shape is not None and np.shape(value) == space.shape:
        array = np.asarray(value)
        typed = isinstance(value, np.ndarray | np.generic) and isinstance(space, spaces.Box)
        if not np.can_cast(array.dtype, space.dtype, "safe" if typed else "same_kind"):
            yield f"{name} type", f"{name} is {array.dtype}, but its space says {space.dtype}"
        if isinstance(space, spaces.Box) and array.dtype.kind in "fiub":
            outside = ((array < space.low) | (array > space.high)) & np.isfinite(array)
            for place in map(tuple, np.argwhere(outside)[:1].tolist()):
                bounds = f"{space.low[place]:g} to {space.high[place]:g}"
                where = f"{name}{list(place) or ''}"
                yield f"{name} bounds", f"{where} is {array[place]:g}, outside its space's {bounds}"


class _Inspected(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gymnasium.Env[Any, Any], inspector: Inspector) -> None:
        super().__init__(env)
        self._inspector = inspector

    def reset(self, **kwargs: Any) -> Any:
        result = self.env.reset(**kwargs)
        if isinstance(result, tuple) and len(result) == 2:
            self._inspector.observation(self.observation_space, result[0])
        return result

    def step(self, action: Any) -> Any:
        self._inspector.step += 1
        result = self.env.step(action)
        if isinstance(result, tuple) and len(result) == 5:
            self._inspector.observation(self.observation_space, result[0])
            for name, flag in zip(("terminated", "truncated"), result[2:4], strict=True):
                if not isinstance(flag, bool | np.bool_):
                    self._inspector.note(name, f"{name} is {flag!r}, not True or False")
        return result


class _InspectedVector(gymnasium.vector.VectorWrapper):  # type: ignore[type-arg,unused-ignore]
    def __init__(self, env: Any, inspector: Inspector) -> None:
        super().__init__(env)
        self._inspector = inspector
        self._space = gymnasium.vector.utils.batch_space(env.single_observation_space, env.num_envs)

    def step(self, actions: Any) -> Any:
        self._inspector.step += 1
        result = self.env.step(actions)
        self._inspector.observation(self._space, result[0])
        return result


class _InspectedGame(Game):
    def __init__(self, game: Game, inspector: Inspector) -> None:
        super().__init__(game)
        self.together, self._inspector = game.together, inspector

    def cast(self) -> Sequence[Name]:
        return self.env.cast()

    def spaces(self, agent: Name) -> tuple[Any, Any]:
        return self.env.spaces(agent)

    def reset(self, seed: int | None) -> News:
        return self._inspect(self.env.reset(seed))

    def step(self, actions: dict[Name, Any]) -> News:
        self._inspector.step += 1
        return self._inspect(self.env.step(actions))

    def _inspect(self, news: News) -> News:
        for agent, obs, _ in news.deciding:
            self._inspector.observation(self.spaces(agent)[0], obs, f"for agent {agent!r}, ")
        return news

"""Finds mistakes in a user's env that can be seen only before an adapter wraps it."""

import contextlib
import weakref
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from podrace.core.errors import BadData
from podrace.envs.games.game import AgentId, Game, GameStep

_STATEFUL_WRAPPERS = {
    "NormalizeObservation": "Its statistics are not saved, so the policy will fail once it is "
    "loaded. Remove it: network.normalize_observations does that job.",
    "NormalizeReward": "Returns and stop rules will be in its units, not the env's. Remove it: "
    "algorithm.normalize_rewards does that job.",
}

_claims: dict[int, tuple[str, Hashable]] = {}
"""For the `id` of each living env object: the last run that used it, and its position there."""


def claim_env(instance: Any, run_id: str, position: Hashable, label: str) -> None:
    """Raise BadData if a run already uses this env object in another position.

    That happens with a factory such as `lambda: env`. The same position may get the same object
    again, as it does after a restart.
    """
    unwrapped = _unwrapped(instance)
    envs = unwrapped.envs if isinstance(unwrapped, gymnasium.vector.SyncVectorEnv) else [unwrapped]
    for index, env in enumerate(map(_unwrapped, envs)):
        claim = run_id, (position, index)
        if (earlier_claim := _claims.get(id(env))) is None:
            # An env that allows no weak reference is not tracked: another object may reuse its id.
            with contextlib.suppress(TypeError):
                weakref.finalize(env, _claims.pop, id(env), None)
                _claims[id(env)] = claim
        elif earlier_claim[0] == run_id and earlier_claim != claim:
            raise BadData(
                f"{label} gave the same {type(env).__name__} object twice, so one env's steps "
                "would land in another's episodes. Make a new one in each call: pass the class "
                "itself, or `lambda: MyEnv()`."
            )
        else:
            _claims[id(env)] = claim


def _unwrapped(env: Any) -> Any:
    return getattr(env, "unwrapped", env)


def wrapper_warnings(env: Any) -> list[str]:
    """Return a warning for each wrapper that keeps running statistics, as those are not saved."""
    names = (type(layer).__name__ for layer in wrapped_envs(env))
    return [
        f"The env is wrapped in {name}. {_STATEFUL_WRAPPERS[name]}"
        for name in names
        if name in _STATEFUL_WRAPPERS
    ]


def wrapped_envs(env: Any) -> Iterator[Any]:
    """Yield an env, the one that it wraps, and so on. A vector env wraps its first env."""
    while env is not None:
        yield env
        attributes = getattr(env, "__dict__", {})
        env = attributes.get("env") or next(iter(attributes.get("envs") or ()), None)


class Inspector:
    """Wraps envs to compare what they return with their spaces, and collects the problems."""

    def __init__(self) -> None:
        self.problems: dict[str, str] = {}
        """For each kind of problem, a message about the first time that it was seen."""
        self.num_steps = 0

    def wrap(self, env: Any) -> Any:
        self.problems |= {warning: warning for warning in wrapper_warnings(env)}
        if isinstance(env, Game):
            return _InspectedGame(env, self)
        if isinstance(env, gymnasium.vector.VectorEnv):
            return _InspectedVectorEnv(env, self)
        return _InspectedEnv(env, self) if isinstance(env, gymnasium.Env) else env

    def check_observation(self, space: Any, obs: Any, prefix: str = "") -> None:
        for kind, description in _find_mismatches(space, obs, "observation"):
            self.add_problem(kind, prefix + description)

    def add_problem(self, kind: str, description: str) -> None:
        when = f"step {self.num_steps}" if self.num_steps else "the first reset"
        self.problems.setdefault(kind, f"In {when}, {description}.")


def _find_mismatches(space: Any, value: Any, name: str) -> Iterator[tuple[str, str]]:
    """Yield the kind and the description of each way in which a value does not fit its space.

    A missing entry or a wrong shape is not reported here, because the adapters refuse both.
    """
    if isinstance(space, spaces.Dict) and isinstance(value, dict):
        if extra_keys := [key for key in value if key not in space.spaces]:
            yield f"{name} keys", f"{name} has the key {extra_keys[0]!r}, which its space lacks"
        for key in space.spaces.keys() & value.keys():
            yield from _find_mismatches(space[key], value[key], f"{name}[{key!r}]")
    elif isinstance(space, spaces.Tuple) and isinstance(value, tuple | list):
        if len(value) != len(space):
            yield f"{name} length", f"{name} has {len(value)} parts, and its space {len(space)}"
        for index, (subspace, part) in enumerate(zip(space, value, strict=False)):
            yield from _find_mismatches(subspace, part, f"{name}[{index}]")
    elif space.shape is not None and np.shape(value) == space.shape:
        yield from _find_array_mismatches(space, value, name)


def _find_array_mismatches(space: Any, value: Any, name: str) -> Iterator[tuple[str, str]]:
    array = np.asarray(value)
    is_box = isinstance(space, spaces.Box)
    dtype_must_fit = is_box and isinstance(value, np.ndarray | np.generic)
    if not np.can_cast(array.dtype, space.dtype, "safe" if dtype_must_fit else "same_kind"):
        yield f"{name} type", f"{name} is {array.dtype}, but its space says {space.dtype}"
    if is_box and array.dtype.kind in "fiub":
        out_of_bounds = ((array < space.low) | (array > space.high)) & np.isfinite(array)
        if out_of_bounds.any():
            index = tuple(np.argwhere(out_of_bounds)[0].tolist())
            bounds = f"{space.low[index]:g} to {space.high[index]:g}"
            element = f"{name}{list(index) or ''}"
            yield f"{name} bounds", f"{element} is {array[index]:g}, outside its space's {bounds}"


class _InspectedEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gymnasium.Env[Any, Any], inspector: Inspector) -> None:
        super().__init__(env)
        self._inspector = inspector

    def reset(self, **kwargs: Any) -> Any:
        result = self.env.reset(**kwargs)
        if isinstance(result, tuple) and len(result) == 2:
            self._inspector.check_observation(self.observation_space, result[0])
        return result

    def step(self, action: Any) -> Any:
        self._inspector.num_steps += 1
        result = self.env.step(action)
        if isinstance(result, tuple) and len(result) == 5:
            obs, _, terminated, truncated, _ = result
            self._inspector.check_observation(self.observation_space, obs)
            for name, flag in (("terminated", terminated), ("truncated", truncated)):
                if not isinstance(flag, bool | np.bool_):
                    self._inspector.add_problem(name, f"{name} is {flag!r}, not True or False")
        return result


class _InspectedVectorEnv(gymnasium.vector.VectorWrapper):  # type: ignore[type-arg,unused-ignore]
    def __init__(self, env: Any, inspector: Inspector) -> None:
        super().__init__(env)
        self._inspector = inspector
        self._space = gymnasium.vector.utils.batch_space(env.single_observation_space, env.num_envs)

    def step(self, actions: Any) -> Any:
        self._inspector.num_steps += 1
        result = self.env.step(actions)
        self._inspector.check_observation(self._space, result[0])
        return result


class _InspectedGame(Game):
    def __init__(self, game: Game, inspector: Inspector) -> None:
        super().__init__(game)
        self.cooperative = game.cooperative
        self._inspector = inspector

    def possible_agents(self) -> Sequence[AgentId]:
        return self.env.possible_agents()

    def spaces(self, agent: AgentId) -> tuple[Any, Any]:
        return self.env.spaces(agent)

    def reset(self, seed: int | None) -> GameStep:
        return self._inspect(self.env.reset(seed))

    def step(self, actions: dict[AgentId, Any]) -> GameStep:
        self._inspector.num_steps += 1
        return self._inspect(self.env.step(actions))

    def _inspect(self, step: GameStep) -> GameStep:
        for agent, obs, _ in step.deciding:
            observation_space, _ = self.spaces(agent)
            self._inspector.check_observation(observation_space, obs, f"for agent {agent!r}, ")
        return step

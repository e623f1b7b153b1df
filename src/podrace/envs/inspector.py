"""Finds mistakes in what an env returns that can be seen only before an adapter converts it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from podrace.envs.games.game import AgentId, Game, GameStep
from podrace.envs.gym_conversion import text_parts
from podrace.envs.inspection import wrapper_warnings
from podrace.envs.unused_masks import describe_unused_mask


class Inspector:
    """Wraps envs to compare what they return with their spaces, and collects the problems."""

    def __init__(self) -> None:
        self.problems: dict[str, str] = {}
        """For each kind of problem, a message about the first time that it was seen."""
        self.notes: dict[str, str] = {}
        """The same for what training leaves out."""
        self.num_steps = 0
        self.is_active = True

    def wrap(self, env: Any) -> Any:
        self.problems |= {warning: warning for warning in wrapper_warnings(env)}
        if isinstance(env, Game):
            return _InspectedGame(env, self)
        if isinstance(env, gymnasium.vector.VectorEnv):
            return _InspectedVectorEnv(env, self)
        return _InspectedEnv(env, self) if isinstance(env, gymnasium.Env) else env

    def check_reset(self, env: Any, env_spaces: tuple[Any, Any], obs: Any, info: Any) -> None:
        """`env_spaces` are one agent's observation space and action space."""
        if not self.is_active:
            return
        observation_space, action_space = env_spaces
        if names := " and ".join(text_parts(observation_space)):
            self.notes["text_left_out"] = f"The policy does not read {names}, which is text."
        if message := describe_unused_mask(env, action_space, obs, info):
            self.notes["unused_mask"] = message

    def check_observation(self, space: Any, obs: Any, prefix: str = "") -> None:
        for kind, description in (
            _find_mismatches(space, obs, "observation") if self.is_active else ()
        ):
            self.add_problem(kind, prefix + description)

    def warnings(self) -> list[tuple[str, str]]:
        """Return the kind and the message of each finding that a run should show."""
        return [*self.notes.items()] + [
            ("stateful_wrapper" if kind == message else "env_mismatch", message)
            for kind, message in self.problems.items()
        ]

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
    elif space.shape is not None and not any(text_parts(space)) and np.shape(value) == space.shape:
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
            env_spaces = self.observation_space, self.action_space
            self._inspector.check_reset(self.env, env_spaces, *result)
        return result

    def step(self, action: Any) -> Any:
        self._inspector.num_steps += 1
        result = self.env.step(action)
        if self._inspector.is_active and isinstance(result, tuple) and len(result) == 5:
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

    def reset(self, **kwargs: Any) -> Any:
        result = self.env.reset(**kwargs)
        if isinstance(result, tuple) and len(result) == 2:
            env_spaces = self.single_observation_space, self.single_action_space
            self._inspector.check_reset(self.env, env_spaces, *result)
        return result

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

    def pending_rewards(self) -> Mapping[AgentId, float]:
        return self.env.pending_rewards()

    def possible_agents(self) -> Sequence[AgentId]:
        return self.env.possible_agents()

    def spaces(self, agent: AgentId) -> tuple[Any, Any]:
        return self.env.spaces(agent)

    def reset(self, seed: int | None) -> GameStep:
        step = self.env.reset(seed)
        for agent, obs, info in step.deciding:
            self._inspector.check_reset(self.env.env, self.spaces(agent), obs, info)
        return self._inspect(step)

    def step(self, actions: dict[AgentId, Any]) -> GameStep:
        self._inspector.num_steps += 1
        return self._inspect(self.env.step(actions))

    def _inspect(self, step: GameStep) -> GameStep:
        for agent, obs, _ in step.deciding if self._inspector.is_active else ():
            observation_space, _ = self.spaces(agent)
            self._inspector.check_observation(observation_space, obs, f"for agent {agent!r}, ")
        return step

"""Gives Gymnasium's form to envs that follow a related convention, without importing its library.

Those are Stable-Baselines3's `VecEnv`, the old `gym` package, and a class with no base class.
"""

import inspect
import sys
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate

from podrace.core.errors import import_extra
from podrace.core.spaces import MASK
from podrace.envs.env_types import has_named_agents
from podrace.envs.gym_conversion import MASK_METHOD


def to_gymnasium(env: Any) -> Any:
    """Return any other object as it is."""
    if isinstance(env, gymnasium.Env | VectorEnv):
        return env
    if all(hasattr(type(env), name) for name in ("step_async", "step_wait", "env_method")):
        return _FromVecEnv(env)
    is_old_gym = isinstance(env, getattr(sys.modules.get("gym"), "Env", ()))
    has_spaces = isinstance(getattr(env, "action_space", None), gymnasium.Space)
    has_methods = hasattr(env, "reset") and hasattr(env, "step") and not hasattr(env, "num_envs")
    if not (is_old_gym or (has_spaces and has_methods)) or has_named_agents(env):
        return env
    return _FromPlainClass(env) if has_spaces else _from_old_gym(env)


def _from_old_gym(env: Any) -> Any:
    """Before gym 0.26, `reset` took no seed and `step` returned four values."""
    shimmy = import_extra("shimmy.openai_gym_compatibility", "gym")
    parameters = inspect.signature(env.unwrapped.reset).parameters
    if "seed" in parameters and "return_info" not in parameters:
        return shimmy.GymV26CompatibilityV0(env=env)
    if "kwargs" in parameters and "seed" not in parameters:
        result = env.reset()
        if isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict):
            return shimmy.GymV26CompatibilityV0(env=env)
    return shimmy.GymV21CompatibilityV0(env=_OldApi(env))


class _OldApi:
    """Smooths over what Shimmy does not take: no `seed`, and lists with an item for each agent."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.observation_space, self.action_space = (
            sys.modules["gym"].spaces.Tuple(space) if isinstance(space, list) else space
            for space in (env.observation_space, env.action_space)
        )

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def seed(self, seed: int) -> None:
        if hasattr(self.env, "seed"):
            self.env.seed(seed)

    def step(self, action: Any) -> Any:
        obs, reward, done, info = self.env.step(action)
        return obs, reward, bool(np.all(done)), info


class _FromPlainClass(gymnasium.Env[Any, Any]):
    def __init__(self, env: Any) -> None:
        self.env = env
        self.observation_space = env.observation_space
        self.action_space = env.action_space
        self.metadata = getattr(env, "metadata", {})
        self.render_mode = getattr(env, "render_mode", None)
        for name in (MASK_METHOD, "render", "close"):
            if hasattr(env, name):
                setattr(self, name, getattr(env, name))

    def reset(self, **kwargs: Any) -> Any:
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Any:
        return self.env.step(action)


class _FromVecEnv(VectorEnv[Any, Any, Any]):
    """A `VecEnv` resets within its step, and reports a time limit in each env's info."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.num_envs = env.num_envs
        self.single_observation_space = env.observation_space
        self.single_action_space = env.action_space
        self.observation_space = batch_space(env.observation_space, env.num_envs)
        self.action_space = batch_space(env.action_space, env.num_envs)
        self.metadata = {**env.metadata, "autoreset_mode": AutoresetMode.SAME_STEP}
        self.render_mode = env.render_mode
        if hasattr(env, "has_attr") and env.has_attr(MASK_METHOD):
            setattr(self, MASK_METHOD, lambda: np.stack(env.env_method(MASK_METHOD)))

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        if seed is not None:
            self.env.seed(seed)
        obs = self.env.reset()
        return obs, _masks_in(self._reset_infos())

    def step(self, actions: Any) -> Any:
        if not isinstance(actions, np.ndarray):
            actions = list(iterate(self.action_space, actions))
        obs, rewards, done, infos = self.env.step(actions)
        done = np.asarray(done, bool)
        truncated = np.zeros_like(done)
        latest, extra = list(infos), {}
        if done.any():
            final_obs = np.full(self.num_envs, None)
            final_info: dict[str, Any] = {}
            reset_infos = self._reset_infos()
            for index in np.flatnonzero(done):
                truncated[index] = infos[index].get("TimeLimit.truncated", False)
                if "terminal_observation" in infos[index]:
                    final_obs[index] = infos[index]["terminal_observation"]
                else:  # No value is read from this stand-in, as the episode counts as terminated.
                    final_obs[index] = list(iterate(self.observation_space, obs))[index]
                    truncated[index] = False
                for key, value in infos[index].items():
                    final_info.setdefault(key, [None] * self.num_envs)[index] = value
                latest[index] = reset_infos[index]
            extra = {"final_obs": final_obs, "final_info": final_info}
        return obs, rewards, done & ~truncated, truncated, extra | _masks_in(latest)

    def render(self) -> Any:
        return self.env.get_images()

    def close_extras(self, **kwargs: Any) -> None:
        self.env.close()

    def _reset_infos(self) -> Any:
        """Only the innermost env keeps these up to date."""
        return self.env.unwrapped.reset_infos


def _masks_in(infos: list[Mapping[str, Any]]) -> dict[str, Any]:
    if not all(MASK in info for info in infos):
        return {}
    masks = np.full(len(infos), None)
    for index, info in enumerate(infos):
        masks[index] = info[MASK]
    return {MASK: masks}

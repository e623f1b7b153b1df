"""Tells which convention for many agents an env follows, if any.

Attributes and class names decide, so no library is imported. Where they cannot tell many agents
from one, the env is given a trial: one reset, and perhaps one step.
"""

import contextlib
import copy
import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from podrace.envs.games.dicts import RLLIB_AGENT_IDS, ParallelGame, class_names
from podrace.envs.games.game import Game
from podrace.envs.games.tuples import TupleGame, spaces_by_position
from podrace.envs.games.turn_based import TurnBasedGame

_MULTI_AGENT_ATTRIBUTES = (
    "possible_agents",
    "observation_spaces",
    "get_observation_space",
    RLLIB_AGENT_IDS,
)
_TRIAL_SEED = 0


def as_named_game(env: Any) -> Game | None:
    """Return the env as a `Game` if its agents have names, and otherwise None."""
    if not _is_one_env(env):
        return None
    if hasattr(env, "agent_iter") and hasattr(env, "last"):
        return TurnBasedGame(env)
    names = class_names(env)
    if "turn_based_aec_to_parallel_wrapper" in names:
        # That wrapper asks every agent for an action, but uses only one.
        return TurnBasedGame(env.aec_env)
    if names & {"ParallelEnv", "MultiAgentEnv"}:
        return ParallelGame(env)
    if any(hasattr(env, name) for name in _MULTI_AGENT_ATTRIBUTES):
        return ParallelGame(env)
    has_gym_space = isinstance(getattr(env, "observation_space", None), gymnasium.Space)
    if has_gym_space and not isinstance(env, gymnasium.Env) and _returns_dicts_by_agent(env):
        return ParallelGame(env)
    return None


def as_tuple_game(env: Any) -> Game | None:
    """Return the env as a `Game` if it has tuples of spaces and a list of rewards."""
    if not _is_one_env(env):
        return None
    observation_spaces = spaces_by_position(getattr(env, "observation_space", None))
    action_spaces = spaces_by_position(getattr(env, "action_space", None))
    if not action_spaces or len(observation_spaces) != len(action_spaces):
        return None
    unwrapped = getattr(env, "unwrapped", env)
    if hasattr(unwrapped, "reward_space"):  # MO-Gymnasium's rewards are by objective, not by agent.
        return None
    try:
        _trial_reset(env)
        reward = _trial_reward(env, gymnasium.spaces.Tuple(action_spaces))
    except Exception:  # The action may have been illegal. A real fault is met again in play.
        has_many_agents = getattr(unwrapped, "n_agents", None) == len(action_spaces)
    else:
        is_array = isinstance(reward, np.ndarray) and reward.size > 1
        has_many_agents = is_array or isinstance(reward, list | tuple)
    return TupleGame(env) if has_many_agents else None


def _is_one_env(env: Any) -> bool:
    return hasattr(env, "reset") and hasattr(env, "step") and not hasattr(env, "num_envs")


def _returns_dicts_by_agent(env: Any) -> bool:
    """Whether an env that declares no agents has many, which share its spaces or are their keys."""
    try:
        obs = _trial_reset(env)
    except Exception:  # The fault is met again, and reported, when the env is played.
        return False
    space = env.observation_space
    if not isinstance(obs, Mapping):
        return False
    if isinstance(space, gymnasium.spaces.Dict) and obs.keys() & space.keys():
        with contextlib.suppress(Exception):
            return isinstance(_trial_reward(env, env.action_space), Mapping)
    return True


def _trial_reset(env: Any) -> Any:
    result = env.reset(seed=_TRIAL_SEED)
    return result[0] if isinstance(result, tuple) and len(result) == 2 else result


def _trial_reward(env: Any, action_space: gymnasium.Space[Any]) -> Any:
    action_space = copy.deepcopy(action_space)  # The env may draw from its own space.
    action_space.seed(_TRIAL_SEED)
    # Gymnasium's checker warns, in the first step only, of a reward that is not one number.
    with warnings.catch_warnings(action="ignore"):
        return env.step(action_space.sample())[1]

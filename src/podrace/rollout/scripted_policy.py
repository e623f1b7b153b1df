"""Policies that have no network: a user's function, or random play."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from podrace.core.actions import ActionDecoder, random_actions
from podrace.core.errors import ContractError, EnvError
from podrace.core.matchups import ScriptedPlayer
from podrace.core.offsets import as_observed
from podrace.core.references import in_running_script, load_reference
from podrace.core.spaces import MASK, Array, Arrays, Leaf, RoleSpec
from podrace.envs.guard import users_traceback


class ScriptedPolicy:
    """Calls a user's function for each agent, or plays at random if there is no function.

    The function gets the observation, and also `mask` and `rng` if it has parameters so named.
    """

    def __init__(self, role: str, spec: RoleSpec, player: ScriptedPlayer) -> None:
        self._role = role
        self._spec = spec
        self._decoder = ActionDecoder(spec)
        function = player.function
        if isinstance(function, str):
            function = in_running_script(function)
        self._function: Callable[..., Any] | None = (
            load_reference(function) if isinstance(function, str) else function
        )
        self._parameters = set() if self._function is None else _parameter_names(self._function)

    def choose(self, obs: Arrays, rng: np.random.Generator) -> Array:
        """Return an action for each row, in the form in which a network samples them."""
        if self._function is None:
            return random_actions(self._spec, obs, rng)
        space = self._spec.observation
        masks = obs.get(MASK)
        copies = {leaf.name: as_observed(leaf, obs[leaf.name]) for leaf in space}
        actions = []
        for row, agent_obs in enumerate(space.rows(copies)):
            if masks is not None and isinstance(agent_obs, dict):
                agent_obs[MASK] = masks[row].astype(np.int8)
            extras = {"mask": None if masks is None else masks[row].copy(), "rng": rng}
            kwargs = {name: value for name, value in extras.items() if name in self._parameters}
            try:
                actions.append(self._function(agent_obs, **kwargs))
            except Exception as error:
                raise self._error(f"raised an exception:\n\n{users_traceback(error)}") from None
        sampled = self._encode(actions)
        if masks is not None:
            self._check_masks(actions, sampled, masks)
        return sampled

    def _encode(self, actions: list[Any]) -> Array:
        arrays = {}
        for leaf in self._spec.action:
            arrays[leaf.name] = np.zeros((len(actions), *leaf.shape))
            for row, action in enumerate(actions):
                values = _valid_values(leaf, action)
                if values is None:
                    raise self._error(f"returned {action!r}, which is not in {self._spec.action}.")
                arrays[leaf.name][row] = values
        return self._decoder.encode(arrays)

    def _check_masks(self, actions: list[Any], sampled: Array, masks: Array) -> None:
        choices = self._spec.choices
        mask_columns = sampled[:, : len(choices)].astype(int) + np.cumsum((0, *choices[:-1]))
        legal = np.take_along_axis(masks, mask_columns, axis=1).all(axis=1)
        if not legal.all():
            raise self._error(f"returned {actions[legal.argmin()]!r}, which the mask forbids.")

    def _error(self, problem: str) -> EnvError:
        name = getattr(self._function, "__name__", "the function")
        return EnvError(f"Playing role {self._role!r}, {name} {problem}")


def _parameter_names(function: Callable[..., Any]) -> set[str]:
    try:
        return set(inspect.signature(function).parameters)
    except (TypeError, ValueError):  # Some built-in functions have no signature.
        return set()


def _valid_values(leaf: Leaf, action: Any) -> Array | None:
    """Return an action's values for one leaf of its space, or None if they do not fit it."""
    try:
        values = np.array(leaf.pick(action), float).reshape(leaf.shape)
    except (ContractError, TypeError, ValueError):
        return None
    if not np.isfinite(values).all():
        return None
    if leaf.kind == "box":
        return values
    is_valid = (values == values.round()) & (leaf.low <= values) & (values <= leaf.high)
    return values if is_valid.all() else None

"""Players that have no network: a user's function, or random play."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from podrace.core.actions import ActionDecoder, random_actions
from podrace.core.errors import ContractError, EnvError
from podrace.core.matchups import ScriptedPlayer
from podrace.core.references import in_running_script, load_reference
from podrace.core.spaces import MASK, Array, Arrays, RoleSpec
from podrace.envs.guard import users_traceback


class ScriptedPolicy:
    """A function is called for each agent with its observation, and `mask` and `rng` if it asks."""

    def __init__(self, role: str, spec: RoleSpec, player: ScriptedPlayer) -> None:
        self._role, self._spec, self._decoder = role, spec, ActionDecoder(spec)
        code = player.function
        code = in_running_script(code) if isinstance(code, str) else code
        self._function: Callable[..., Any] | None = (
            load_reference(code) if isinstance(code, str) else code
        )
        try:
            self._wants = set(inspect.signature(self._function).parameters)  # type: ignore[arg-type]
        except (TypeError, ValueError):
            self._wants = set()

    def choose(self, obs: Arrays, rng: np.random.Generator) -> Array:
        if self._function is None:
            return random_actions(self._spec, obs, rng)
        space, masks = self._spec.observation, obs.get(MASK)
        actions = []
        for row, seen in enumerate(
            space.rows({leaf.name: obs[leaf.name].copy() for leaf in space})
        ):
            extras = {"mask": None if masks is None else masks[row].copy(), "rng": rng}
            if masks is not None and isinstance(seen, dict):
                seen[MASK] = masks[row].astype(np.int8)
            try:
                wanted = {name: value for name, value in extras.items() if name in self._wants}
                actions.append(self._function(seen, **wanted))
            except Exception as error:
                raise self._error(f"raised an exception:\n\n{users_traceback(error)}") from None
        return self._as_sampled(actions, masks)

    def _as_sampled(self, actions: list[Any], masks: Array | None) -> Array:
        spec, arrays = self._spec, {}
        for leaf in spec.action:
            arrays[leaf.name] = np.zeros((len(actions), *leaf.shape))
            for row, action in enumerate(actions):
                try:
                    part = np.array(leaf.pick(action), float).reshape(leaf.shape)
                except (ContractError, TypeError, ValueError):
                    part = np.array(np.nan)
                whole = leaf.kind == "box" or (part == part.round()).all()
                inside = leaf.kind == "box" or ((leaf.low <= part) & (part <= leaf.high)).all()
                if not (np.isfinite(part).all() and whole and inside):
                    raise self._error(f"returned {action!r}, which is not in {spec.action}.")
                arrays[leaf.name][row] = part
        sampled = self._decoder.encode(arrays)
        if masks is not None:
            chosen = sampled[:, : len(spec.choices)].astype(int)
            flags = chosen + np.cumsum((0, *spec.choices[:-1]))
            legal = np.take_along_axis(masks, flags, axis=1).all(axis=1)
            if not legal.all():
                raise self._error(f"returned {actions[legal.argmin()]!r}, which the mask forbids.")
        return sampled

    def _error(self, what: str) -> EnvError:
        name = getattr(self._function, "__name__", "the function")
        return EnvError(f"Playing role {self._role!r}, {name} {what}")

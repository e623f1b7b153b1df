"""Makes the policies that callbacks ask for."""

from collections.abc import Callable
from functools import cache

from podrace.config.schema import Config
from podrace.nets.model import ModelSpec
from podrace.nets.policy import Policy, keeping_own_state, with_weights
from podrace.runs.checkpoints import Checkpoint, SavedRole


class CurrentPolicies:
    """Each role's code is compiled once, and weights are fetched only if a callback asks."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._first: dict[str, Policy] = {}

    def of(self, get_roles: Callable[[], dict[str, SavedRole]]) -> Callable[[str | None], Policy]:
        """Return a function from a role, or None for the only one, to its policy in one round."""

        @cache
        def get_policy(role: str | None) -> Policy:
            saved = Checkpoint(0, get_roles(), {})
            role = saved.role(role)
            spec, weights = saved.roles[role].spec, saved.roles[role].state.weights
            if role not in self._first:
                model = ModelSpec(role, spec, self._config.network_of(role), seed=0)
                self._first[role] = Policy(model, weights)
                if self._config.auto and "network.memory" not in self._config.auto.held:
                    keeping_own_state(self._first[role])
            return with_weights(self._first[role], weights)

        return get_policy

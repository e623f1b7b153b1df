"""The run's clock: collect a round, learn from it, publish a version."""

from collections.abc import Callable, Mapping

from podrace.core.errors import InputError
from podrace.core.learner import Clock, Learner, Version
from podrace.core.spaces import RoleSpec
from podrace.core.spans import span
from podrace.core.transitions import Round
from podrace.runtime.exchange import Exchange


class Rounds:
    def __init__(
        self, exchange: Exchange, make_learner: Callable[[str, RoleSpec], Learner], clock: Clock
    ) -> None:
        self.clock = clock
        self.specs: dict[str, RoleSpec] = {}
        self.learners: dict[str, Learner] = {}
        self.version = Version(clock.version, {})
        self._exchange, self._make_learner = exchange, make_learner

    def add_roles(self, specs: Mapping[str, RoleSpec]) -> None:
        for role, spec in sorted(specs.items()):
            if role not in self.specs:
                self.learners[role] = self._make_learner(role, spec)
                self.specs[role] = spec
            elif difference := spec.difference(self.specs[role]):
                raise InputError(f"The env does not fit the weights of {role!r}: {difference}.")

    def learn(self, collected: Round) -> dict[str, Mapping[str, float]]:
        """Return each role's metrics. The actors are at work again before this returns."""
        with span("learn"):
            self.add_roles(collected.roles)
            metrics = {
                role: self.learners[role].learn(transitions, self.clock)
                for role, transitions in sorted(collected.transitions.items())
            }
        version, env_steps, total = self.clock
        self.clock = Clock(version + 1, env_steps + collected.env_steps, total)
        self.publish()
        return metrics

    def publish(self) -> None:
        with span("transfer"):
            weights = {role: learner.acting_state() for role, learner in self.learners.items()}
            self.version = Version(self.clock.version, weights)
            self._exchange.publish(self.version)

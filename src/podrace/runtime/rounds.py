"""The run's clock. Round r uses the version published after learning from round r - 1 - lag."""

from collections.abc import Callable, Mapping

from podrace.core.errors import InputError
from podrace.core.learner import Clock, Learner, Version
from podrace.core.spaces import RoleSpec
from podrace.core.spans import span
from podrace.core.transitions import Round
from podrace.runtime.lanes import Harvest
from podrace.runtime.placements import Placement


class Rounds:
    """Call `collect` and `learn` in turn. Between them and after them, the state can be saved."""

    def __init__(
        self,
        placement: Placement,
        make_learner: Callable[[str, RoleSpec], Learner],
        *,
        lag: int,
        round_steps: int,
        clock: Clock,
    ) -> None:
        self.clock = clock
        self.specs: dict[str, RoleSpec] = {}
        self.learners: dict[str, Learner] = {}
        self._placement, self._make_learner = placement, make_learner
        self._lag, self._round_steps = lag, round_steps
        self._on_order = 0
        self._version: Version | None = None

    @property
    def version(self) -> Version:
        if self._version is None:
            weights = {role: learner.acting_state() for role, learner in self.learners.items()}
            self._version = Version(self.clock.version, weights)
        return self._version

    def add_roles(self, specs: Mapping[str, RoleSpec]) -> None:
        for role, spec in sorted(specs.items()):
            if role not in self.specs:
                self.learners[role] = self._make_learner(role, spec)
                self.specs[role] = spec
            elif difference := spec.difference(self.specs[role]):
                raise InputError(f"The env does not fit the weights of {role!r}: {difference}.")

    def collect(self) -> Harvest:
        self._order()
        harvest = self._placement.collect()
        self._on_order -= 1
        return harvest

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
        self._version = None
        self._order()
        return metrics

    def _order(self) -> None:
        with span("transfer"):
            while (
                self._on_order <= self._lag
                and self.clock.env_steps + self._on_order * self._round_steps
                < self.clock.total_env_steps
            ):
                self._placement.start(self.version)
                self._on_order += 1

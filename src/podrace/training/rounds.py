"""The run's clock: collect a round, learn from it, publish a version."""

from collections.abc import Callable, Mapping

from podrace.core.errors import InputError
from podrace.core.learner import Clock, Learner, LessonSource, Matchmaker, PolicyVersion, RoleStates
from podrace.core.spaces import RoleSpec
from podrace.core.spans import span
from podrace.core.transitions import Round
from podrace.rollout.rollout_queue import RolloutQueue


class Rounds:
    def __init__(
        self,
        rollout_queue: RolloutQueue,
        make_learner: Callable[[str, RoleSpec], Learner | None],
        matchmaker: Matchmaker,
        teacher: LessonSource,
        clock: Clock,
    ) -> None:
        """`make_learner` returns None for a role that is fixed."""
        self.clock = clock
        self.specs: dict[str, RoleSpec] = {}
        self.learners: dict[str, Learner] = {}
        self.resting: set[str] = set()
        """The roles that are to learn no more."""
        self.version = PolicyVersion(clock.version, {})
        self._rollout_queue, self._make_learner, self._matchmaker = (
            rollout_queue,
            make_learner,
            matchmaker,
        )
        self._teacher = teacher

    def add_roles(self, specs: Mapping[str, RoleSpec]) -> None:
        for role, spec in specs.items():
            if role not in self.specs:
                if (learner := self._make_learner(role, spec)) is not None:
                    self.learners[role] = learner
                self.specs[role] = spec
            elif difference := spec.difference(self.specs[role]):
                raise InputError(f"The env does not fit the weights of {role!r}: {difference}.")

    def learn(self, collected: Round) -> dict[str, Mapping[str, float]]:
        """Its new roles must have been added. The actors are at work again before this returns."""
        with span("learn"):
            metrics = {
                role: self.learners[role].learn(transitions, self.clock)
                for role, transitions in sorted(collected.transitions.items())
                if role not in self.resting
            }
        self.clock = self.clock._replace(
            version=self.clock.version + 1, env_steps=self.clock.env_steps + collected.env_steps
        )
        self.publish(collected)
        return metrics

    def publish(self, played: Round | None = None) -> None:
        """A role that had nothing to learn from keeps the same arrays, so none is sent again."""
        with span("transfer"):
            weights = dict(self.version.weights)
            for role, learner in self.learners.items():
                if role not in weights or played is None or role in played.transitions:
                    weights[role] = learner.acting_state()
            standing = RoleStates(self.specs, weights, frozenset(self.resting))
            matchups = self._matchmaker.next_matchups(played, self.clock, standing)
            lesson = self._teacher.next_lesson(played, self.clock)
            self.version = PolicyVersion(self.clock.version, weights, matchups, lesson)
            self._rollout_queue.publish(self.version)

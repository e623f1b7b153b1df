"""Decides when a role has finished learning, and when the run stops."""

from collections.abc import Iterable, Mapping
from typing import Any

from podrace.config.values import Rule
from podrace.planning.plan import Plan
from podrace.training.display import TransitionBudget
from podrace.training.learning_watch import LearningWatch
from podrace.training.round_runner import RoundRunner
from podrace.training.rules import EVERY_ROLE, still_finished_roles
from podrace.training.stats import Statistics


class StopRules:
    """Applies the run's `stop` settings, and each role's own stop rules."""

    def __init__(
        self, plan: Plan, runner: RoundRunner, watch: LearningWatch, saved: Mapping[str, Any]
    ) -> None:
        """`saved` is the progress of the checkpoint that is resumed, or empty."""
        self._config = plan.config
        self._fixed_roles = plan.fixed_players.keys()
        self._runner = runner
        self._watch = watch
        self.finished_roles = still_finished_roles(plan.config, saved)
        """The rule at which each finished role stopped learning."""
        runner.stop_learning(self.finished_roles)
        played_before = [
            role for role, stats in saved.get("scores", {}).items() if stats["transitions"]
        ]
        self._active_roles = {*plan.probe.roles, *played_before}
        """The roles that the env has shown. Saved weights may bring others, which never finish."""

    @property
    def learning_roles(self) -> list[str]:
        """The roles that have a learner, whether or not they have finished."""
        return [role for role in self._runner.roles if role not in self._fixed_roles]

    @property
    def all_roles_finished(self) -> bool:
        finished = self.finished_roles
        return bool(finished) and all(role in finished for role in self._active_learning_roles())

    def add_active_roles(self, roles: Iterable[str]) -> None:
        self._active_roles.update(roles)

    def finish_roles(self, by_role: Mapping[str, Statistics]) -> dict[str, str]:
        """Stop the learning of each role that now meets a rule of its own. Returns those rules."""
        newly_finished = {}
        for role in self.learning_roles:
            if role in self.finished_roles:
                continue
            if rule := by_role[role].first_met(map(Rule.parse, self._config.stop_rules_of(role))):
                newly_finished[role] = str(rule)
        self.finished_roles |= newly_finished
        self._runner.stop_learning(newly_finished)
        return newly_finished

    def target_reached(self, statistics: Statistics) -> str | None:
        """Return the rule that makes the run a success, if one holds.

        It is also a success if every role has finished at a target of its own, not at its budget.
        """
        targets = self._config.stop.targets
        if self._watch.confirms_target and self._config.stop.mean_return is not None:
            own_target, *targets = targets
            if self._watch.is_solved:
                return str(own_target)
        if target := statistics.first_met(targets):
            return str(target)
        at_own_targets = all(
            rule in self._config.role(role).stop for role, rule in self.finished_roles.items()
        )
        return EVERY_ROLE if self.all_roles_finished and at_own_targets else None

    def reason_to_stop(self, statistics: Statistics) -> str | None:
        if target := self.target_reached(statistics):
            return target
        if budget := statistics.first_met(self._config.stop.budgets):
            return str(budget)
        return EVERY_ROLE if self.all_roles_finished else None

    def transition_budget(self, by_role: Mapping[str, Statistics]) -> TransitionBudget | None:
        """Add up the roles' `max_transitions`. Returns None unless every learner has one."""
        used = total = 0
        for role in self._active_learning_roles():
            limit = self._config.algorithm_of(role).max_transitions
            if not limit:
                return None
            used += min(limit, int(by_role[role].values["transitions"]))
            total += limit
        return TransitionBudget(used, total) if total else None

    def _active_learning_roles(self) -> list[str]:
        return [role for role in self.learning_roles if role in self._active_roles]

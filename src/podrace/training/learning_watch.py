"""Follows how a run's learning is going. If podrace chose the learner, it also acts on that."""

from collections.abc import Mapping
from typing import Any

from podrace.config.algorithms import traits_of
from podrace.config.auto import LEARNER_SECTIONS
from podrace.config.yaml_writer import to_data
from podrace.diagnosis import memory_need, verdict
from podrace.diagnosis.memory_need import MemoryNeed
from podrace.diagnosis.return_curve import ReturnCurve
from podrace.diagnosis.stall_causes import Cause, LearnerFacts, likely_causes
from podrace.diagnosis.verdict import Verdict
from podrace.planning.learner_changes import Change, next_change
from podrace.planning.learner_choice import replay_learner_for
from podrace.planning.plan import Plan
from podrace.planning.task import describe_task
from podrace.training.deployed_score import SUCCESS, SUCCESS_RATE, DeployedScorer, Goal
from podrace.training.round_runner import RoundResult, RoundRunner
from podrace.training.stats import Statistics

SOLVED = "the task is solved"
STOPPED_IMPROVING = "the return has stopped improving"
_NO_EPISODES = "no episode has ended"
_STEPS_WITHOUT_EPISODE = 1_000_000
_REVIEWS_IN_DOUBLING = 16
_FIRST_REVIEW_SHARE = 1 / 8
"""At this share of its patience, a learner is replaced if the evidence against it is strong."""
_NEAR_TARGET = 0.8
_RECHECK_GROWTH = 1.25
_MEMORY_TEST_STEPS = 2000


class LearningWatch:
    """It follows the first role that learns. What it decides depends on the data, not the clock."""

    def __init__(self, plan: Plan, runner: RoundRunner, saved: Mapping[str, Any]) -> None:
        """`saved` is the progress of the checkpoint that is resumed, or empty."""
        config, own = plan.config, saved.get("learning") or {}
        self._plan = plan
        self._runner = runner
        self._auto = config.auto
        self._task = describe_task(config, plan.probe, plan.source.factory)
        self._traits = traits_of(config.algorithm_of(plan.lead_role))
        round_steps = plan.envs * config.rollout.length
        self._patience = verdict.patience_steps(self._traits, round_steps, self._task.agents)
        self._has_rivals = (
            config.has_ghosts
            or sum(
                bool(members.keys() - plan.fixed_players.keys())
                for members in plan.probe.teams.values()
            )
            > 1
        )
        data = to_data(config)
        self._sections = {name: data[name] for name in LEARNER_SECTIONS}

        self.changes = [Change(**change) for change in own.get("changes", ())]
        self.curve = ReturnCurve(runner.clock.env_steps)
        if own.get("curve"):
            self.curve = ReturnCurve.from_json(own["curve"])
        self.scorer = None
        if self._auto and self._auto.evaluate:
            self.scorer = DeployedScorer(plan, runner, own.get("scorer"))
        self._reviewed_at: int = own.get("reviewed_at", 0)
        self._first_stall: int | None = own.get("first_stall")
        self._memory_need: MemoryNeed | None = None
        self._statistics = Statistics({}, set())
        self._met_target: str | None = None

    @property
    def target_return(self) -> float | None:
        """The user's, or else the env's own, unless the settings may have changed its meaning."""
        config = self._plan.config
        if config.stop.mean_return is not None:
            return config.stop.mean_return
        for rule in config.stop.targets:
            if rule.statistic in ("mean_return", "eval/mean_return") and ">" in rule.comparison:
                return rule.threshold
        is_changed = config.env.wrappers or config.env.max_episode_steps
        return None if is_changed else self._plan.probe.reward_threshold

    @property
    def confirms_target(self) -> bool:
        """Whether fresh episodes take the place of the training episodes in `stop.mean_return`."""
        return self.scorer is not None

    @property
    def is_solved(self) -> bool:
        goal = self._goal
        if self._met_target or goal is None:
            return bool(self._met_target)
        if self.scorer:
            return bool(self.scorer.latest and self.scorer.latest.meets_goal)
        return self._training_meets(goal)

    def add_round(self, result: RoundResult) -> None:
        if episodes := result.episodes.get(self._lead_role):
            self.curve.add(self._env_steps, episodes.total_reward, episodes.length)

    def forget(self) -> None:
        """The task has changed, so earlier returns cannot be compared with later ones."""
        self.curve = ReturnCurve(self._env_steps)

    def measure(self, statistics: Statistics, *, is_last_round: bool) -> None:
        """Score the deployed policy if that is due, and add its scores to the round's."""
        self._statistics = statistics
        scorer, goal = self.scorer, self._goal
        if scorer is None or not self.curve.episodes:
            return
        was_just_solved = self.is_solved and self._env_steps < _RECHECK_GROWTH * scorer.scored_at
        is_due = is_last_round or (scorer.is_due(self.curve, goal) and not was_just_solved)
        if is_due and (score := scorer.score(self.curve, goal)):
            statistics.values.update(score.metrics())
            if not score.meets_goal:  # So a lucky few episodes never outrank a confirmed score.
                statistics.unsettled.update(score.metrics())

    def note_target(self, rule: str | None) -> None:
        self._met_target = rule

    def review(self) -> Change | str | None:
        """Return a change of learner, or a reason to stop, if either is called for."""
        if self._auto is None or self._has_rivals:
            return None
        if self.is_solved:
            return SOLVED if self._stops_itself and not self._plan.config.stop.targets else None
        curve, age = self.curve, self._env_steps - self.curve.first_step
        if not curve.episodes:
            return _NO_EPISODES if self._stops_itself and age >= _STEPS_WITHOUT_EPISODE else None
        first_review = _FIRST_REVIEW_SHARE * self._patience
        previous_age = self._reviewed_at - curve.first_step
        if age < first_review or age < previous_age * 2 ** (1 / _REVIEWS_IN_DOUBLING):
            return None
        self._reviewed_at = self._env_steps
        if self._has_stalled():
            if self._first_stall is None and self._has_stalled(for_long=self._has_done_well()):
                self._first_stall = self._env_steps
            return self._respond_to_stall()
        if previous_age < first_review and self._auto.adapt:
            return self._change_for(self._strong_causes())
        return None

    def verdict(self) -> Verdict:
        if self._has_rivals:
            return verdict.RIVALS
        target = self.target_return
        if self.is_solved:
            return Verdict("solved", f"Solved: {self._describe_success()}.", target)
        cause = next(iter(self._causes()), None) if self.curve.episodes else None
        arguments = self.curve, self._env_steps, target, self._patience, cause
        return verdict.judge(*arguments, is_near_target=self._has_done_well())

    def to_json(self) -> dict[str, Any]:
        data: dict[str, Any] = {"curve": self.curve.to_json(), "reviewed_at": self._reviewed_at}
        if self._auto:
            data["settings"] = self._sections
            data["changes"] = [change._asdict() for change in self.changes]
            data["first_stall"] = self._first_stall
            data["scorer"] = self.scorer and self.scorer.to_json()
        return data

    def summary(self) -> dict[str, Any]:
        latest = self.scorer and self.scorer.latest
        return self.verdict()._asdict() | {
            "reason": self._plan.learner_reason,
            "changes": [change._asdict() for change in self.changes],
            "first_stall": self._first_stall,
            "deployed": latest and latest._asdict(),
        }

    @property
    def _env_steps(self) -> int:
        return self._runner.clock.env_steps

    @property
    def _lead_role(self) -> str:
        return next(iter(self._runner.roles), "")

    @property
    def _goal(self) -> Goal | None:
        if (target := self.target_return) is not None:
            return Goal("mean_return", target)
        reports_success = f"info/{SUCCESS}" in self._statistics.values
        return Goal(SUCCESS, SUCCESS_RATE) if reports_success else None

    @property
    def _stops_itself(self) -> bool:
        config = self._plan.config
        return not (config.stop.budgets or config.stop_rules_of(self._lead_role))

    def _training_meets(self, goal: Goal) -> bool:
        name = goal.statistic if goal.statistic == "mean_return" else f"info/{goal.statistic}"
        values, unsettled = self._statistics
        return name in values and name not in unsettled and values[name] >= goal.value

    def _has_stalled(self, *, for_long: bool = False) -> bool:
        arguments = self.curve, self._env_steps, self.target_return, self._patience
        return verdict.has_stalled(*arguments, for_long=for_long)

    def _respond_to_stall(self) -> Change | str | None:
        """New weights lose what was learned, so a learner that has done well gets longer."""
        assert self._auto is not None
        curve, goal, stop = self.curve, self._goal, self._plan.config.stop
        if goal and self._training_meets(goal):  # Only the sampling policy is good enough.
            is_hopeless = self._has_stalled(for_long=True)
            if is_hopeless and stop.mean_return is not None:
                self._met_target = str(stop.targets[0])
            return STOPPED_IMPROVING if is_hopeless and self._stops_itself else None
        causes = self._strong_causes() if self._auto.adapt else []
        if self._has_done_well():
            if not self._has_stalled(for_long=True):
                return self._change_for(causes)
            wants_more = bool(stop.targets)
        else:
            wants_more = bool(goal or stop.targets) or not verdict.has_learned(
                curve, self._env_steps
            )
        change = self._change_for(self._causes() if wants_more and self._auto.adapt else causes)
        if change is None and self._stops_itself and self._has_stalled(for_long=True):
            return STOPPED_IMPROVING
        return change

    def _has_done_well(self) -> bool:
        curve, target = self.curve, self.target_return
        if target is None or not curve.episodes:
            return False
        best = curve.best(self._env_steps).value
        if self.scorer and self.scorer.latest:
            best = max(best, self.scorer.latest.mean_return)
        return best - curve.first.value >= _NEAR_TARGET * (target - curve.first.value)

    def _strong_causes(self) -> list[Cause]:
        """Test for hidden state, once. A replay learner may need long to find its first reward."""
        network = self._plan.config.network
        if self.scorer and not (network.memory or network.frame_stack > 1 or self._task.has_images):
            age = self._env_steps - self.curve.first_step
            wanted = _MEMORY_TEST_STEPS if self._task.step_cost == "low" else age // 8
            if self._memory_need is None and wanted >= memory_need.FEWEST_STEPS:
                steps = self.scorer.record_steps(self.curve, min(wanted, _MEMORY_TEST_STEPS))
                self._memory_need = memory_need.find_memory_need(steps) if steps else None
        strong = ["hidden_state"] + ["no_signal"] * (not self._traits.replays)
        return [cause for cause in self._causes() if cause.kind in strong]

    def _causes(self) -> list[Cause]:
        config, role = self._plan.config, self._lead_role
        network = config.network_of(role)
        learner = LearnerFacts(
            gamma=getattr(config.algorithm_of(role), "gamma", None),
            replays=self._traits.replays,
            replay_learner=replay_learner_for(self._task, {}),
            has_memory=bool(network.memory) or network.frame_stack > 1,
            has_intrinsic_reward=bool(self._traits.signals.keys() & {"rnd", "curiosity"}),
            exploration_settings=self._traits.exploration_settings,
        )
        causes = likely_causes(self.curve, learner, self._memory_need)
        return [cause for cause in causes if not (cause.kind == "memory" and network.memory)]

    def _change_for(self, causes: list[Cause]) -> Change | None:
        """A new learner needs time, so none is started near the end of a budget."""
        config, age = self._plan.config, self._env_steps - self.curve.first_step
        if config.stop.last_step - self._env_steps < age:
            return None
        return next_change(config, self._task, causes, self.changes, self._env_steps)

    def _describe_success(self) -> str:
        goal, latest = self._goal, self.scorer and self.scorer.latest
        if latest and latest.meets_goal and goal:
            episodes = f"{latest.episodes} fresh episodes"
            if goal.statistic == SUCCESS:
                return f"the policy succeeded in {latest.success_rate:.0%} of {episodes}"
            score = f"{latest.mean_return:,.5g} (standard error {latest.error:,.2g})"
            return (
                f"the policy averaged {score} over {episodes}, and the target is {goal.value:,.5g}"
            )
        if self._met_target or goal is None:
            return f"the run reached {self._met_target}"
        episodes = f"the last {self._plan.config.stop.window:,} training episodes"
        if goal.statistic == SUCCESS:
            return f"{self._statistics.values[f'info/{SUCCESS}']:.0%} of {episodes} succeeded"
        score = f"{self._statistics.values['mean_return']:,.5g}"
        return f"{episodes} averaged {score}, and the target is {goal.value:,.5g}"

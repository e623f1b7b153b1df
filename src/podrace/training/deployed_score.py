"""Scores the deterministic policy on fresh episodes, at a small share of a run's time."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from podrace.config.algorithms import traits_of
from podrace.core.demonstrations import Demonstrations
from podrace.core.seeding import RandomStreams
from podrace.diagnosis.return_curve import Mean, ReturnCurve, mean_of
from podrace.evaluation.demo_recorder import DemoRecorder
from podrace.evaluation.results import Evaluation
from podrace.planning.plan import Plan
from podrace.planning.sizing import evaluation_envs
from podrace.training.round_runner import EvaluationRequest, RoundRunner

SUCCESS = "is_success"
SUCCESS_RATE = 0.95
"""With no target return, a task is solved when this share of its episodes report success."""
_CONFIRMING_EPISODES = 20
_MOST_CHEAP_EPISODES = 50
_STEPS_PER_EVALUATED_STEP = 12
_STEPS_PER_EVALUATED_STEP_WITH_REPLAY = 2
"""On a cheap env, a replay learner's step takes several times as long as an evaluation's."""


class Goal(NamedTuple):
    """A mean that the deployed policy must reach."""

    statistic: str
    """`mean_return`, or a key of `info`."""
    value: float


class DeployedScore(NamedTuple):
    mean_return: float
    error: float
    episodes: int
    steps: int
    success_rate: float | None
    meets_goal: bool

    def metrics(self) -> dict[str, float]:
        values = {"mean_return": self.mean_return, "episodes": self.episodes}
        if self.success_rate is not None:
            values[f"info/{SUCCESS}"] = self.success_rate
        return {f"deployed/{name}": value for name, value in values.items()}


class DeployedScorer:
    """Its timing depends only on steps and scores, so that a run repeats."""

    def __init__(self, plan: Plan, runner: RoundRunner, saved: Mapping[str, Any] | None) -> None:
        self._plan = plan
        self._runner = runner
        self._is_cheap = bool(plan.config.auto and plan.config.auto.step_cost == "low")
        self._batches: int = saved["batches"] if saved else 0
        self.scored_at: int = saved["scored_at"] if saved else 0
        self.latest = DeployedScore(*saved["latest"]) if saved and saved["latest"] else None

    def is_due(self, curve: ReturnCurve, goal: Goal | None) -> bool:
        """Evaluations come more often as the returns near the goal."""
        if not curve.episodes:
            return False
        config = self._plan.config
        recent, first = curve.recent.value, curve.first.value
        length = max(curve.recent_length, curve.longest / 3)  # Exploring can end episodes early.
        cost = evaluation_envs(config, self._plan.source.factory) * length
        best = recent
        if self.latest:
            cost = max(cost, (cost + self.latest.steps) / 3)
            best = max(recent, self.latest.mean_return)
        is_quicker = self._is_cheap and traits_of(config.algorithm).replays
        wait = _STEPS_PER_EVALUATED_STEP_WITH_REPLAY if is_quicker else _STEPS_PER_EVALUATED_STEP
        age = self._runner.clock.env_steps - curve.first_step
        steps = max(wait * cost, age / 50)
        if goal and goal.statistic == "mean_return":
            if recent >= goal.value:
                steps /= 4
            elif best - first < 0.5 * (goal.value - first):
                steps *= 3
        elif not goal:
            steps = max(3 * steps, age / 20)
        return self._runner.clock.env_steps - max(self.scored_at, curve.first_step) >= steps

    def score(self, curve: ReturnCurve, goal: Goal | None) -> DeployedScore | None:
        """Play a few episodes, and go on for as long as they may yet confirm the goal."""
        played: list[Evaluation] = []
        most = _MOST_CHEAP_EPISODES if self._is_cheap else _CONFIRMING_EPISODES
        meets_goal = False
        # A deterministic policy may go round in circles, in an env that has no time limit.
        while evaluation := self._play(max(1000, 4 * curve.longest)):
            played.append(evaluation)
            episodes = sum(part.episodes for part in played)
            if goal is None or (mean := _mean_of_goal(played, goal)) is None:
                break
            is_enough = episodes >= _CONFIRMING_EPISODES
            if mean.value + (0 if is_enough else mean.error) < goal.value:
                break
            if is_enough and (episodes >= most or mean.value - 2 * mean.error >= goal.value):
                meets_goal = True
                break
        self.scored_at = self._runner.clock.env_steps
        if not played:
            return None
        returns = [value for part in played for value in part.returns]
        success = _mean_of_goal(played, Goal(SUCCESS, SUCCESS_RATE))
        self.latest = DeployedScore(
            *mean_of(returns),
            episodes=len(returns),
            steps=sum(sum(part.lengths) for part in played),
            success_rate=success and success.value,
            meets_goal=meets_goal,
        )
        return self.latest

    def record_steps(self, curve: ReturnCurve, wanted: int) -> Demonstrations | None:
        """Return about that many steps of the sampling policy."""
        recorder = DemoRecorder()
        envs = evaluation_envs(self._plan.config, self._plan.source.factory)
        length = max(1, min(curve.recent_length, wanted / envs))
        self._play(round(2 * length), math.ceil(wanted / length), recorder)
        return recorder.demonstrations(self._plan.probe.roles).get(self._plan.lead_role)

    def to_json(self) -> dict[str, Any]:
        return {"batches": self._batches, "scored_at": self.scored_at, "latest": self.latest}

    def _play(
        self, most_steps: int, episodes: int = 0, recorder: DemoRecorder | None = None
    ) -> Evaluation | None:
        config = self._plan.config
        self._batches += 1
        changes = {
            "episodes": episodes or evaluation_envs(config, self._plan.source.factory),
            "stochastic": config.eval.stochastic or recorder is not None,
            "max_episode_steps": min(config.eval.max_episode_steps, most_steps),
        }
        (seed,) = RandomStreams(config.seed).seeds(
            "deployed", range(self._batches, self._batches + 1)
        )
        request = EvaluationRequest(config.eval.model_copy(update=changes), seed, recorder)
        return self._runner.evaluate(request)


def _mean_of_goal(played: list[Evaluation], goal: Goal) -> Mean | None:
    if goal.statistic == "mean_return":
        return mean_of([value for part in played for value in part.returns])
    rates = [part.info[goal.statistic] for part in played if goal.statistic in part.info]
    if not rates:
        return None
    rate, episodes = float(np.mean(rates)), sum(part.episodes for part in played)
    return Mean(rate, (max(0.0, rate * (1 - rate)) / episodes) ** 0.5)

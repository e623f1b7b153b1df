"""Collects one behavior's statistics between two summaries, under ML-Agents' TensorBoard tags."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from podrace.config.algorithms import AlgorithmConfig, traits_of
from podrace.config.schema import MLAGENTS_ACTION_SCALE, UNLIMITED_STEPS
from podrace.config.signals import SIGNALS
from podrace.config.values import Schedule
from podrace.core.spaces import RoleSpec
from podrace.core.steps import GROUP_REWARD, SIMULATOR_CPU_S, Statistic, summarise
from podrace.core.transitions import Episodes
from podrace.training.hooks import RoundReport

REWARD_TAG = "Environment/Cumulative Reward"
_GROUP_REWARD_TAG = "Environment/Group Cumulative Reward"
_ELO_TAG = "Self-play/ELO"
_SIGNAL_TAGS = {
    "curiosity_forward_loss": "Losses/Curiosity Forward Loss",
    "curiosity_inverse_loss": "Losses/Curiosity Inverse Loss",
    "rnd_loss": "Losses/RND Loss",
    "gail_loss": "Losses/GAIL Loss",
    "gail_policy_estimate": "Policy/GAIL Policy Estimate",
    "gail_expert_estimate": "Policy/GAIL Expert Estimate",
    "gail_penalty": "Policy/GAIL Grad Mag Loss",
    "gail_beta": "Policy/GAIL Beta",
    "gail_kl": "Losses/GAIL KL Loss",
    "cloning_loss": "Losses/Pretraining Loss",
    **{f"{name}_return": f"Policy/{name.title()} Reward" for name in SIGNALS},
    **{f"{name}_value": f"Policy/{name.title()} Value Estimate" for name in SIGNALS},
    **{f"{name}_baseline": f"Policy/{name.title()} Baseline Estimate" for name in SIGNALS},
}
_LEARNER_TAGS = {
    "policy_loss_size": "Losses/Policy Loss",
    "value_loss": "Losses/Value Loss",
    "baseline_loss": "Losses/Baseline Loss",
    "entropy": "Policy/Entropy",
    "learning_rate": "Policy/Learning Rate",
    "value": "Policy/Extrinsic Value Estimate",
    "baseline": "Policy/Extrinsic Baseline Estimate",
    **_SIGNAL_TAGS,
}
_OFF_POLICY_TAGS = {
    name: tag.replace("Value Estimate", "Value") for name, tag in _LEARNER_TAGS.items()
}
_OFF_POLICY_TAGS |= {
    "policy_loss": "Losses/Policy Loss",
    "q1_loss": "Losses/Q1 Loss",
    "q2_loss": "Losses/Q2 Loss",
    "discrete_temperature": "Policy/Discrete Entropy Coeff",
    "continuous_temperature": "Policy/Continuous Entropy Coeff",
}
_SCHEDULE_TAGS = {"clip_range": "Policy/Epsilon", "entropy_coef": "Policy/Beta"}


class SummaryBuffer:
    """One behavior's statistics since its last summary."""

    def __init__(self, role: str, spec: RoleSpec, algorithm: AlgorithmConfig) -> None:
        self._role = role
        self._prefix = f"roles/{role}/"
        self._traits = traits_of(algorithm)
        self._tags = _OFF_POLICY_TAGS if self._traits.replays else _LEARNER_TAGS
        self._settings = dict(algorithm)
        self._schedule_steps = algorithm.max_transitions or UNLIMITED_STEPS
        # On policy, ML-Agents measures the entropy of a continuous action before it is scaled.
        is_scaled = spec.continuous and not self._traits.replays
        self._entropy_offset = math.log(MLAGENTS_ACTION_SCALE) if is_scaled else 0.0
        self._to_average: dict[str, list[float]] = defaultdict(list)
        self._latest: dict[str, float] = {}
        self._env_statistics: list[Statistic] = []

    def add(self, report: RoundReport) -> None:
        """Record one round."""
        for name, tag in self._tags.items():
            if (value := report.metrics.get(f"{self._prefix}learn/{name}")) is not None:
                offset = self._entropy_offset if name == "entropy" else 0.0
                self._to_average[tag].append(value + offset)
        if episodes := report.episodes.get(self._role):
            self._add_episodes(episodes)
        for name, value in report.metrics.items():
            if name.startswith("lesson/"):
                self._latest[f"Environment/Lesson Number/{name.removeprefix('lesson/')}"] = value
        if f"{self._prefix}elo" in report.metrics:
            self._latest[_ELO_TAG] = report.metrics[f"{self._prefix}elo"]
        self._env_statistics += [
            statistic for statistic in report.statistics if statistic.name != SIMULATOR_CPU_S
        ]

    def _add_episodes(self, episodes: Episodes) -> None:
        total = episodes.total_reward
        group = np.nan_to_num(episodes.info.get(GROUP_REWARD, np.zeros_like(total)))
        self._to_average[REWARD_TAG] += (total - group).tolist()
        self._to_average["Policy/Extrinsic Reward"] += (self._traits.reward_scale * total).tolist()
        self._to_average["Environment/Episode Length"] += (episodes.length - 1).tolist()
        if self._traits.team:
            self._to_average[_GROUP_REWARD_TAG] += group.tolist()

    def flush(self, step: int) -> dict[str, Any]:
        """Return each tag's value since the last flush: a float, or a list for a `_hist` tag."""
        values: dict[str, Any] = {
            tag: float(np.mean(samples)) for tag, samples in self._to_average.items() if samples
        }
        for tag in (REWARD_TAG, _GROUP_REWARD_TAG):
            if tag in values:
                values[f"{tag}_hist"] = self._to_average[tag]
        statistics = self._env_statistics
        values |= self._latest | summarise(statistics)
        for name in {sample.name for sample in statistics if sample.summary == "histogram"}:
            values[f"{name}_hist"] = [sample.value for sample in statistics if sample.name == name]
        for setting, tag in _SCHEDULE_TAGS.items():
            if isinstance(schedule := self._settings.get(setting), Schedule):
                values[tag] = schedule.at(step, self._schedule_steps)
        self._to_average = defaultdict(list)
        self._env_statistics = []
        return values


def console_line(role: str, step: int, seconds: float, values: Mapping[str, Any]) -> str:
    """Format a summary in the words of `mlagents-learn`, because users' scripts parse them."""
    parts = [role, f"Step: {step}", f"Time Elapsed: {seconds:0.3f} s"]
    if REWARD_TAG not in values:
        parts.append("No episode was completed since last summary")
    else:
        parts.append(f"Mean Reward: {values[REWARD_TAG]:0.3f}")
        if _GROUP_REWARD_TAG in values:
            parts.append(f"Mean Group Reward: {values[_GROUP_REWARD_TAG]:0.3f}")
        else:
            parts.append(f"Std of Reward: {np.std(values[f'{REWARD_TAG}_hist']):0.3f}")
    parts.append("Training")
    if _ELO_TAG in values:
        parts.append(f"ELO: {values[_ELO_TAG]:0.3f}")
    return f"[INFO] {'. '.join(parts)}."

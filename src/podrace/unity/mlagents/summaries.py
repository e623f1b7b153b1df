"""One behavior's statistics between two summaries, under ML-Agents' TensorBoard tags."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from podrace.config.schema import ENDLESS, MLAGENTS_REACH
from podrace.config.signals import SIGNALS
from podrace.config.values import Schedule
from podrace.core.spaces import RoleSpec
from podrace.core.steps import PLAYERS_CPU, Statistic, summarise
from podrace.envs.curriculum import GROUP_REWARD
from podrace.training.hooks import RoundReport

REWARD, GROUP, ELO = (
    "Environment/Cumulative Reward",
    "Environment/Group Cumulative Reward",
    "Self-play/ELO",
)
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
    **{f"{it}_return": f"Policy/{it.title()} Reward" for it in SIGNALS},
    **{f"{it}_value": f"Policy/{it.title()} Value Estimate" for it in SIGNALS},
    **{f"{it}_baseline": f"Policy/{it.title()} Baseline Estimate" for it in SIGNALS},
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
_SAC_TAGS = {name: tag.replace("Value Estimate", "Value") for name, tag in _LEARNER_TAGS.items()}
_SAC_TAGS |= {
    "policy_loss": "Losses/Policy Loss",
    "q1_loss": "Losses/Q1 Loss",
    "q2_loss": "Losses/Q2 Loss",
    "discrete_temperature": "Policy/Discrete Entropy Coeff",
    "continuous_temperature": "Policy/Continuous Entropy Coeff",
}
_SCHEDULE_TAGS = {"clip_range": "Policy/Epsilon", "entropy_coef": "Policy/Beta"}

Values = dict[str, float | Sequence[float]]


class Summary:
    def __init__(self, role: str, spec: RoleSpec, algorithm: Any) -> None:
        self._role, self._algorithm = role, algorithm
        sac = algorithm.name == "sac"
        self._tags = _SAC_TAGS if sac else _LEARNER_TAGS
        self._entropy_offset = math.log(MLAGENTS_REACH) * bool(spec.continuous and not sac)
        """ML-Agents measures a continuous action before it scales it."""
        self._gathered: dict[str, list[float]] = defaultdict(list)
        self._latest: dict[str, float] = {}
        self._sent: list[Statistic] = []

    def add(self, news: RoundReport) -> None:
        gathered, prefix = self._gathered, f"roles/{self._role}/"
        for name, tag in self._tags.items():
            if (value := news.metrics.get(f"{prefix}learn/{name}")) is not None:
                gathered[tag].append(value + self._entropy_offset * (name == "entropy"))
        if episodes := news.episodes.get(self._role):
            shared = np.nan_to_num(episodes.info.get(GROUP_REWARD, 0 * episodes.total_reward))
            scale = getattr(self._algorithm, "reward_scale", 1.0)
            gathered[REWARD] += (episodes.total_reward - shared).tolist()
            gathered["Policy/Extrinsic Reward"] += (scale * episodes.total_reward).tolist()
            gathered["Environment/Episode Length"] += (episodes.length - 1).tolist()
            if self._algorithm.TEAM:
                gathered[GROUP] += shared.tolist()
        for name, value in news.metrics.items():
            if name.startswith("lesson/"):
                self._latest[f"Environment/Lesson Number/{name.removeprefix('lesson/')}"] = value
        if f"{prefix}elo" in news.metrics:
            self._latest[ELO] = news.metrics[f"{prefix}elo"]
        self._sent += (it for it in news.statistics if it.name != PLAYERS_CPU)

    def take(self, step: int) -> Values:
        """Return each tag's value since the last call. One that ends in `_hist` has a list."""
        values: Values = {tag: float(np.mean(it)) for tag, it in self._gathered.items() if it}
        values |= {f"{tag}_hist": self._gathered[tag] for tag in (REWARD, GROUP) if tag in values}
        values |= self._latest | summarise(self._sent)
        for name in {it.name for it in self._sent if it.summary == "histogram"}:
            values[f"{name}_hist"] = [it.value for it in self._sent if it.name == name]
        for setting, tag in _SCHEDULE_TAGS.items():
            if isinstance(schedule := getattr(self._algorithm, setting, None), Schedule):
                values[tag] = schedule.at(step, self._algorithm.max_transitions or ENDLESS)
        self._gathered, self._sent = defaultdict(list), []
        return values


def console_line(role: str, step: int, seconds: float, values: Mapping[str, Any]) -> str:
    """As `mlagents-learn` words it, since people's scripts read it."""
    parts = [role, f"Step: {step}", f"Time Elapsed: {seconds:0.3f} s"]
    if REWARD not in values:
        parts.append("No episode was completed since last summary")
    else:
        parts.append(f"Mean Reward: {values[REWARD]:0.3f}")
        spread = f"Std of Reward: {np.std(values[f'{REWARD}_hist']):0.3f}"
        parts.append(f"Mean Group Reward: {values[GROUP]:0.3f}" if GROUP in values else spread)
    parts += ["Training", *([f"ELO: {values[ELO]:0.3f}"] if ELO in values else [])]
    return f"[INFO] {'. '.join(parts)}."

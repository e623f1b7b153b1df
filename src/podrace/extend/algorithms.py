"""The public names for writing a policy gradient, a replay learner, or any other learner."""

from podrace.algorithms.base import Knobs, LearnerSetup, TrainState
from podrace.algorithms.off_policy import OffPolicy
from podrace.algorithms.on_policy import OnPolicy
from podrace.algorithms.policy_gradient.objective import Estimate, Trace
from podrace.algorithms.ppo import PPO
from podrace.algorithms.replay.update import ReplayBatch
from podrace.algorithms.returns import gae, vtrace
from podrace.config.algorithms import A2CConfig, AlgorithmConfig, OffPolicyConfig, PPOConfig
from podrace.config.values import Fraction, NonNegative, Positive
from podrace.core.learner import Clock, Learner, LearnerState, Replaying
from podrace.core.transitions import Transitions

__all__ = [
    "PPO",
    "A2CConfig",
    "AlgorithmConfig",
    "Clock",
    "Estimate",
    "Fraction",
    "Knobs",
    "Learner",
    "LearnerSetup",
    "LearnerState",
    "NonNegative",
    "OffPolicy",
    "OffPolicyConfig",
    "OnPolicy",
    "PPOConfig",
    "Positive",
    "ReplayBatch",
    "Replaying",
    "Trace",
    "TrainState",
    "Transitions",
    "gae",
    "vtrace",
]

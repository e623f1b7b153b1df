"""All that an algorithm needs: a variant of a policy gradient, or a whole learner."""

from podrace.algorithms.objective import Estimate, Knobs, Trace
from podrace.algorithms.on_policy import OnPolicy
from podrace.algorithms.ppo import PPO
from podrace.algorithms.returns import gae, vtrace
from podrace.algorithms.setup import LearnerSetup
from podrace.config.algorithms import A2CConfig, AlgorithmConfig, PPOConfig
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
    "OnPolicy",
    "PPOConfig",
    "Positive",
    "Replaying",
    "Trace",
    "Transitions",
    "gae",
    "vtrace",
]

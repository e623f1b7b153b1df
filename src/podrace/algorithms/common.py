"""What every built-in learner does alike on the host."""

import numpy as np

from podrace.config.algorithms import AlgorithmConfig
from podrace.core.errors import NonFiniteError
from podrace.core.learner import Clock
from podrace.core.transitions import Transitions


def progress(settings: AlgorithmConfig, transitions: int, clock: Clock) -> tuple[int, int]:
    """Return how far the schedules have come, and of how far."""
    own = settings.max_transitions
    return (transitions, own) if own else (clock.env_steps, clock.total_env_steps)


def divergence(role: str, transitions: Transitions, clock: Clock) -> NonFiniteError:
    row = int(np.abs(transitions.reward).argmax())
    return NonFiniteError(
        f"The gradient of role {role!r} was not finite after {clock.env_steps:,} env steps, so "
        f"that update was discarded. Its largest reward was {transitions.reward[row]:.3g}, in step "
        f"{transitions.tick[row] + 1} of env {transitions.env[row]}. If that is sound, lower "
        "algorithm.learning_rate. If not, mend the env or set algorithm.clip_rewards."
    )

"""Plain policy gradient (Williams 1992): whole episodes' returns, and no critic."""

import dataclasses
from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np

from podrace.algorithms.base import Knobs, LearnerSetup
from podrace.algorithms.on_policy import OnPolicy
from podrace.algorithms.policy_gradient.objective import Estimate, Trace
from podrace.algorithms.returns import rewards_to_go
from podrace.config.algorithms import PGConfig
from podrace.core.errors import PodraceError
from podrace.core.learner import Clock
from podrace.core.spaces import Array
from podrace.core.transitions import Transitions

MAX_BATCHES_HELD = 200


class PolicyGradient(OnPolicy):
    """Learns from a transition once its episode has ended, by termination or by truncation."""

    Settings = PGConfig
    HAS_CRITIC = False
    STEP_METRICS = ("policy_loss", "entropy", "kl", "grad_norm")

    def __init__(self, setup: LearnerSetup) -> None:
        super().__init__(setup)
        self._unfinished: list[Transitions] = []

    def learn(self, transitions: Transitions, clock: Clock) -> Mapping[str, float]:
        held = Transitions.concatenate([*self._unfinished, transitions]).mended()
        ends = held.terminated | held.truncated
        stretch_sizes = np.diff(np.flatnonzero(held.cut), prepend=-1)
        is_newest = np.append((np.diff(held.env) != 0) | (np.diff(held.slot) != 0), True)
        # A stretch that has no ending, and is not its agent's newest, was abandoned.
        finished = np.repeat(ends[held.cut], stretch_sizes)
        running = np.repeat((is_newest & ~ends)[held.cut], stretch_sizes)
        self._unfinished = [held.take(np.flatnonzero(running))]
        if len(self._unfinished[0]) > MAX_BATCHES_HELD * self.batch_size:
            raise PodraceError(
                f"Plain policy gradient learns from whole episodes, and {MAX_BATCHES_HELD} "
                "batches are waiting for theirs to end. Set env.max_episode_steps, or use a2c."
            )
        if not finished.any():
            return {}
        episodes = held.take(np.flatnonzero(finished))
        returns = rewards_to_go(super().rewards(episodes), ends[finished], self.settings.gamma)
        return super().learn(dataclasses.replace(episodes, reward=returns), clock)

    def rewards(self, transitions: Transitions) -> Array:
        """Return the rewards unchanged. `learn` has clipped them and summed them into returns."""
        return transitions.reward

    def estimate(self, trace: Trace, knobs: Knobs) -> Estimate:
        weight = jnp.minimum(trace.importance, 1)
        return Estimate(advantage=trace.reward, weight=weight, target=trace.reward)

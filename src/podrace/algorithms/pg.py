"""Plain policy gradient (Williams 1992): whole episodes' returns, and no critic."""

import dataclasses
from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np

from podrace.algorithms.objective import Estimate, Knobs, Trace
from podrace.algorithms.on_policy import OnPolicy
from podrace.algorithms.returns import rewards_to_go
from podrace.algorithms.setup import LearnerSetup
from podrace.config.algorithms import PGConfig
from podrace.core.errors import PodraceError
from podrace.core.learner import Clock
from podrace.core.spaces import Array
from podrace.core.transitions import Transitions

MOST_BATCHES_HELD = 200


class PolicyGradient(OnPolicy):
    """A transition waits until its episode ends. With no critic, a truncation is such an end."""

    Settings = PGConfig
    HAS_CRITIC = False
    STEP_METRICS = ("policy_loss", "entropy", "kl", "grad_norm")

    def __init__(self, setup: LearnerSetup) -> None:
        super().__init__(setup)
        self._unfinished: list[Transitions] = []

    def learn(self, transitions: Transitions, clock: Clock) -> Mapping[str, float]:
        held = Transitions.concatenate([*self._unfinished, transitions]).mended()
        ends, sizes = (
            held.terminated | held.truncated,
            np.diff(np.flatnonzero(held.cut), prepend=-1),
        )
        newest = np.append((np.diff(held.env) != 0) | (np.diff(held.slot) != 0), True)
        # A stretch that has no ending, and is not its agent's newest, was abandoned.
        finished, going = (np.repeat(it[held.cut], sizes) for it in (ends, newest & ~ends))
        self._unfinished = [held.take(np.flatnonzero(going))]
        if len(self._unfinished[0]) > MOST_BATCHES_HELD * self.batch_size:
            raise PodraceError(
                f"Plain policy gradient learns from whole episodes, and {MOST_BATCHES_HELD} "
                "batches are waiting for theirs to end. Set env.max_episode_steps, or use a2c."
            )
        if not finished.any():
            return {}
        whole = held.take(np.flatnonzero(finished))
        returns = rewards_to_go(super().rewards(whole), ends[finished], self.settings.gamma)
        return super().learn(dataclasses.replace(whole, reward=returns), clock)

    def rewards(self, transitions: Transitions) -> Array:
        """They are returns by now, summed from rewards that were already clipped."""
        return transitions.reward

    def estimate(self, trace: Trace, knobs: Knobs) -> Estimate:
        return Estimate(trace.reward, jnp.minimum(trace.importance, 1), trace.reward)

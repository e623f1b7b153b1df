"""Policy heads, which say what the outputs of an actor's last layer mean.

To add a kind, subclass `PolicyHead` and choose it in `make_policy_head`. Sampling, the most likely
action, `Policy` and the ONNX export all follow from that class.
"""

from abc import abstractmethod
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from podrace.config.schema import MLAGENTS_ACTION_SCALE, NetworkConfig
from podrace.core import spaces
from podrace.core.errors import InputError
from podrace.nets.choice_values import ChoiceValues, highest, output_count
from podrace.nets.distributions import ActionDistribution, SquashedDistribution

_LOG_STD_RANGE = -20.0, 2.0
_LOGIT_GAIN = 0.1
_CONTINUOUS_GAIN = 0.2
_EPSILON_RANGE = 1e-9, 0.999
"""Within this range every logarithm is finite, and the best choice is the most likely one."""
_ILLEGAL_PENALTY = 1e30


class PolicyHead(eqx.Module):
    """Turns the output of the actor's last layer into a distribution over actions.

    Arrays in a subclass's fields are saved, and sent to the rollout workers, with the actor.
    """

    choices: tuple[int, ...] = eqx.field(static=True)
    """The number of choices in each discrete action dimension."""
    continuous: int = eqx.field(static=True)
    """The number of continuous action dimensions."""

    @abstractmethod
    def output_gains(self) -> spaces.Array:
        """Return one number for each output of the layer: its gain in ML-Agents' initialisation."""

    @abstractmethod
    def distribution(
        self, output: Float[Array, "B _"], log_std: Float[Array, " C"], mask: Array | None
    ) -> ActionDistribution:
        """`log_std` is the actor's learned log deviation. `mask` is true for legal choices."""

    def logits(self, output: Float[Array, "B _"], mask: Bool[Array, "B _"] | None) -> Array:
        """Return the logits of all the choices, as `distribution` uses them.

        An export samples from these with ONNX's own operators. The caller masks illegal choices.
        """
        return output[:, : sum(self.choices)]


class GaussianHead(PolicyHead):
    """Outputs logits and then means. The deviation does not depend on the observation."""

    output_at_bound: float = eqx.field(static=True)
    """The output that puts a continuous action at its upper bound."""

    def output_gains(self) -> spaces.Array:
        return np.repeat([_LOGIT_GAIN, _CONTINUOUS_GAIN], [sum(self.choices), self.continuous])

    def distribution(self, output: Array, log_std: Array, mask: Array | None) -> ActionDistribution:
        distribution = ActionDistribution.create(self.choices, output, log_std, mask)
        if self.output_at_bound == 1:
            return distribution
        return distribution._replace(mean=distribution.mean / self.output_at_bound)


class SquashedGaussianHead(PolicyHead):
    """Outputs logits, means, and then log deviations. Continuous samples go through tanh."""

    def output_gains(self) -> spaces.Array:
        return np.repeat([_LOGIT_GAIN, _CONTINUOUS_GAIN], [sum(self.choices), 2 * self.continuous])

    def distribution(self, output: Array, log_std: Array, mask: Array | None) -> ActionDistribution:
        output, log_std_offset = jnp.split(output, [output.shape[1] - self.continuous], axis=1)
        log_std = jnp.clip(log_std_offset + log_std[None], *_LOG_STD_RANGE)
        return SquashedDistribution.create(self.choices, output, log_std, mask)


class EpsilonGreedyHead(PolicyHead):
    """Outputs `ChoiceValues`. It takes the best legal choice, or by chance any legal one."""

    atoms: int | None = eqx.field(static=True)
    epsilon: Any
    """That chance. The learner sets it, and it has no gradient."""

    def output_gains(self) -> spaces.Array:
        return np.full(output_count(self.choices, self.atoms), _LOGIT_GAIN)

    def distribution(self, output: Array, log_std: Array, mask: Array | None) -> ActionDistribution:
        return ActionDistribution.create(self.choices, self.logits(output, mask), log_std, mask)

    def logits(self, output: Array, mask: Array | None) -> Array:
        epsilon = jnp.clip(self.epsilon, *_EPSILON_RANGE)
        legal = self._legal(output, mask)
        pairs = zip(self._split(self.best_choices(output, mask)), self._split(legal), strict=True)
        chances = [
            (1 - epsilon) * best + epsilon / jnp.maximum(flags.sum(axis=1, keepdims=True), 1)
            for best, flags in pairs
        ]
        return jnp.log(jnp.concatenate(chances, axis=1))

    def values(self, output: Array) -> ChoiceValues:
        return ChoiceValues.create(output, self.choices)

    def best_choices(self, output: Array, mask: Array | None) -> Float[Array, "B K"]:
        """Return 1 for the best legal choice of each dimension, and 0 for the others."""
        values = self.values(output).means()
        if mask is not None:  # This is arithmetic, because Unity's models have no Where.
            legal = self._legal(output, mask)
            values = values * legal + (legal - 1) * _ILLEGAL_PENALTY
        return jnp.concatenate([highest(part) for part in self._split(values)], axis=1)

    def _legal(self, output: Array, mask: Array | None) -> Float[Array, "B K"]:
        if mask is None:
            return jnp.ones((len(output), sum(self.choices)))
        return mask.astype(jnp.float32)

    def _split(self, by_choice: Float[Array, "B K"]) -> list[Array]:
        return jnp.split(by_choice, np.cumsum(self.choices)[:-1].tolist(), axis=1)


def make_policy_head(config: NetworkConfig, spec: spaces.RoleSpec) -> PolicyHead:
    if config.q_values:
        if spec.continuous:
            raise InputError(
                f"dqn needs discrete actions, and this env's are {spec.action}. Use fast_sac."
            )
        epsilon = np.ones((), np.float32)
        return EpsilonGreedyHead(spec.choices, spec.continuous, config.atoms, epsilon)
    if config.squash and spec.continuous:
        return SquashedGaussianHead(spec.choices, spec.continuous)
    output_at_bound = (
        MLAGENTS_ACTION_SCALE if config.style == "mlagents" and not config.squash else 1.0
    )
    return GaussianHead(spec.choices, spec.continuous, output_at_bound)

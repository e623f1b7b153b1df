"""Policy heads, which say what the outputs of an actor's last layer mean.

To add a kind, subclass `PolicyHead` and choose it in `make_policy_head`. Sampling, the most likely
action, `Policy` and the ONNX export all follow from that class.
"""

from abc import abstractmethod

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from podrace.config.schema import MLAGENTS_ACTION_SCALE, NetworkConfig
from podrace.core import spaces
from podrace.nets.distributions import ActionDistribution, SquashedDistribution

_LOG_STD_RANGE = -20.0, 2.0
_LOGIT_GAIN = 0.1
_CONTINUOUS_GAIN = 0.2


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


def make_policy_head(config: NetworkConfig, spec: spaces.RoleSpec) -> PolicyHead:
    if config.squash and spec.continuous:
        return SquashedGaussianHead(spec.choices, spec.continuous)
    output_at_bound = (
        MLAGENTS_ACTION_SCALE if config.style == "mlagents" and not config.squash else 1.0
    )
    return GaussianHead(spec.choices, spec.continuous, output_at_bound)

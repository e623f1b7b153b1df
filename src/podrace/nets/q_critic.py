"""Twin estimates of what an action is worth."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from podrace.config.schema import NetworkConfig
from podrace.nets.distributions import ActionDistribution, total
from podrace.nets.layers import MLP, Dense, Initializer
from podrace.nets.observations import Features, ObsPreprocessor
from podrace.nets.torsos import CustomTorso, Torso, make_torso

_LEAST_HIDDEN = (256,)
"""With no layer, a value would be linear in the continuous action."""


class QCritic(eqx.Module):
    """The twins share what reads the observation: encoders of their own, or the actor's layers.

    Continuous actions are inputs. For each reward, the outputs are a base and a term for each
    choice, and a value is the base plus the chosen terms. So its mean over a policy is exact.
    """

    encoder: Torso | CustomTorso | None
    twins: tuple[tuple[MLP, Dense], ...]
    choices: tuple[int, ...] = eqx.field(static=True)
    reads_vector: bool = eqx.field(static=True)
    """Beside the actor's hidden units."""

    def __init__(
        self,
        reader: ObsPreprocessor,
        config: NetworkConfig,
        actors_width: int,
        rewards: int,
        start: Initializer,
    ) -> None:
        spec, shares = reader.spec, config.shared_critic or config.memory
        self.encoder = None if shares else make_torso(reader, config, (), start)
        self.choices, self.reads_vector = spec.choices, not config.shared_critic
        seen = actors_width + reader.width * self.reads_vector
        hidden = config.hidden if config.critic_hidden is None else config.critic_hidden
        hidden = hidden or _LEAST_HIDDEN * bool(spec.continuous)
        widths = (self.encoder.width if self.encoder else seen) + spec.continuous, *hidden
        outputs = rewards * (1 + sum(spec.choices))
        self.twins = tuple(
            (MLP(widths, config.activation, start), start.dense(widths[-1], outputs, 0.1, 0.1))
            for _ in range(2)
        )

    def read(self, features: Features, actors: Float[Array, "B H"]) -> Float[Array, "B F"]:
        if self.encoder is not None:
            return self.encoder(features)
        return jnp.concatenate([features.vector, actors], axis=1) if self.reads_vector else actors

    def of_action(self, seen: Array, action: Float[Array, "B D+C"]) -> list[Float[Array, "B R"]]:
        """Return each twin's value for each reward."""
        chosen = [action[:, i, None] == np.arange(n)[None] for i, n in enumerate(self.choices)]
        return self._values(seen, action[:, len(self.choices) :], chosen)

    def of_policy(
        self, seen: Array, policy: ActionDistribution, continuous: Float[Array, "B C"]
    ) -> Float[Array, "B R"]:
        """Return the lower twin's mean over the policy's choices."""
        odds = policy.probabilities()
        each = [odds[:, i, :n] for i, n in enumerate(self.choices)]
        return jnp.minimum(*self._values(seen, continuous, each))

    def _values(self, seen: Array, continuous: Array, odds: list[Any]) -> list[Array]:
        x = jnp.concatenate([seen, continuous], axis=1)
        shares = jnp.concatenate([jnp.ones((len(x), 1)), *odds], axis=1)[:, None]
        outputs = (head.after_mlp(mlp(x)) for mlp, head in self.twins)
        return [total(it.reshape(len(x), -1, shares.shape[2]) * shares) for it in outputs]

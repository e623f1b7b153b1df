"""A critic that estimates the value of an action, with two independent networks (twins)."""

import math

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from podrace.config.schema import NetworkConfig
from podrace.nets.choice_values import ChoiceValues, output_count, policy_weights
from podrace.nets.distributions import ActionDistribution, sum_last_axis
from podrace.nets.layers import Body, Dense, Initializer, make_mlp
from podrace.nets.networks import critic_widths
from podrace.nets.observations import Features, ObsPreprocessor
from podrace.nets.torsos import CustomTorso, Torso, make_torso

_MIN_HIDDEN = (256,)
"""With no hidden layer, a value would be linear in the continuous action."""
_ACTION_WEIGHT = 3.0
_LARGEST_ACTION_GAIN = 12.0


class QCritic(eqx.Module):
    """Twin Q networks. They share an encoder of their own, or both read the actor's hidden units.

    DQN needs one only for observations that its actor does not read, and then has a single twin.

    Continuous actions are inputs. For each reward, the outputs are a base and one term for each
    discrete choice. An action's value is the base plus the terms of its choices. This makes the
    mean value over a policy's choices exact. With `network.atoms` there is one reward, and the
    outputs are `ChoiceValues`.
    """

    encoder: Torso | CustomTorso | None
    twins: tuple[tuple[Body, Dense], ...]
    choices: tuple[int, ...] = eqx.field(static=True)
    is_categorical: bool = eqx.field(static=True)
    action_gain: float = eqx.field(static=True)
    """Multiplies the continuous actions. A normalised layer weighs all its inputs alike, so without
    this a few actions would be lost among many observations."""
    reads_vector: bool = eqx.field(static=True)
    """Without an encoder: whether it reads the observation vector as well as the hidden units."""

    def __init__(
        self,
        preprocessor: ObsPreprocessor,
        config: NetworkConfig,
        actor_width: int,
        rewards: int,
        initializer: Initializer,
    ) -> None:
        spec = preprocessor.spec
        self.choices = spec.choices
        self.is_categorical = config.atoms is not None
        self.reads_vector = not config.shared_critic
        if config.shared_critic or config.memory:
            self.encoder = None
            encoded_width = actor_width + (preprocessor.width if self.reads_vector else 0)
        else:
            self.encoder = make_torso(preprocessor, config, (), initializer)
            encoded_width = self.encoder.width
        self.action_gain = 1.0
        if config.rms_norm and spec.continuous:
            balance = math.sqrt(encoded_width / spec.continuous)
            self.action_gain = min(_ACTION_WEIGHT * balance, _LARGEST_ACTION_GAIN)
        hidden = critic_widths(config)
        if spec.continuous and not hidden:
            hidden = _MIN_HIDDEN
        outputs = rewards * output_count(spec.choices, config.atoms)

        def make_twin() -> tuple[Body, Dense]:
            body = make_mlp(config, encoded_width + spec.continuous, hidden, initializer)
            return body, initializer.dense(body.width, outputs, 0.1, mlagents=0.1)

        self.twins = tuple(make_twin() for _ in range(1 if config.q_values else 2))

    def read(self, features: Features, actor_hidden: Float[Array, "B H"]) -> Float[Array, "B F"]:
        """Return the encoded observation, which is the input of both twins."""
        if self.encoder is not None:
            return self.encoder(features)
        if self.reads_vector:
            return jnp.concatenate([features.vector, actor_hidden], axis=1)
        return actor_hidden

    def of_action(self, encoded: Array, action: Float[Array, "B D+C"]) -> list[Float[Array, "B R"]]:
        """Return each twin's value of the action, for each reward."""
        one_hots = [action[:, i, None] == np.arange(n)[None] for i, n in enumerate(self.choices)]
        return self._values(encoded, action[:, len(self.choices) :], one_hots)

    def of_policy(
        self, encoded: Array, policy: ActionDistribution, continuous: Float[Array, "B C"]
    ) -> Float[Array, "B R"]:
        """Return the lower of the twins' values, each averaged over the policy's choices."""
        padded = policy.probabilities()
        if self.is_categorical:
            weights = policy_weights(padded, self.choices)
            twins = self.choice_values(encoded, continuous)
            return jnp.minimum(*(twin.mean(weights) for twin in twins))[:, None]
        probabilities = [padded[:, i, :n] for i, n in enumerate(self.choices)]
        return jnp.minimum(*self._values(encoded, continuous, probabilities))

    def state_value(
        self, features: Features, actor_hidden: Array, policy: ActionDistribution
    ) -> Float[Array, " B"]:
        """Return the value for the env's reward, at the policy's most likely continuous action."""
        encoded = self.read(features, actor_hidden)
        return self.of_policy(encoded, policy, policy.continuous_mode())[:, 0]

    def choice_values(self, encoded: Array, continuous: Float[Array, "B C"]) -> list[ChoiceValues]:
        """Return each twin's estimates for all the choices. The critic must have one reward."""
        x = self._with_action(encoded, continuous)
        return [
            ChoiceValues.create(head.after_mlp(body(x)), self.choices) for body, head in self.twins
        ]

    def _with_action(self, encoded: Array, continuous: Array) -> Array:
        scaled = continuous if self.action_gain == 1 else self.action_gain * continuous
        return jnp.concatenate([encoded, scaled], axis=1)

    def _values(self, encoded: Array, continuous: Array, probabilities: list[Array]) -> list[Array]:
        x = self._with_action(encoded, continuous)
        rows = len(x)
        term_weights = jnp.concatenate([jnp.ones((rows, 1)), *probabilities], axis=1)[:, None]
        values = []
        for body, head in self.twins:
            terms = head.after_mlp(body(x)).reshape(rows, -1, term_weights.shape[2])
            values.append(sum_last_axis(terms * term_weights))
        return values

"""A critic that reads a whole team, as a set that agents may join and leave."""

from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from podrace.config.schema import NetworkConfig
from podrace.core.spaces import RoleSpec
from podrace.nets.attention import Attention
from podrace.nets.layers import Body, Dense, Initializer, make_mlp
from podrace.nets.networks import critic_widths
from podrace.nets.observations import Features, ObsPreprocessor
from podrace.nets.torsos import CustomTorso, Torso, make_torso

_DEFAULT_WIDTH = 64
"""The width of an agent's embedding, if the critic has no hidden layers."""


class AgentEmbedding(eqx.Module):
    """Embeds an agent of one role as a member of the team, without its action and with it."""

    encoder: Torso | CustomTorso
    observing: Body
    """Embeds the observation alone."""
    acting: Body | None
    """Embeds the observation and the action."""
    spec: RoleSpec = eqx.field(static=True)

    def __init__(
        self,
        preprocessor: ObsPreprocessor,
        config: NetworkConfig,
        width: int,
        initializer: Initializer,
        *,
        reads_action: bool,
    ) -> None:
        self.spec = preprocessor.spec
        self.encoder = make_torso(preprocessor, config, (), initializer)
        self.observing = make_mlp(config, self.encoder.width, (width,), initializer)
        inputs = self.encoder.width + sum(self.spec.choices) + self.spec.continuous
        self.acting = make_mlp(config, inputs, (width,), initializer) if reads_action else None

    def __call__(self, features: Features, action: Array | None) -> tuple[Array, Array]:
        """Return both embeddings. If no action is read, they are the same."""
        encoded = self.encoder(features)
        without_action = self.observing(encoded)
        if action is None or self.acting is None:
            return without_action, without_action
        choices = [
            jax.nn.one_hot(action[:, i].astype(int), n) for i, n in enumerate(self.spec.choices)
        ]
        values = action[:, len(choices) :].clip(-3, 3)
        return without_action, self.acting(jnp.concatenate([encoded, *choices, values], axis=1))


class TeamCritic(eqx.Module):
    """A value network that predicts standardised returns from all that a team observes.

    If each agent has its own rewards, it also has its own value, so its embedding is an input
    beside the team's. If rewards are pooled, every member has the same value. The critic then also
    gives a baseline: the expected return given the teammates' actions, but not the agent's own
    (Cohen et al. 2021, arXiv:2111.05992).
    """

    own: AgentEmbedding
    others: tuple[AgentEmbedding | None, ...]
    """One for each role among the teammates. None stands for `own`."""
    attention: Attention
    torso: Body
    head: Dense
    pooled: bool = eqx.field(static=True)
    recurrent: bool = eqx.field(static=True)

    def __init__(
        self,
        preprocessor: ObsPreprocessor,
        config: NetworkConfig,
        actor_width: int,
        initializer: Initializer,
    ) -> None:
        assert preprocessor.team is not None
        hidden = critic_widths(config)
        width = hidden[0] if hidden else _DEFAULT_WIDTH
        self.pooled = preprocessor.team.pooled
        self.recurrent = config.memory is not None
        self.own = AgentEmbedding(
            preprocessor, config, width, initializer, reads_action=self.pooled
        )
        built_in = config.model_copy(update={"custom": None})
        self.others = tuple(
            None
            if other is preprocessor
            else AgentEmbedding(other, built_in, width, initializer, reads_action=self.pooled)
            for _, other in preprocessor.teammates
        )
        self.attention = Attention(width, initializer)
        inputs = width + 1  # The team's embedding and its size.
        if not self.pooled:
            inputs += width
        if self.recurrent:
            inputs += actor_width
        self.torso = make_mlp(config, inputs, hidden, initializer)
        self.head = initializer.dense(self.torso.width, 1, 0.0)

    def estimates(self, features: Features, actor_hidden: Float[Array, "B H"]) -> tuple[Array, ...]:
        """Return the value, and if rewards are pooled also the baseline."""
        assert features.present is not None
        own, _ = self.own(features, None)
        without_actions = [own[:, None]]
        with_actions = [own[:, None]]
        presence = [features.present[:, None]]
        for embedding, teammates in zip(self.others, features.teammates, strict=True):
            rows, slots = teammates.present.shape
            flat_features, flat_action = jax.tree.map(
                lambda x: jax.lax.collapse(x, 0, 2), (teammates.features, teammates.action)
            )
            without_action, with_action = (embedding or self.own)(flat_features, flat_action)
            without_actions.append(without_action.reshape(rows, slots, -1))
            with_actions.append(with_action.reshape(rows, slots, -1))
            presence.append(teammates.present)
        present = jnp.concatenate(presence, axis=1)

        team_size = 2 * present.mean(1, keepdims=True, dtype=jnp.float32) - 1
        extra_inputs = [team_size]
        if not self.pooled:
            extra_inputs.append(own)
        if self.recurrent:
            extra_inputs.append(actor_hidden)

        def estimate(members: Sequence[Array]) -> Array:
            team = self.attention(jnp.concatenate(members, axis=1), present)
            return self.head.values(self.torso(jnp.concatenate([team, *extra_inputs], axis=1)))

        value = estimate(without_actions)
        return (value, estimate(with_actions)) if self.pooled else (value,)

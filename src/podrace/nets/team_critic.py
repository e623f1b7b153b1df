"""A critic that reads a whole team, as a set that agents may join and leave."""

from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from podrace.config.schema import NetworkConfig
from podrace.core.spaces import RoleSpec
from podrace.nets.attention import Attention
from podrace.nets.layers import MLP, Dense, Initializer
from podrace.nets.observations import Features, ObsPreprocessor
from podrace.nets.torsos import CustomTorso, Torso, make_torso

_USUAL_WIDTH = 64


class Embedding(eqx.Module):
    """Turns an agent of one role into a member of the set, with or without its action."""

    encoder: Torso | CustomTorso
    observing: MLP
    acting: MLP | None
    spec: RoleSpec = eqx.field(static=True)

    def __init__(
        self,
        reader: ObsPreprocessor,
        config: NetworkConfig,
        width: int,
        acts: bool,
        start: Initializer,
    ) -> None:
        self.spec, self.encoder = reader.spec, make_torso(reader, config, (), start)
        with_action = self.encoder.width + sum(self.spec.choices) + self.spec.continuous
        self.observing = MLP((self.encoder.width, width), config.activation, start)
        self.acting = MLP((with_action, width), config.activation, start) if acts else None

    def __call__(self, features: Features, action: Array | None) -> tuple[Array, Array]:
        encoded = self.encoder(features)
        observing = self.observing(encoded)
        if action is None or self.acting is None:
            return observing, observing
        choices = [
            jax.nn.one_hot(action[:, i].astype(int), n) for i, n in enumerate(self.spec.choices)
        ]
        values = action[:, len(choices) :].clip(-3, 3)
        return observing, self.acting(jnp.concatenate([encoded, *choices, values], axis=1))


class TeamCritic(eqx.Module):
    """Predicts standardised returns from all that a team observes.

    Where rewards are the agent's own, so is the value, and its features pass beside the set. Where
    they are pooled, every member has the same value, and there is also a baseline: the return to
    expect given the teammates' actions and not the agent's (Cohen et al. 2021, arXiv:2111.05992).
    """

    own: Embedding
    others: tuple[Embedding | None, ...]
    """For each role of teammate. None stands for the agent's own."""
    attention: Attention
    torso: MLP
    head: Dense
    pooled: bool = eqx.field(static=True)
    recurrent: bool = eqx.field(static=True)

    def __init__(
        self, reader: ObsPreprocessor, config: NetworkConfig, actors_width: int, start: Initializer
    ) -> None:
        assert reader.team is not None
        hidden = config.hidden if config.critic_hidden is None else config.critic_hidden
        width, plain = (hidden or [_USUAL_WIDTH])[0], config.model_copy(update={"custom": None})
        self.pooled, self.recurrent = reader.team.pooled, config.memory is not None
        self.own = Embedding(reader, config, width, self.pooled, start)
        self.others = tuple(
            None if theirs is reader else Embedding(theirs, plain, width, self.pooled, start)
            for _, theirs in reader.mates
        )
        self.attention = Attention(width, start)
        inputs = width * (1 if self.pooled else 2) + 1 + actors_width * self.recurrent
        self.torso = MLP((inputs, *hidden), config.activation, start)
        self.head = start.dense(self.torso.width, 1, 0.0)

    def estimates(self, features: Features, actors: Float[Array, "B H"]) -> tuple[Array, ...]:
        """Return the value, and where rewards are pooled the baseline."""
        assert features.present is not None
        own = self.own(features, None)[0]
        observing, acting, flags = [own[:, None]], [own[:, None]], [features.present[:, None]]
        for embedding, mates in zip(self.others, features.mates, strict=True):
            seats = mates.present.shape
            flat = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), (mates.features, mates.action))
            seen, acted = (embedding or self.own)(*flat)
            observing.append(seen.reshape(*seats, -1))
            acting.append(acted.reshape(*seats, -1))
            flags.append(mates.present)
        present = jnp.concatenate(flags, axis=1)
        beside = [2 * present.mean(1, keepdims=True, dtype=jnp.float32) - 1]
        beside += [own] * (not self.pooled) + [actors] * self.recurrent

        def estimate(members: Sequence[Array]) -> Array:
            team = self.attention(jnp.concatenate(members, axis=1), present)
            return self.head.values(self.torso(jnp.concatenate([team, *beside], axis=1)))

        return (estimate(observing), estimate(acting)) if self.pooled else (estimate(observing),)

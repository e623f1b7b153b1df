"""Behavioural cloning: gradient steps toward an expert's actions, with an Adam of their own."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from podrace.algorithms.effort import quick_is_better
from podrace.algorithms.setup import LearnerSetup
from podrace.core import spaces
from podrace.core.spaces import MASK, Arrays
from podrace.nets.compiled import Compiled
from podrace.nets.device_mesh import DeviceMesh
from podrace.nets.distributions import total
from podrace.nets.layers import from_arrays, to_arrays
from podrace.nets.model import ModelSpec
from podrace.nets.networks import Actor
from podrace.rewards.base import ADAM, fresh_adam, if_finite

METRICS = "cloning_loss", "cloning_rate"
_USUAL_MINIBATCH = 256


class Shown(NamedTuple):
    """Windows of an expert's steps, end to end. Each starts with an empty memory."""

    obs: dict[str, Any]
    action: Float[Array, "B A"]
    share: Float[Array, " B"]
    noise: Float[Array, "B C"]


def cloning_loss(
    actor: Actor, blueprint: ModelSpec, scaling: Array | None, shown: Shown, window: int
) -> Float[Array, ""]:
    """The mean cross-entropy of the choices, and the mean squared error of a continuous sample."""
    rows, choices = len(shown.share), blueprint.spec.choices
    memory = jnp.zeros((rows, blueprint.network.state_size))
    features = blueprint.reader.encode(shown.obs, scaling)
    hidden = actor.unroll(features, memory, jnp.zeros(rows, bool), window)
    policy = actor.distribution(hidden, shown.obs.get(MASK))
    gumbels = len(choices) * max(choices, default=1)
    error = policy.sample(jnp.pad(shown.noise, [(0, 0), (gumbels, 0)])) - shown.action
    kinds = -policy.log_prob(shown.action)[:, : len(choices)], error[:, len(choices) :] ** 2
    return shown.share @ sum(total(it) / it.shape[1] for it in kinds if it.shape[1])


class Cloning:
    """The learner keeps Adam's state, which starts as `initial`, and calls `improve`."""

    def __init__(self, setup: LearnerSetup, learners: DeviceMesh, calls: int) -> None:
        """`calls` is about how often the run will call it."""
        blueprint, demos = setup.blueprint, setup.demos["cloning"]
        self._blueprint, self._settings = blueprint, setup.settings.cloning
        self._rate, self._everywhere = setup.settings.learning_rate.start, learners.everywhere
        self._rng = setup.streams.generator("cloning", blueprint.role)
        self._demos = jax.device_put((demos.obs, demos.action), learners.everywhere)
        window = blueprint.network.sequence_length if blueprint.network.memory else 1
        self._windows = _windows(demos.last, window)

        size = self._settings.minibatch_size
        size = size or getattr(setup.settings, "minibatch_size", _USUAL_MINIBATCH)
        most = min(len(self._windows), (self._settings.samples_per_epoch or 2**62) // window or 1)
        self._each = min(max(1, size // window), most)
        self._per_epoch = most // self._each

        actor, steps = blueprint.acting.actor, self._settings.epochs * self._per_epoch
        weights, rows = sum(leaf.size for leaf in jax.tree.leaves(actor)), self._each * window
        quick = learners.on_cpu and quick_is_better(blueprint, weights, calls * steps, rows)
        self._descend = Compiled(self.descend, quick=quick)
        self.initial = jax.device_put(fresh_adam(actor), learners.everywhere)
        actor, scaling = jax.device_put(actor, learners.everywhere), blueprint.acting.scaling()
        dealt = self._deal(np.random.default_rng(0))
        self._descend.prepare(
            None, actor, self.initial, scaling, self._demos, *dealt, np.float32(0)
        )

    def improve(
        self, actor: Actor, adam: Any, scaling: spaces.Array | None, done: tuple[int, int]
    ) -> tuple[Actor, Any, dict[str, float]]:
        """`done` is how far the schedules have come, and of how far. Once faded, it costs nothing.

        If a weight is not finite, neither is the loss.
        """
        rate, loss = self._rate * self._settings.strength.at(*done), 0.0
        if rate > 0:
            given = scaling, self._demos, *self._deal(self._rng), np.float32(rate)
            actor, adam, loss = self._descend(None, actor, adam, *given)
        return actor, adam, {"cloning_loss": float(loss), "cloning_rate": rate}

    def descend(
        self,
        actor: Actor,
        adam: Any,
        scaling: Array | None,
        demos: Any,
        dealt: Array,
        noise: Array,
        rate: Array,
    ) -> tuple[Actor, Any, Array]:
        """Take a step for each row of `dealt`, which lists rows of `demos`, or -1 for padding."""

        def one_step(carry: Any, drawn: tuple[Array, Array]) -> tuple[Any, Array]:
            (actor, adam), (rows, noise) = carry, drawn
            obs, action = jax.tree.map(lambda it: it.take(rows, 0, mode="clip"), demos)
            real = jnp.float32(rows >= 0)
            shown, window = Shown(obs, action, real / real.sum(), noise), self._windows.shape[1]
            found = jax.value_and_grad(cloning_loss)(actor, self._blueprint, scaling, shown, window)
            direction, adam = ADAM.update(found[1], adam)
            return (optax.tree.add_scale(actor, -rate, direction), adam), found[0]

        (actor, adam), losses = jax.lax.scan(one_step, (actor, adam), (dealt, noise))
        return actor, adam, if_finite(actor, losses.mean())

    def to_arrays(self, adam: Any) -> Arrays:
        return to_arrays(adam, "cloning")

    def from_arrays(self, training: Arrays) -> Any:
        """A run that did not clone before starts afresh."""
        if not any(name.startswith("cloning.") for name in training):
            return self.initial
        return jax.device_put(from_arrays(self.initial, "cloning", training), self._everywhere)

    def _deal(self, rng: np.random.Generator) -> tuple[spaces.Array, spaces.Array]:
        epochs, used = self._settings.epochs, self._per_epoch * self._each
        chosen = [rng.choice(len(self._windows), used, replace=False) for _ in range(epochs)]
        dealt = self._windows[np.array(chosen)].reshape(epochs * self._per_epoch, -1)
        shape = (*dealt.shape, self._blueprint.spec.continuous)
        return dealt, rng.standard_normal(shape, np.float32)


def _windows(last: spaces.Array, length: int) -> spaces.Array:
    """Cut each episode into windows of rows, and pad its last with -1."""
    rows, first = np.arange(len(last)), np.roll(last, 1)
    place = (rows - np.maximum.accumulate(np.where(first, rows, 0))) % length
    windows = np.full((np.count_nonzero(place == 0), length), -1, np.int32)
    windows[np.cumsum(place == 0) - 1, place] = rows
    return windows

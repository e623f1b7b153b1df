"""Behavioural cloning: gradient steps toward an expert's actions, with an Adam of their own."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from podrace.config.signals import CloningConfig
from podrace.core import spaces
from podrace.core.demonstrations import Demonstrations
from podrace.core.spaces import MASK, MEMORY
from podrace.nets.compiled import Compiled
from podrace.nets.device_mesh import DeviceMesh
from podrace.nets.distributions import sum_last_axis
from podrace.nets.model import ModelSpec
from podrace.nets.networks import Actor
from podrace.nets.optimisers import ADAM, initial_adam_state
from podrace.rewards.base import nan_unless_finite

METRICS = "cloning_loss", "cloning_rate"
_FALLBACK_MINIBATCH_SIZE = 256


class ExpertBatch(NamedTuple):
    """Windows of an expert's steps, end to end. Each window starts with an empty memory."""

    obs: dict[str, Any]
    action: Float[Array, "B A"]
    share: Float[Array, " B"]
    """Each row's weight in a mean."""
    noise: Float[Array, "B C"]


class CloningResult(NamedTuple):
    actor: Actor
    adam: Any
    metrics: dict[str, float]


def cloning_loss(
    actor: Actor, model_spec: ModelSpec, scaling: Array | None, batch: ExpertBatch, window: int
) -> Float[Array, ""]:
    """Return the choices' mean cross-entropy plus the mean squared error of a continuous sample."""
    rows = len(batch.share)
    choices = model_spec.spec.choices
    memory = jnp.zeros((rows, model_spec.network.state_size))
    features = model_spec.reader.encode(batch.obs, scaling)
    hidden = actor.unroll(features, memory, jnp.zeros(rows, bool), window)
    policy = actor.distribution(hidden, batch.obs.get(MASK))
    gumbels = len(choices) * max(choices, default=1)
    error = policy.sample(jnp.pad(batch.noise, [(0, 0), (gumbels, 0)])) - batch.action
    terms = -policy.log_prob(batch.action)[:, : len(choices)], error[:, len(choices) :] ** 2
    return batch.share @ sum(sum_last_axis(term) / term.shape[1] for term in terms if term.shape[1])


class Cloning:
    """Trains an actor on demonstrations. The caller keeps Adam's state, from `initial_adam` on."""

    def __init__(
        self,
        model_spec: ModelSpec,
        settings: CloningConfig,
        demos: Demonstrations,
        *,
        learning_rate: float,
        default_minibatch_size: int | None,
        rng: np.random.Generator,
        mesh: DeviceMesh,
    ) -> None:
        """Start compiling."""
        self._model_spec = model_spec
        self._settings = settings
        self._learning_rate = learning_rate
        self._rng = rng
        obs = demos.obs
        if stack := model_spec.reader.frame_stack:
            obs = obs | {MEMORY: stack.states_of_episodes(obs, demos.last)}
        self._demos = mesh.replicate((obs, demos.action))
        window = model_spec.network.sequence_length if model_spec.network.memory else 1
        self._windows = _split_into_windows(demos.last, window)

        size = settings.minibatch_size or default_minibatch_size or _FALLBACK_MINIBATCH_SIZE
        windows_per_epoch = len(self._windows)
        if settings.samples_per_epoch:
            windows_per_epoch = min(windows_per_epoch, max(1, settings.samples_per_epoch // window))
        self._windows_per_step = min(max(1, size // window), windows_per_epoch)
        self._steps_per_epoch = windows_per_epoch // self._windows_per_step

        actor = mesh.replicate(model_spec.acting.actor)
        self.initial_adam = mesh.replicate(initial_adam_state(actor))
        self._compiled = Compiled(self._gradient_steps)
        scaling = model_spec.acting.scaling()
        indices, noise = self._draw(np.random.default_rng(0))
        self._compiled.prepare(
            None, actor, self.initial_adam, scaling, self._demos, indices, noise, np.float32(0)
        )

    def train(
        self, actor: Actor, adam: Any, scaling: spaces.Array | None, progress: tuple[int, int]
    ) -> CloningResult:
        """Run every epoch, unless the strength has faded to 0 at this point of its schedule.

        If a weight is not finite, neither is the loss.
        """
        rate = self._learning_rate * self._settings.strength.at(*progress)
        loss = 0.0
        if rate > 0:
            indices, noise = self._draw(self._rng)
            actor, adam, loss = self._compiled(
                None, actor, adam, scaling, self._demos, indices, noise, np.float32(rate)
            )
        return CloningResult(actor, adam, {"cloning_loss": float(loss), "cloning_rate": rate})

    def _gradient_steps(
        self,
        actor: Actor,
        adam: Any,
        scaling: Array | None,
        demos: Any,
        indices: Array,
        noise: Array,
        rate: Array,
    ) -> tuple[Actor, Any, Array]:
        """Take a step for each row of `indices`, which lists rows of `demos`, or -1 for padding."""
        window = self._windows.shape[1]

        def one_step(carry: Any, drawn: tuple[Array, Array]) -> tuple[Any, Array]:
            actor, adam = carry
            rows, noise = drawn
            obs, action = jax.tree.map(lambda column: column.take(rows, 0, mode="clip"), demos)
            real = jnp.float32(rows >= 0)
            batch = ExpertBatch(obs, action, share=real / real.sum(), noise=noise)
            loss, gradient = jax.value_and_grad(cloning_loss)(
                actor, self._model_spec, scaling, batch, window
            )
            direction, adam = ADAM.update(gradient, adam)
            return (optax.tree.add_scale(actor, -rate, direction), adam), loss

        (actor, adam), losses = jax.lax.scan(one_step, (actor, adam), (indices, noise))
        return actor, adam, nan_unless_finite(actor, losses.mean())

    def _draw(self, rng: np.random.Generator) -> tuple[spaces.Array, spaces.Array]:
        """Return the rows and the noise for each gradient step of one call."""
        epochs = self._settings.epochs
        used = self._steps_per_epoch * self._windows_per_step
        chosen = [rng.choice(len(self._windows), used, replace=False) for _ in range(epochs)]
        indices = self._windows[np.array(chosen)].reshape(epochs * self._steps_per_epoch, -1)
        noise_shape = (*indices.shape, self._model_spec.spec.continuous)
        return indices, rng.standard_normal(noise_shape, np.float32)


def _split_into_windows(last: spaces.Array, length: int) -> spaces.Array:
    """Cut each episode into windows of row numbers, and pad its last window with -1."""
    rows = np.arange(len(last))
    episode_start = np.maximum.accumulate(np.where(np.roll(last, 1), rows, 0))
    position = (rows - episode_start) % length
    windows = np.full((np.count_nonzero(position == 0), length), -1, np.int32)
    windows[np.cumsum(position == 0) - 1, position] = rows
    return windows

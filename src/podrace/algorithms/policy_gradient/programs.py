"""Compiles an on-policy learner's update and its value function, for one size of batch."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from podrace.algorithms.base import TrainState, with_packed_knobs
from podrace.algorithms.batching import Minibatches
from podrace.algorithms.policy_gradient.targets import Outcomes
from podrace.algorithms.policy_gradient.update import Rows, Update
from podrace.core.spaces import MEMORY, Array, Arrays
from podrace.core.steps import take
from podrace.nets.compiled import Compiled
from podrace.nets.model import CriticParams, ModelSpec
from podrace.nets.networks import Actor
from podrace.nets.observations import ObsPreprocessor

# On a CPU, a pass should fit in the caches.
_CPU_PASS_ROWS = 2048
_CPU_PASS_PIXELS = 2**18
_ACCELERATOR_PASS_PIXELS = 2**23


def rows_per_pass(preprocessor: ObsPreprocessor, minibatches: Minibatches, on_cpu: bool) -> int:
    """Return about how many rows should go through a network at once."""
    if pixels := sum(math.prod(image.shape[:2]) for image in preprocessor.images):
        return max(1, (_CPU_PASS_PIXELS if on_cpu else _ACCELERATOR_PASS_PIXELS) // pixels)
    return _CPU_PASS_ROWS if on_cpu else minibatches.padded_size


class Programs:
    """The compiled programs. Knobs go in, and metrics come out, as one array each."""

    def __init__(
        self,
        update: Update,
        *,
        knob_names: Sequence[str],
        metric_names: Sequence[str],
        value_rows: int,
        description: str | None,
    ) -> None:
        def packed_update(*arguments: Any) -> tuple[TrainState, jax.Array]:
            state, metrics = with_packed_knobs(update, knob_names)(*arguments)
            return state, jnp.stack([metrics[name] for name in metric_names])

        mesh = update.mesh
        self._mesh = mesh
        self._minibatches = update.minibatches
        self._reward_shape = update.loss.heads.reward_shape
        self._value_rows = value_rows
        self._knob_count = len(knob_names)
        self._metric_names = metric_names
        replicated = mesh.replicated
        shardings = replicated, replicated, mesh.by_rows, replicated, mesh.by_columns, replicated
        self._update = mesh.compile(packed_update, shardings, description)
        self._values = Compiled(
            partial(state_values, update.preprocessor),
            description=f"values {description}" if description and mesh.count == 1 else None,
        )

    def prepare(self, model_spec: ModelSpec, state: TrainState, epochs: int) -> None:
        """Start compiling in the background, while the workers start."""
        plan = self._minibatches
        mesh = self._mesh

        def shaped(rows: int, like: Array, sharding: Any = mesh.replicated) -> Any:
            return jax.ShapeDtypeStruct((rows, *like.shape[1:]), like.dtype, sharding=sharding)

        scaling = model_spec.acting.scaling()
        obs = model_spec.empty(1)
        action = np.zeros((1, model_spec.spec.action_dims), np.float32)
        one_row = Rows(obs, action, log_prob=action)
        rows = jax.tree.map(partial(shaped, plan.padded_size, sharding=mesh.by_rows), one_row)
        number = shaped(plan.size, np.zeros((1, *self._reward_shape), np.float32))
        flag = shaped(plan.size, np.zeros(1, bool))
        outcomes = Outcomes(
            reward=number, terminated=flag, cut=flag, cut_value=number, trace_end=flag
        )
        one_step = np.zeros((1, plan.blocks), np.int32)
        indices = shaped(epochs * plan.per_epoch, one_step, mesh.by_columns)
        knobs = np.zeros(self._knob_count, np.float32)
        self._update.prepare(None, state, scaling, rows, outcomes, indices, knobs)
        if state.critic:
            chunk = jax.tree.map(partial(shaped, self._value_rows), obs)
            self._values.prepare(None, state.actor, state.critic, scaling, chunk)

    def update(self, *arguments: Any) -> tuple[TrainState, dict[str, float]]:
        """Run the `Update` on its usual arguments, but with the knobs packed."""
        state, metrics = self._update(None, *arguments)
        return state, dict(zip(self._metric_names, np.asarray(metrics).tolist(), strict=True))

    def values(self, state: TrainState, scaling: Array | None, obs: Arrays, rows: Array) -> Array:
        """Return the values of some `rows` of `obs`, computed in chunks of a fixed size."""
        chunks = []
        for start in range(0, len(rows), self._value_rows):
            chunk = rows[start : start + self._value_rows]
            padded = take(obs, np.resize(chunk, self._value_rows))
            values = self._values(None, state.actor, state.critic, scaling, padded)
            chunks.append(np.asarray(values)[: len(chunk)])
        return np.concatenate(chunks)


def state_values(
    preprocessor: ObsPreprocessor,
    actor: Actor,
    critic: CriticParams,
    scaling: jax.Array | None,
    obs: dict[str, jax.Array],
) -> jax.Array:
    features = preprocessor.encode(obs, scaling)
    hidden, _ = actor.step(features, obs.get(MEMORY))
    return critic.value(features, hidden)

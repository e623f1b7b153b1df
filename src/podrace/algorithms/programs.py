"""An on-policy learner's compiled programs, for one size of batch."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from podrace.algorithms.batching import Minibatches
from podrace.algorithms.update import Outcomes, Rows, State, Update
from podrace.core.spaces import MEMORY, Array, Arrays
from podrace.core.steps import take
from podrace.nets.compiled import Compiled
from podrace.nets.model import CriticParams, ModelSpec
from podrace.nets.networks import Actor
from podrace.nets.observations import ObsPreprocessor

_IMAGE_PASS_PIXELS = {True: 2**18, False: 2**23}
"""By whether the device is a CPU, whose caches a pass should fit."""
_CPU_PASS_ROWS = 2048


def pass_rows(reader: ObsPreprocessor, plan: Minibatches, on_cpu: bool) -> int:
    """Return about how many rows should go through a network at once."""
    if pixels := sum(math.prod(image.shape[:2]) for image in reader.images):
        return max(1, _IMAGE_PASS_PIXELS[on_cpu] // pixels)
    return _CPU_PASS_ROWS if on_cpu else plan.padded_size


class Programs:
    """Each array that crosses to or from the device has a cost, so scalars go as one."""

    def __init__(
        self,
        update: Update,
        knob_names: Sequence[str],
        metric_names: Sequence[str],
        value_rows: int,
        quick: bool,
    ) -> None:
        def packed(*args: Any) -> tuple[State, jax.Array]:
            knobs = dict(zip(knob_names, args[-1], strict=True))
            state, metrics = update(*args[:-1], knobs)  # type: ignore[call-arg]
            return state, jnp.stack([metrics[name] for name in metric_names])

        learners = self._learners = update.learners
        self._plan, self._value_rows = update.minibatches, value_rows
        self._knob_count, self._metric_names = len(knob_names), metric_names
        whole = learners.everywhere
        shardings = whole, whole, learners.by_rows, whole, learners.by_columns, whole
        self._update = learners.compile(packed, shardings, quick)
        self._values = Compiled(partial(_values, update.reader), quick=quick)

    def prepare(
        self, blueprint: ModelSpec, state: State, epochs: int, columns: tuple[int, ...]
    ) -> None:
        """Compile while the workers start. `columns` is the shape of one transition's reward."""
        plan, learners = self._plan, self._learners

        def shaped(rows: int, like: Array, sharding: Any = learners.everywhere) -> Any:
            return jax.ShapeDtypeStruct((rows, *like.shape[1:]), like.dtype, sharding=sharding)

        scaling, obs = blueprint.acting.scaling(), blueprint.empty(1)
        action = np.zeros((1, blueprint.spec.action_dims), np.float32)
        rows = jax.tree.map(
            partial(shaped, plan.padded_size, sharding=learners.by_rows), Rows(obs, action, action)
        )
        number = shaped(plan.size, np.zeros((1, *columns), np.float32))
        flag = shaped(plan.size, np.zeros(1, bool))
        outcomes = Outcomes(number, flag, flag, number, flag)
        blocks = np.zeros((1, plan.blocks), np.int32)
        dealt = shaped(epochs * plan.per_epoch, blocks, learners.by_columns)
        knobs = np.zeros(self._knob_count, np.float32)
        self._update.prepare(None, state, scaling, rows, outcomes, dealt, knobs)
        if state.valuing:
            chunk = jax.tree.map(partial(shaped, self._value_rows), obs)
            self._values.prepare(None, state.actor, state.valuing, scaling, chunk)

    def update(self, *arguments: Any) -> tuple[State, dict[str, float]]:
        """Takes what `Update` does, with the knobs in one array."""
        state, packed = self._update(None, *arguments)
        return state, dict(zip(self._metric_names, np.asarray(packed).tolist(), strict=True))

    def values(self, state: State, scaling: Array | None, obs: Arrays, rows: Array) -> Array:
        """Value some `rows`. Their number varies, so they go in chunks of a fixed size."""
        found = []
        for start in range(0, len(rows), self._value_rows):
            chunk = rows[start : start + self._value_rows]
            padded = take(obs, np.resize(chunk, self._value_rows))
            values = self._values(None, state.actor, state.valuing, scaling, padded)
            found.append(np.asarray(values)[: len(chunk)])
        return np.concatenate(found)


def _values(
    reader: ObsPreprocessor,
    actor: Actor,
    valuing: CriticParams,
    scaling: Any,
    obs: dict[str, jax.Array],
) -> jax.Array:
    features = reader.encode(obs, scaling)
    return valuing.value(features, actor.step(features, obs.get(MEMORY))[0])

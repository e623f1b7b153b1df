"""Now and then times a rollout alone, because the parts of one program cannot be timed apart."""

from time import perf_counter
from typing import Any, Literal, NamedTuple

import jax
from jaxtyping import Array

from podrace.algorithms.policy_gradient.noise_scale import AUTO_START_S, AUTO_TIME_SHARE
from podrace.anakin.learner import Learned
from podrace.anakin.program import Carry, Inputs, Program
from podrace.nets.compiled import Compiled, shape_of
from podrace.rollout.jax_rollout import Steps

_COMPILES_FIRST = 10
"""A sample compiles the env again, so it waits for this many times the program's own compile."""


class RolloutSample(NamedTuple):
    seconds: float
    measurement: Any
    """The result of the learner's own `measurement` on that rollout, if it has one."""


class RolloutSampler:
    """Plays a copy of the next round and drops it, so what is learned does not change.

    `every` is `metrics.noise_scale_every`. With `auto`, short runs are spared the compile.
    """

    def __init__(self, program: Program, every: int | Literal["auto"] | None) -> None:
        mesh = program.learner.mesh
        self._every = every
        self._made_at = perf_counter()
        self._due_at: float | None = None
        measurement = program.learner.measurement()

        def collect(carry: Carry) -> Steps:
            return program.collect(carry)[1]

        def measure(learned: Learned, steps: Steps, inputs: Inputs) -> Array | None:
            return measurement and measurement(learned, steps, program.name_knobs(inputs.knobs[0]))

        carry_sharding: Any = Carry(mesh.by_rows, mesh.replicated)
        self._collect = Compiled(
            mesh.shard_map_with_results(collect, (carry_sharding,), mesh.by_columns),
            physics=program.env.traits.is_physics,
        )
        shardings = mesh.replicated, mesh.by_columns, mesh.replicated
        self._measure = Compiled(mesh.shard_map(measure, shardings))

    def sample_if_due(self, rounds: range, carry: Carry, inputs: Inputs) -> RolloutSample | None:
        """Call it before the call that runs these `rounds`."""
        if self._every is None:
            return None
        if self._every == "auto":
            now = perf_counter()
            if self._due_at is None:
                self._due_at = now + max(AUTO_START_S, _COMPILES_FIRST * (now - self._made_at))
            if now < self._due_at:
                return None
            if not self._collect.is_ready(None):
                self._collect.prepare(None, jax.tree.map(shape_of, carry))
                return None
        elif all(number % self._every for number in rounds):
            return None

        collect = self._collect.executable(None, carry)
        started = perf_counter()
        steps = jax.block_until_ready(collect(carry))
        seconds = perf_counter() - started
        arguments = carry.shared.learned, steps, inputs
        measurement = None
        if self._every == "auto" and not self._measure.is_ready(None):
            self._measure.prepare(None, *jax.tree.map(shape_of, arguments))
        else:
            measurement = jax.device_get(self._measure(None, *arguments))
        self._due_at = started + (perf_counter() - started) / AUTO_TIME_SHARE
        return RolloutSample(seconds, measurement)

"""Many gradient steps of an `OffPolicy` learner as one pure function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from podrace.algorithms.base import Knobs, Metrics, TrainState, weights_are_finite
from podrace.algorithms.replay.buffer import Windows
from podrace.core.spaces import MASK, MEMORY
from podrace.nets.device_mesh import DeviceMesh
from podrace.nets.networks import Actor
from podrace.nets.observations import Features, ObsPreprocessor

STEP_PERIOD = 2**30
"""Step numbers start again after this many, so that they fit in 32 bits."""

_Result = TypeVar("_Result")


class Minibatch(NamedTuple):
    """The arrays of one gradient step: W windows of L steps. Without memory, L is 1."""

    windows: Windows
    """Its `reward` has a last axis, with the env's reward and then each signal's."""
    share: Float[Array, "W L"]
    """Each step's weight in a mean. Over all devices they sum to 1."""
    noise: Float[Array, "W L 2 C"]
    steps: Int[Array, "W L"] | Any = None
    """How many steps each reward sums, if that may be more than one. The next observation is then
    that many later, or else the window's last."""
    rows: Int[Array, "W L+1"] | Any = None
    """Where the observations lie, if the device holds some entries that `windows` then lacks."""


class Encoded(NamedTuple):
    """Observations, and what an actor's layers have made of them."""

    features: Features
    """`features.vector` holds all but images and entities: normalised or one-hot, and flat."""
    hidden: Float[Array, "B H"]
    """The input of the actor's head."""
    mask: Bool[Array, "B _"] | None
    """True for each legal choice, if the env has action masks."""


class ReplayBatch:
    """One minibatch of B transitions, as `OffPolicy.gradient_step` receives it.

    A device may hold only some of the rows, and some rows may be padding. So average with `mean`,
    and differentiate with `gradient`.
    """

    def __init__(
        self,
        update: "ReplayUpdate",
        minibatch: Minibatch,
        scaling: Array | None,
        step: Array,
        phase: int,
    ) -> None:
        self._update = update
        self._minibatch = minibatch
        self._scaling = scaling
        self._step = step
        self._phase = phase

    @property
    def step(self) -> Int[Array, ""]:
        """The number of earlier gradient steps in the run, modulo 2**30."""
        return self._step

    @property
    def action(self) -> Float[Array, "B D+C"]:
        """The index of each discrete choice, and then the continuous values with bounds at ±1."""
        return _flatten(self._minibatch.windows.action)

    @property
    def reward(self) -> Float[Array, "B *R"]:
        """The clipped and scaled reward. With reward signals, there is a column for each reward."""
        reward = _flatten(self._minibatch.windows.reward)
        return reward.ravel() if reward.shape[1] == 1 else reward

    @property
    def terminated(self) -> Bool[Array, " B"]:
        """True where the next observation has no value. A time limit is not a termination."""
        return self._minibatch.windows.terminated.ravel()

    @property
    def noise(self) -> Float[Array, "B 2 C"]:
        """Two fresh standard normal draws for each continuous action dimension."""
        return _flatten(self._minibatch.noise)

    def encode(self, actor: Actor) -> tuple[Encoded, Encoded]:
        """Run the actor's layers and memory on the observations, and on the next observations."""
        windows = self._minibatch.windows
        remembered = None if actor.memory is None else self._unroll(actor)

        def encode_steps(select: Callable[[Array], Array]) -> Encoded:
            obs = {name: _flatten(select(values)) for name, values in windows.obs.items()}
            features = self._update.preprocessor.encode(obs, self._scaling)
            if remembered is None:
                hidden, _ = actor.step(features, None)
            else:
                hidden = _flatten(select(remembered))
            return Encoded(features, hidden, obs.get(MASK))

        return encode_steps(lambda values: values[:, :-1]), encode_steps(self._following)

    def mean(self, values: Float[Array, " B"]) -> Float[Array, ""]:
        """Return these rows' part of the minibatch's mean. `gradient` adds the parts up."""
        return self._minibatch.share.ravel() @ values

    def gradient(
        self, loss: Callable[[Any, "ReplayBatch"], tuple[Array, Metrics]], weights: Any
    ) -> tuple[Any, Metrics]:
        """Differentiate `loss(weights, batch)`, which returns a loss and metrics made with `mean`.

        `loss` may be given one part of the minibatch at a time. The gradient and the metrics are
        summed over those parts, and over the devices.
        """

        def one_pass(part: Minibatch) -> Any:
            batch = ReplayBatch(self._update, part, self._scaling, self._step, self._phase)
            return jax.grad(loss, has_aux=True)(weights, batch)

        def add_pass(sums: Any, part: Minibatch) -> tuple[Any, None]:
            return optax.tree.add(sums, one_pass(part)), None

        minibatch = self._minibatch
        passes = self._update.passes
        if passes == 1:
            return self._update.mesh.sum(one_pass(minibatch))
        parts = jax.tree.map(lambda x: x.reshape(passes, len(x) // passes, *x.shape[1:]), minibatch)
        zeros = optax.tree.zeros_like(jax.eval_shape(one_pass, minibatch))
        return self._update.mesh.sum(jax.lax.scan(add_pass, zeros, parts)[0])

    def _following(self, by_observation: Float[Array, "W L+1 ..."]) -> Float[Array, "W L ..."]:
        """Select, for each step, the observation from which its target bootstraps."""
        steps = self._minibatch.steps
        if steps is None or steps.shape[1] == 1:
            return by_observation[:, 1:]
        count, length = steps.shape
        return by_observation[jnp.arange(count)[:, None], jnp.arange(length)[None] + steps]

    def _unroll(self, actor: Actor) -> Float[Array, "W L+1 H"]:
        windows = self._minibatch.windows
        count, length = windows.real.shape
        obs = jax.tree.map(_flatten, windows.obs)
        restart = jnp.pad(~windows.real, [(0, 0), (1, 0)]).ravel()
        features = self._update.preprocessor.encode(obs, self._scaling)
        hidden = actor.unroll(features, obs[MEMORY], restart, length + 1)
        return hidden.reshape(count, length + 1, -1)


def discounts(batch: ReplayBatch, gammas: Float[Array, " R"]) -> Float[Array, "#B R"]:
    """Return the weight of the next observation's value, given each reward's gamma."""
    steps = batch._minibatch.steps
    return gammas[None] if steps is None else gammas[None] ** steps.reshape(-1, 1)


def once_in(
    period: int, batch: ReplayBatch, run: Callable[[], _Result], skip: Callable[[], _Result]
) -> _Result:
    """Call `run` in one gradient step out of `period`, and `skip` in the others.

    A GPU would ask the host which branch to take, so there the loop is unrolled or both are run.
    """
    if period == batch._update.period:
        return run() if batch._phase == 0 else skip()
    is_due = batch.step % period == 0
    if batch._update.mesh.on_cpu:
        return jax.lax.cond(is_due, run, skip)
    return optax.tree.where(is_due, run(), skip())


class StepsReport(NamedTuple):
    """What some gradient steps report."""

    sums: Float[Array, " _"]
    """The sum of each metric. One more number follows, which is 0 if every weight is finite."""
    readings: Metrics
    """Of the state after the last step."""


@dataclass(frozen=True)
class ReplayUpdate:
    """A loop over an algorithm's gradient step. It runs on each device of `mesh`."""

    gradient_step: Callable[[TrainState, ReplayBatch, Knobs], tuple[TrainState, Metrics]]
    read_state: Callable[[TrainState], Metrics]
    metric_names: tuple[str, ...]
    preprocessor: ObsPreprocessor
    mesh: DeviceMesh
    passes: int
    """A device's windows go through the networks in this many parts."""
    period: int
    """How many steps the loop's body holds. It divides the number of minibatches."""

    def room(self, first: int, minibatches: int) -> int:
        """Return how many steps, from step number `first`, fit in a call of that size."""
        return minibatches - first % self.period

    def __call__(
        self,
        state: TrainState,
        scaling: Array | None,
        stored: dict[str, Array],
        minibatches: Minibatch,
        step_range: Int[Array, " 2"],
        knobs: Knobs,
    ) -> tuple[TrainState, StepsReport]:
        """Take the steps from `step_range[0]` up to `step_range[1]`, one on each minibatch.

        `stored` holds the observations that the minibatches' `rows` refer to.
        """
        first, end = step_range

        def one_step(
            step: Array, carry: tuple[TrainState, Metrics], phase: int = 0
        ) -> tuple[TrainState, Metrics]:
            state, sums = carry
            minibatch = _with_stored(jax.tree.map(lambda x: x[step - first], minibatches), stored)
            batch = ReplayBatch(self, minibatch, scaling, step, phase)
            state, metrics = self.gradient_step(state, batch, knobs)
            return state, {name: sums[name] + metrics[name] for name in sums}

        def one_period(carry: Any, start: Array) -> tuple[Any, None]:
            for phase in range(self.period):
                step = start + phase
                is_wanted = (first <= step) & (step < end)
                carry = optax.tree.where(is_wanted, one_step(step, carry, phase), carry)
            return carry, None

        carry = state, {name: jnp.zeros(()) for name in self.metric_names}
        if self.mesh.on_cpu:
            state, sums = jax.lax.fori_loop(first, end, one_step, carry)
        else:  # A GPU asks the host at each turn of a loop whose length is not known.
            starts = (
                first - first % self.period + jnp.arange(0, len(minibatches.share), self.period)
            )
            (state, sums), _ = jax.lax.scan(one_period, carry, starts)
        fault = jnp.float32(~weights_are_finite(state))
        stacked = jnp.stack([*(sums[name] for name in self.metric_names), fault])
        return state, StepsReport(stacked, self.read_state(state))


def _with_stored(minibatch: Minibatch, stored: dict[str, Array]) -> Minibatch:
    windows = minibatch.windows
    obs = windows.obs | {name: values[minibatch.rows] for name, values in stored.items()}
    return minibatch._replace(windows=windows._replace(obs=obs))


def _flatten(by_window: Array) -> Array:
    """Join the axes of windows and of steps."""
    count, length, *rest = by_window.shape
    return by_window.reshape(count * length, *rest)

"""What a learner is made from, and the base class of the built-in learners."""

import copy
import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from podrace.algorithms.outliers import OutlierFilter
from podrace.algorithms.return_scale import ReturnScale
from podrace.config.algorithms import traits_of
from podrace.config.values import Schedule
from podrace.core.demonstrations import Demonstrations
from podrace.core.errors import NonFiniteError
from podrace.core.goals import GoalFunctions
from podrace.core.learner import Clock
from podrace.core.running_moments import RunningMoments
from podrace.core.seeding import RandomStreams
from podrace.core.spaces import Array, Arrays
from podrace.core.transitions import Outlier, Transitions
from podrace.native import library
from podrace.native.coverage import covers
from podrace.native.library import LibraryName
from podrace.nets.device_mesh import DeviceMesh
from podrace.nets.model import ActorParams, ModelSpec, describe_program
from podrace.nets.networks import Actor
from podrace.nets.observation_cache import ObservationCache
from podrace.rewards.auxiliary import AuxiliaryLearners

Knobs = Mapping[str, jax.Array]
"""An algorithm's real-valued settings, by name, with each schedule at its present value.

They are arguments of the compiled update, so a change of value needs no new compile.
"""
Metrics = dict[str, jax.Array]


class LearnerSetup(NamedTuple):
    """Everything that a learner is given when it is made."""

    blueprint: ModelSpec
    """The role's spaces and networks."""
    settings: Any
    """The `algorithm` section, as an instance of the learner's `Settings`."""
    envs: int
    rollout_length: int
    streams: RandomStreams
    devices: Sequence[Any]
    """The JAX devices to learn on."""
    env_steps: int
    """The run's whole budget."""
    agents: int = 1
    """How many of the role's agents decide at once in an env."""
    noise_scale_every: int | Literal["auto"] | None = None
    demos: Mapping[str, Demonstrations] = {}
    """The demonstrations that `gail` and `cloning` name, already fitted to the role's spaces."""
    across_hosts: DeviceMesh | None = None
    """The devices of every learner host, if there are several hosts."""
    goals: GoalFunctions | None = None
    """The env's functions of goals, if the role is to use hindsight replay."""
    observation_cache: ObservationCache | None = None
    """Holds the observations that inference has put on an accelerator, if it runs on one."""
    on_device: bool = False
    """Whether the update will be compiled together with the envs, so that `learn` is not called."""
    kernel_threads: int = 0
    """How many threads the CPU kernels may use. With 0, everything runs in JAX."""


class TrainState(NamedTuple):
    """Everything that a gradient step changes. Each field is a tree of arrays, or None."""

    actor: Actor
    """The network that chooses actions."""
    critic: Any = None
    """All other weights that are learned."""
    target: Any = None
    """Slowly moving copies of weights, such as target networks."""
    optimisers: Any = None


class LearnerProgress(NamedTuple):
    """All that a round changes in a learner that has no reward signals and no cloning."""

    state: TrainState
    moments: RunningMoments | None
    updates: int
    transitions: int
    batches_scaled: int = 0
    """The batches that an on-policy learner's return statistics have seen."""
    steps_owed: Array = np.zeros(2)
    """A replay learner's gradient steps that are earned and not yet taken, and its signals'."""
    returns: ReturnScale | None = None


class BaseLearner:
    """The host-side state and bookkeeping that on-policy and off-policy learners share.

    Updates are pure functions from one `TrainState` to the next. A learner keeps the new state only
    after it has found the metrics finite, so a failed update leaves no trace.
    """

    _state: TrainState

    def __init__(self, setup: LearnerSetup) -> None:
        self.settings = setup.settings
        self._traits = traits_of(setup.settings)
        self._model_spec = setup.blueprint
        self._mesh = setup.across_hosts or DeviceMesh(setup.devices)
        self._rng = setup.streams.generator("minibatches", setup.blueprint.role)
        self._moments = setup.blueprint.acting.observations
        self._outliers = OutlierFilter(setup.blueprint.reader.boxes, setup.envs * setup.agents)
        self._updates = 0
        self._transitions = 0
        self._batches_scaled = 0
        self._steps_owed = np.zeros(2)
        self._returns: ReturnScale | None = None
        self._observation_cache = setup.observation_cache
        self._on_device = setup.on_device
        self._kernel_threads = setup.kernel_threads
        self._round_transitions = setup.envs * setup.agents * setup.rollout_length
        self._auxiliary = AuxiliaryLearners(
            setup.blueprint,
            self._traits,
            demos=setup.demos,
            streams=setup.streams,
            mesh=self._mesh,
        )

    def acting_state(self) -> Arrays:
        """Return the weights that the policy acts with."""
        return ActorParams(self._state.actor, self._moments).to_arrays()

    def _kernels(self, name: LibraryName) -> ctypes.CDLL | None:
        """Return a library of kernels, if it can run these networks on this learner's device."""
        model_spec, mesh = self._model_spec, self._mesh
        is_on_one_cpu = mesh.on_cpu and mesh.count == 1 and not self._on_device
        if self._kernel_threads and is_on_one_cpu and covers(model_spec.spec, model_spec.network):
            return library.load(name)
        return None

    def _describe_update(self, *sizes: object) -> str | None:
        """Describe the update for `Compiled`, unless the learner is a user's own."""
        if not type(self).__module__.startswith("podrace."):
            return None
        return describe_program(repr((type(self), self.settings, sizes)), self._model_spec)

    def _set_state(self, state: TrainState) -> None:
        self._state = self._mesh.replicate(state)

    def _restore_actor(self, weights: Arrays) -> Actor:
        """Restore the observation normaliser, and return the actor in `weights`."""
        actor, self._moments = ActorParams(self._state.actor, self._moments).with_arrays(weights)
        return actor

    def _save_shared(self) -> Arrays:
        """Return the part of `LearnerState.training` that this class looks after."""
        return self._auxiliary.save() | {
            "updates": np.array(self._updates, np.int64),
            "transitions": np.array(self._transitions, np.int64),
        }

    def _restore_shared(self, training: Arrays) -> None:
        self._auxiliary.restore(training)
        self._updates = int(training["updates"])
        self._transitions = int(training["transitions"])

    def _scale_rewards(self, reward: Array) -> Array:
        limit = self.settings.clip_rewards
        clipped = reward if limit is None else reward.clip(-limit, limit)
        return self.settings.reward_scale * clipped

    def _schedule_progress(self, transitions: int, clock: Clock) -> tuple[int, int]:
        """Return how far the schedules have come, and their full length."""
        if self.settings.max_transitions:
            return transitions, self.settings.max_transitions
        return clock.env_steps, clock.total_env_steps

    def _knobs(self, progress: tuple[int, int]) -> dict[str, float]:
        """Return the values of the `Knobs`."""
        knobs = {}
        for name, value in self.settings:
            if name == "critic_learning_rate" and value is None:
                value = self.settings.learning_rate
            if isinstance(value, Schedule):
                knobs[name] = value.at(*progress)
            elif isinstance(value, float):
                knobs[name] = value
        for name, signal in self._traits.signals.items():
            knobs[f"{name}_gamma"] = signal.gamma
        return knobs

    def _check_finite(
        self, metrics: Mapping[str, float], transitions: Transitions, clock: Clock
    ) -> None:
        if not all(map(math.isfinite, metrics.values())):
            raise self._non_finite_error(transitions, clock)

    def _non_finite_error(self, transitions: Transitions, clock: Clock) -> NonFiniteError:
        row = int(np.abs(transitions.reward).argmax())
        largest = LargestReward(
            transitions.reward[row], transitions.tick[row], transitions.env[row]
        )
        return non_finite_gradient_error(self._model_spec.role, clock, largest)


class LargestReward(NamedTuple):
    """The reward of a batch that is furthest from zero, and where it was paid."""

    value: Any
    tick: Any
    env: Any


def non_finite_gradient_error(role: str, clock: Clock, largest: LargestReward) -> NonFiniteError:
    return NonFiniteError(
        f"The gradient of role {role!r} was not finite after {clock.env_steps:,} env steps, so "
        f"that update was discarded. Its largest reward was {largest.value:.3g}, in step "
        f"{largest.tick + 1} of env {largest.env}. If that is sound, lower "
        "algorithm.learning_rate. If not, mend the env or set algorithm.clip_rewards."
    )


# These are functions, because a method would be public in every learner that users subclass.

_Learner = TypeVar("_Learner", bound=BaseLearner)


def progress_of(learner: BaseLearner) -> LearnerProgress:
    return LearnerProgress(
        state=learner._state,
        moments=learner._moments,
        updates=learner._updates,
        transitions=learner._transitions,
        batches_scaled=learner._batches_scaled,
        steps_owed=learner._steps_owed,
        returns=learner._returns,
    )


def learner_at(learner: _Learner, progress: LearnerProgress) -> _Learner:
    """Return a copy that can be saved, and that later learning leaves unchanged."""
    other = copy.copy(learner)
    other._auxiliary = copy.copy(learner._auxiliary)
    other._state = progress.state
    other._moments = progress.moments
    other._updates = progress.updates
    other._transitions = progress.transitions
    other._batches_scaled = progress.batches_scaled
    other._steps_owed = progress.steps_owed
    other._returns = progress.returns
    return other


def take_outliers(learner: BaseLearner) -> list[Outlier]:
    """Return the outliers that were found since the last call."""
    found, learner._outliers.found = learner._outliers.found, []
    return found


def acting_state_on_device(learner: BaseLearner) -> Arrays:
    """Return `acting_state` without copying the weights to the host."""
    return ActorParams(learner._state.actor, learner._moments).to_device_arrays()


def pack_knobs(knobs: Mapping[str, float]) -> Array:
    """Join the knobs in one array, because each array that is sent to a device has a cost."""
    return np.array(list(knobs.values()), np.float32)


def with_packed_knobs(function: Callable[..., Any], names: Sequence[str]) -> Callable[..., Any]:
    """Wrap a function whose last argument is `Knobs`, so that it takes them from `pack_knobs`."""

    def unpack_and_call(*arguments: Any) -> Any:
        *others, packed = arguments
        return function(*others, dict(zip(names, packed, strict=True)))

    return unpack_and_call


def weights_are_finite(state: TrainState) -> jax.Array:
    leaves = jax.tree.leaves((state.actor, state.critic))
    return jnp.isfinite(jnp.concatenate([leaf.ravel() for leaf in leaves])).all()


def equal_parts(count: int, most: int) -> int:
    """Return the most equal parts, up to `most`, into which `count` things can be split."""
    return next(parts for parts in range(max(1, most), 0, -1) if count % parts == 0)

"""The base class of learners that learn from a replay buffer."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np

from podrace.algorithms.base import (
    BaseLearner,
    Knobs,
    LearnerProgress,
    LearnerSetup,
    Metrics,
    TrainState,
    equal_parts,
    pack_knobs,
    with_packed_knobs,
)
from podrace.algorithms.replay.buffer import ReplayBuffer, Windows
from podrace.algorithms.replay.device_copy import DeviceCopy
from podrace.algorithms.replay.hindsight import Hindsight
from podrace.algorithms.replay.native import NativeSteps
from podrace.algorithms.replay.sampler import Sampler
from podrace.algorithms.replay.update import STEP_PERIOD, ReplayBatch, ReplayUpdate, StepsReport
from podrace.algorithms.return_scale import ReturnScale
from podrace.config.algorithms import OffPolicyConfig
from podrace.core import machine
from podrace.core.errors import InputError, format_bytes
from podrace.core.learner import Clock, Column, LearnerState
from podrace.core.spaces import MASK, Array, Arrays
from podrace.core.transitions import Transitions
from podrace.nets import backends
from podrace.nets.compiled import Compiled, shape_of
from podrace.nets.model import ModelSpec
from podrace.nets.named_arrays import from_arrays, to_arrays
from podrace.nets.networks import Actor
from podrace.rewards.base import Steps

# The most that one compiled call takes.
_MAX_CALL_STEPS = 64
_MAX_CALL_BYTES = 1 << 24

_ACCELERATOR_CALLS = 4
"""A round's steps take this many calls, so that the host draws for one while another runs."""
_LONGEST_UNROLLED_PERIOD = 4

_CPU_PASS_PIXELS = 2**18
_ROUNDING_SLACK = 1e-9
_FLOAT32_MAX = float(np.finfo(np.float32).max)


class _Scales(NamedTuple):
    """What a round's gradient steps normalise with."""

    observations: Array | None
    returns: ReturnScale | None


class OffPolicy(BaseLearner, ABC):
    """A learner that fills a replay buffer, and takes gradient steps on minibatches drawn from it.

    A subclass supplies `initial_state` and `gradient_step`, and `make_critic` if it has a critic.
    After the warm-up, each new transition earns `updates_per_transition` gradient steps.
    """

    Settings: ClassVar[type[OffPolicyConfig]] = OffPolicyConfig
    STEP_METRICS: ClassVar[tuple[str, ...]] = ()
    """The metrics that `gradient_step` returns. Each is averaged over a round's steps."""

    def make_critic(self, setup: LearnerSetup) -> Any:
        """Return the first value of `TrainState.critic`: the learned weights beside the actor."""
        return None

    @abstractmethod
    def initial_state(self, actor: Actor, critic: Any) -> TrainState:
        """Return the state from which these weights start to learn.

        It is called again if a run starts from another run's weights.
        """

    @abstractmethod
    def gradient_step(
        self, state: TrainState, batch: ReplayBatch, knobs: Knobs
    ) -> tuple[TrainState, Metrics]:
        """Learn from one minibatch. JAX traces this, so it must be pure."""

    @classmethod
    def metric_names(cls) -> tuple[str, ...]:
        """Return the names of all the metrics that `learn` may report."""
        return (*cls.STEP_METRICS, "learning_rate", "replay_size", "gradient_steps", "updates")

    def __init__(self, setup: LearnerSetup) -> None:
        super().__init__(setup)
        network = self._model_spec.network
        size = self.settings.minibatch_size
        devices = self._mesh.count
        self._window_length = min(network.sequence_length, size) if network.memory else 1
        self._windows_per_step = math.ceil(size // self._window_length / devices) * devices
        traits = self._traits
        self._hindsight = None
        if setup.goals is not None:
            self._hindsight = Hindsight(
                setup.blueprint.spec, setup.goals, traits.hindsight_share, self.settings.gamma
            )
        self._returns = ReturnScale() if traits.scales_rewards(network.atoms) else None
        self._separate_signals = {} if traits.sums_rewards(network.atoms) else traits.signals
        """The signals whose returns the critic learns apart. Other rewards join the env's."""

        ratio = self.settings.updates_per_transition
        self._ratios = np.array([ratio, self._traits.signal_updates_per_transition or ratio])

        self._auxiliary.prepare_cloning(self.settings)
        self._set_state(self.initial_state(self._model_spec.acting.actor, self.make_critic(setup)))
        self._loop = self._make_loop()
        if not setup.on_device:
            self._replay = self._make_replay(setup.devices)
            self._sampler = self._make_sampler()
            self._native_steps = self._make_native_steps()
            if self._native_steps is None:
                self._compile_in_background()

    def learn(self, transitions: Transitions, clock: Clock) -> Mapping[str, float]:
        """Store the transitions, take the gradient steps that are due, and return the metrics."""
        self._refuse_overflowing_rewards(transitions, clock)
        transitions = self._outliers.clip_observations(transitions)
        replay = self._replay
        hindsight = self._hindsight
        obs = hindsight.with_mixed_goals(transitions.obs) if hindsight else transitions.obs
        moments = self._moments and self._moments.including(self._model_spec.reader.boxes, obs)
        replay.add(_with_legal_last_actions(transitions, self._model_spec))
        signal_rewards = self._reward_new_transitions(transitions)
        returns = self._track_returns(transitions, signal_rewards)

        owed, due = self._earn_steps(self._steps_owed, len(transitions), replay.received)
        metrics: dict[str, float] = {}
        if replay.can_sample and due[0]:
            scaling = moments.scaling() if moments else None
            statistics = self._describe_round(transitions, signal_rewards, returns)
            metrics = self._train(due, _Scales(scaling, returns), statistics, transitions, clock)
            owed = owed - due
        self._moments = moments
        self._returns = returns
        self._steps_owed = owed
        self._transitions += len(transitions)
        return metrics

    def save(self) -> LearnerState:
        state = self._state
        weights = self.acting_state() | self._critic_to_arrays(state.critic)
        if self._returns:
            weights |= self._returns.to_arrays()
        training = to_arrays(state.target, "target") | to_arrays(state.optimisers, "optimisers")
        training["owed"] = np.array(self._steps_owed)
        return LearnerState(weights, training | self._save_shared())

    def restore(self, state: LearnerState) -> None:
        weights, training = state
        actor = self._restore_actor(weights)
        critic = self._state.critic
        # A new run keeps its new critic if the weights have none, or one of another shape.
        needed = self._critic_to_arrays(critic)
        fits = all(name in weights and weights[name].shape == needed[name].shape for name in needed)
        if needed and (training or fits):
            critic = self._critic_from_arrays(critic, weights)
        if self._returns:
            self._returns = ReturnScale.from_arrays(weights)
        restored = self.initial_state(actor, critic)
        if training:
            restored = restored._replace(
                target=from_arrays(restored.target, "target", training),
                optimisers=from_arrays(restored.optimisers, "optimisers", training),
            )
            self._steps_owed = training["owed"]
            self._restore_shared(training)
        self._set_state(restored)

    def replay(self) -> Arrays:
        """Return the replay buffer's contents, if `save_replay` is set."""
        return self._replay.contents() if self.settings.save_replay else {}

    def restore_replay(self, stored: dict[str, Column]) -> None:
        if not self._on_device:
            self._replay.fill(stored)

    # A built-in learner may replace the next six methods.

    def _make_native_steps(self) -> NativeSteps | None:
        """Return what takes the gradient steps on the CPU kernels, if they can."""
        return None

    def _critic_to_arrays(self, critic: Any) -> Arrays:
        return to_arrays(critic, "critic")

    def _critic_from_arrays(self, like: Any, weights: Arrays) -> Any:
        return from_arrays(like, "critic", weights)

    def _summed_metrics(self) -> tuple[str, ...]:
        """Return the names of the results of `gradient_step` that are summed over the steps."""
        return tuple(self.STEP_METRICS)

    def _average(self, sums: dict[str, float], steps: int) -> dict[str, float]:
        """Turn those sums into the round's metrics."""
        return {name: value / steps for name, value in sums.items()}

    def _read_state(self, state: TrainState) -> Metrics:
        """Return the metrics that describe the state after a round's steps. JAX traces this."""
        return {}

    def _earn_steps(self, owed: Array, new: int, received: int) -> tuple[Array, Array]:
        """Return the steps owed after `new` more transitions, and the whole ones that are due."""
        after_warmup = min(new, max(0, received - self.settings.warmup))
        owed = owed + after_warmup * self._ratios
        due = (owed + _ROUNDING_SLACK).astype(int)
        return owed, due if received >= self.settings.minibatch_size else np.zeros_like(due)

    def _report(
        self, reports: Sequence[StepsReport], steps: int, return_scale: float | None
    ) -> dict[str, float]:
        """Return the metrics of a round's calls. One is NaN if a weight was not finite."""
        *sums, faults = np.sum([report.sums for report in reports], axis=0, dtype=float).tolist()
        if faults:
            return {"value_loss": math.nan}
        metrics = self._average(dict(zip(self._summed_metrics(), sums, strict=True)), steps)
        if return_scale and "value" in metrics:
            metrics["value"] *= return_scale
        return metrics | {name: float(value) for name, value in reports[-1].readings.items()}

    def _set_state(self, state: TrainState) -> None:
        # A Python number would be weakly typed, and not match the array that a step returns.
        super()._set_state(jax.tree.map(np.asarray, state))

    def _make_replay(self, devices: Sequence[Any]) -> ReplayBuffer:
        one_obs = self._model_spec.empty(1)
        action_dims = self._model_spec.spec.action_dims
        rows = self.settings.replay_size
        # The plan has checked this already, unless the role appeared after the start.
        needed = rows * (_count_bytes(one_obs) + 4 * action_dims)
        if needed > (free := machine.available_memory()):
            raise InputError(
                f"The replay of role {self._model_spec.role!r} needs {format_bytes(needed)}, and "
                f"{format_bytes(free)} is free. Lower its algorithm.replay_size."
            )
        replay = ReplayBuffer(rows, one_obs, action_dims, self._window_length)
        if self._mesh.on_cpu:
            return replay
        relabelled = self._hindsight.changed_entries if self._hindsight else ()
        copied = {name: values for name, values in one_obs.items() if name not in relabelled}
        if rows * _count_bytes(copied) <= backends.replay_room_bytes(devices):
            replay.device_copy = DeviceCopy(copied, rows, self._mesh, self._observation_cache)
        return replay

    def _make_sampler(self) -> Sampler:
        signal_gammas = (signal.gamma for signal in self._separate_signals.values())
        return Sampler(
            buffer=self._replay,
            model_spec=self._model_spec,
            rng=self._rng,
            windows_per_step=self._windows_per_step,
            steps_per_call=self._choose_steps_per_call(),
            gammas=np.array([self.settings.gamma, *signal_gammas]),
            n_step=self._traits.n_step,
            hindsight=self._hindsight,
            clip_and_scale=self._scale_rewards,
            signal_rewards=self._reward_windows if self._auxiliary.signal_names else None,
        )

    def _track_returns(
        self, transitions: Transitions, signal_rewards: Array | None
    ) -> ReturnScale | None:
        """Return the statistics of returns as they are after this round, if any are kept."""
        scaled = self._scale_rewards(transitions.reward)
        reward = self._outliers.screen_rewards(transitions, scaled).values
        if self._returns is None:
            return None
        gamma = self.settings.gamma
        if signal_rewards is not None:
            reward = reward + signal_rewards.sum(axis=1)
        returns = self._returns.including(transitions, reward, gamma)
        if self._hindsight:  # The agent may never have been paid what a relabelled step is.
            reward, terminated = self._hindsight.at_success(transitions)
            returns = returns.covering(self._scale_rewards(reward), terminated, gamma)
        return returns

    def _describe_round(
        self, transitions: Transitions, signal_rewards: Array | None, returns: ReturnScale | None
    ) -> dict[str, float]:
        """Return the metrics that come from the new transitions, and not from gradient steps."""
        metrics = {} if signal_rewards is None else self._auxiliary.mean_rewards(signal_rewards)
        if returns:
            metrics["return_scale"] = returns.scale
        if self._hindsight:
            metrics |= self._hindsight.metrics(transitions)
        return metrics

    def _refuse_overflowing_rewards(self, transitions: Transitions, clock: Clock) -> None:
        """Refuse such a reward now. Inside the replay buffer it would spoil some later round."""
        if self._overflows(float(np.abs(transitions.reward).max())):
            raise self._non_finite_error(transitions, clock)

    def _overflows(self, largest: float) -> bool:
        clipped = min(largest, self.settings.clip_rewards or _FLOAT32_MAX)
        return largest > _FLOAT32_MAX or clipped * self.settings.reward_scale > _FLOAT32_MAX**0.5

    def _train(
        self,
        due: Array,
        scales: _Scales,
        statistics: dict[str, float],
        transitions: Transitions,
        clock: Clock,
    ) -> dict[str, float]:
        """Take the steps that are `due`, and keep their result if it is finite."""
        steps, signal_steps = due.tolist()
        progress = self._schedule_progress(self._transitions, clock)
        knobs = self._knobs(progress)
        state, metrics = self._run_gradient_steps(steps, scales, knobs)
        signals = self._auxiliary.learn_minibatches(self._draw_signal_steps, signal_steps)
        cloned = self._auxiliary.clone(state.actor, scales.observations, progress)
        metrics |= signals.metrics | cloned.metrics | statistics
        self._check_finite(metrics, transitions, clock)

        self._state = state._replace(actor=cloned.actor)
        self._auxiliary.commit(signals, cloned)
        self._updates += steps
        metrics |= self._auxiliary.report_returns()
        return metrics | {
            "learning_rate": knobs["learning_rate"],
            "replay_size": len(self._replay),
            "gradient_steps": steps,
            "updates": self._updates,
        }

    def _run_gradient_steps(
        self, steps: int, scales: _Scales, knobs: dict[str, float]
    ) -> tuple[TrainState, dict[str, float]]:
        """Return the new state and the metrics. No call waits for the one before it to finish."""
        state = self._state
        scaling = scales.observations
        return_scale = scales.returns.scale if scales.returns else None
        reports = []
        done = 0
        while done < steps:
            first = (self._updates + done) % STEP_PERIOD
            count = min(self._loop.room(first, self._sampler.steps_per_call), steps - done)
            step_range = np.array([first, first + count], np.int32)
            minibatches = self._sampler.draw(count, return_scale)
            if self._native_steps:
                numbers, names = range(first, first + count), self._loop.metric_names
                state, report = self._native_steps(
                    state, scaling, minibatches, numbers, knobs, names
                )
            else:
                stored, packed = self._stored_on_device, pack_knobs(knobs)
                state, report = self._update(
                    None, state, scaling, stored, minibatches, step_range, packed
                )
            reports.append(report)
            done += count
        return state, self._report(jax.device_get(reports), steps, return_scale)

    @property
    def _stored_on_device(self) -> dict[str, jax.Array]:
        return self._replay.device_copy.rows.arrays if self._replay.device_copy else {}

    def _reward_new_transitions(self, transitions: Transitions) -> Array | None:
        """Track and return the rewards that the signals now give to a round."""
        auxiliary = self._auxiliary
        if not auxiliary.signal_names:
            return None
        steps = Steps(
            obs=auxiliary.observation_only(transitions.obs),
            action=transitions.action.astype(np.float32),
            next_obs=auxiliary.observation_only(transitions.next_obs()),
            terminated=transitions.terminated,
            share=np.zeros(len(transitions), np.float32),
        )
        rewards = self._signal_rewards(steps)
        auxiliary.track_returns(transitions, rewards)
        return rewards

    def _reward_windows(self, windows: Windows) -> Array:
        return self._signal_rewards(self._signal_steps(windows))

    def _signal_rewards(self, steps: Steps) -> Array:
        return self._auxiliary.rewards(steps, self._windows_per_step * self._window_length)

    def _draw_signal_steps(self, rng: np.random.Generator) -> Steps:
        return self._signal_steps(self._replay.sample(self._windows_per_step, rng))

    def _signal_steps(self, windows: Windows) -> Steps:
        def flat(values: Array) -> Array:
            return values.reshape(windows.real.size, *values.shape[2:])

        obs = self._auxiliary.observation_only(windows.obs)
        return Steps(
            obs={name: flat(values[:, :-1]) for name, values in obs.items()},
            action=flat(windows.action),
            next_obs={name: flat(values[:, 1:]) for name, values in obs.items()},
            terminated=flat(windows.terminated),
            share=flat(windows.real) / windows.real.sum(dtype=np.float32),
        )

    @property
    def _observations_per_step(self) -> int:
        return self._windows_per_step * (self._window_length + 1)

    def _choose_steps_per_call(self) -> int:
        """Split a usual round's gradient steps into as few equal calls as the limits allow."""
        step_bytes = self._observations_per_step * _count_bytes(self._model_spec.empty(1))
        most = max(1, min(_MAX_CALL_STEPS, _MAX_CALL_BYTES // step_bytes))
        calls = math.ceil(self._steps_per_round / most)
        if not self._mesh.on_cpu:
            calls = max(calls, _ACCELERATOR_CALLS)
        return self._whole_periods(self._steps_per_round / calls)

    @property
    def _steps_per_round(self) -> int:
        return math.ceil(self._round_transitions * self.settings.updates_per_transition)

    def _whole_periods(self, steps: float) -> int:
        return math.ceil(steps / self._loop.period) * self._loop.period

    def _choose_passes(self) -> int:
        """Split a minibatch of images into passes that fit in a CPU's caches."""
        if not self._mesh.on_cpu:
            return 1
        pixels = sum(math.prod(image.shape[:2]) for image in self._model_spec.reader.images)
        windows = self._windows_per_step // self._mesh.count
        return equal_parts(windows, most=windows * self._window_length * pixels // _CPU_PASS_PIXELS)

    def _make_loop(self) -> ReplayUpdate:
        period = self._traits.actor_every or 1
        return ReplayUpdate(
            gradient_step=self.gradient_step,
            read_state=self._read_state,
            metric_names=self._summed_metrics(),
            preprocessor=self._model_spec.reader,
            mesh=self._mesh,
            passes=self._choose_passes(),
            period=1 if self._mesh.on_cpu or period > _LONGEST_UNROLLED_PERIOD else period,
        )

    def _compile_in_background(self) -> None:
        mesh = self._mesh
        knobs = self._knobs((0, 1))
        replicated = mesh.replicated
        shardings = replicated, replicated, replicated, mesh.by_columns, replicated, replicated
        self._update: Compiled = mesh.compile(
            with_packed_knobs(self._loop, tuple(knobs)),
            shardings,
            self._describe_update(self._hindsight is not None),
        )
        scaling = self._model_spec.acting.scaling()
        step_range = np.zeros(2, np.int32)
        minibatches = self._sampler.shapes(mesh.by_columns)
        # The first write to the stored arrays may come before this compile has read them.
        stored = jax.tree.map(shape_of, self._stored_on_device)
        self._update.prepare(
            None, self._state, scaling, stored, minibatches, step_range, pack_knobs(knobs)
        )


class OffPolicyParts(NamedTuple):
    """What a program needs in order to do the work of `OffPolicy.learn` itself."""

    update: ReplayUpdate
    steps_per_round: int
    """The most gradient steps that a round needs room for."""
    windows_per_step: int
    window_length: int
    scale_rewards: Callable[[Any], Any]
    overflows: Callable[[float], bool]
    """Whether a reward of this size is too large to learn from."""
    earn_steps: Callable[[Array, int, int], tuple[Array, Array]]
    knobs: Callable[[LearnerProgress, Clock], dict[str, float]]
    report: Callable[[Sequence[StepsReport], int, float | None], dict[str, float]]


def off_policy_parts(learner: OffPolicy) -> OffPolicyParts:
    def knobs(progress: LearnerProgress, clock: Clock) -> dict[str, float]:
        return learner._knobs(learner._schedule_progress(progress.transitions, clock))

    return OffPolicyParts(
        update=learner._loop,
        steps_per_round=learner._whole_periods(learner._steps_per_round),
        windows_per_step=learner._windows_per_step,
        window_length=learner._window_length,
        scale_rewards=learner._scale_rewards,
        overflows=learner._overflows,
        earn_steps=learner._earn_steps,
        knobs=knobs,
        report=learner._report,
    )


def _with_legal_last_actions(transitions: Transitions, model_spec: ModelSpec) -> Transitions:
    """Allow every choice of a dimension in which an episode's last observation allows none."""
    if (mask := transitions.cut_obs.get(MASK)) is None:
        return transitions
    choices = model_spec.spec.choices
    any_legal = np.logical_or.reduceat(mask, np.cumsum((0, *choices[:-1])), axis=1)
    mask = mask | np.repeat(~any_legal, choices, axis=1)
    return replace(transitions, cut_obs=transitions.cut_obs | {MASK: mask})


def _count_bytes(arrays: Arrays) -> int:
    return sum(values.nbytes for values in arrays.values())

"""SAC's host object: it fills the replay, and pays for each transition with gradient steps."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from podrace.algorithms.common import divergence, progress
from podrace.algorithms.effort import quick_is_better
from podrace.algorithms.replay import ReplayBuffer, Windows
from podrace.algorithms.sac import guide
from podrace.algorithms.sac.update import ADAM, Batch, State, Update
from podrace.algorithms.setup import LearnerSetup
from podrace.config.algorithms import SACConfig
from podrace.core import machine
from podrace.core.errors import InputError, format_bytes
from podrace.core.learner import Clock, Column, LearnerState
from podrace.core.spaces import MASK, Array, Arrays
from podrace.core.transitions import Transitions
from podrace.nets.compiled import Compiled
from podrace.nets.device_mesh import DeviceMesh
from podrace.nets.layers import from_arrays, to_arrays
from podrace.nets.model import Q_CRITIC, ActorParams

_CALL_STEPS, _CALL_BYTES = 64, 1 << 24
"""The most that one compiled call takes."""
_CPU_PASS_PIXELS = 2**18


class SAC:
    """For continuous, discrete (Christodoulou 2019, arXiv:1910.07207) and hybrid actions."""

    Settings = SACConfig

    @classmethod
    def metric_names(cls) -> tuple[str, ...]:
        losses = "policy_loss", "value_loss", "q1_loss", "q2_loss"
        temperatures = "continuous_temperature", "discrete_temperature"
        counts = "gradient_steps", "updates", "replay_size"
        return (
            *losses,
            *temperatures,
            *counts,
            "value",
            "entropy",
            "learning_rate",
            *guide.METRICS,
        )

    def __init__(self, setup: LearnerSetup) -> None:
        self.settings: SACConfig = setup.settings
        blueprint = self._blueprint = setup.blueprint
        settings, spec, network = self.settings, blueprint.spec, blueprint.network
        self._rng = setup.streams.generator("minibatches", blueprint.role)
        self._learners = DeviceMesh(setup.devices)
        self._steps = self._transitions = 0
        self._owed = np.zeros(2)
        """Gradient steps: SAC's own, and the signals'."""

        devices, size = self._learners.count, settings.minibatch_size
        self._length = min(network.sequence_length, size) if network.memory else 1
        self._windows = -(-(size // self._length) // devices) * devices
        self._replay = self._new_replay()
        self._guide = guide.Guide(setup, self._learners, self._windows, self._length)

        actor, self._moments = blueprint.acting
        critic = blueprint.q_critic(1 + len(self._guide.signals.names))
        temperatures = len(spec.choices) + bool(spec.continuous)
        log_temperature = np.full(temperatures, math.log(settings.temperature), np.float32)
        state = State(actor, critic, critic, log_temperature, None, None)
        shapes = [jax.eval_shape(ADAM.init, it) for it in (state.judging, state.choosing)]
        adams = jax.tree.map(lambda it: np.zeros(it.shape, it.dtype), shapes)
        self._set_state(State(*state[:4], *adams))
        self._compile_in_background(setup)

    def learn(self, transitions: Transitions, clock: Clock) -> Mapping[str, float]:
        settings, replay, moments = self.settings, self._replay, self._moments
        largest, most = np.abs(transitions.reward).max(), float(np.finfo(np.float32).max)
        learned_from = min(largest, settings.clip_rewards or most) * settings.reward_scale
        if largest > most or learned_from**2 > most:  # In the replay it would spoil a later round.
            raise divergence(self._blueprint.role, transitions, clock)
        moments = moments and moments.including(self._blueprint.reader, transitions.obs)
        replay.add(self._with_a_legal_end(transitions))
        earning = min(len(transitions), max(0, replay.received - settings.warmup))
        ratio = settings.updates_per_transition
        ratios = np.array([ratio, settings.signal_updates_per_transition or ratio])
        owed, paid = self._owed + earning * ratios, np.zeros(2, int)
        metrics: dict[str, float] = {}
        judged = self._guide.follow(transitions)
        if replay.can_sample and replay.received >= settings.minibatch_size and owed[0] >= 1 - 1e-9:
            paid = (owed + 1e-9).astype(int)
            (steps, signal_steps), scaling = paid.tolist(), moments.scaling() if moments else None
            knobs = self._knobs(clock)
            state, metrics = self._descend(steps, scaling, knobs)
            learned, actor, guided = self._guide.improve(
                replay, signal_steps, state.actor, scaling, self._done(clock)
            )
            metrics |= guided | judged
            if metrics.pop("fault") or not all(map(math.isfinite, metrics.values())):
                raise divergence(self._blueprint.role, transitions, clock)
            self._state: State = state._replace(actor=actor)
            self._guide.learned, self._steps = learned, self._steps + steps
            metrics |= self._temperatures() | self._guide.report()
            metrics |= {"learning_rate": knobs["learning_rate"], "replay_size": len(replay)}
            metrics |= {"gradient_steps": steps, "updates": self._steps}
        self._moments, self._owed = moments, owed - paid
        self._transitions += len(transitions)
        return metrics

    def acting_state(self) -> Arrays:
        return ActorParams(self._state.actor, self._moments).to_arrays()

    def save(self) -> LearnerState:
        state = self._state
        weights = self.acting_state() | to_arrays(state.critic, Q_CRITIC)
        weights["log_temperature"] = np.asarray(state.log_temperature)
        training = to_arrays(state.target, "target") | to_arrays(state[4:], "optimisers")
        training |= self._guide.save()
        counts = {"updates": self._steps, "transitions": self._transitions, "owed": self._owed}
        return LearnerState(weights, training | {k: np.array(v) for k, v in counts.items()})

    def restore(self, state: LearnerState) -> None:
        (weights, training), (actor, critic, _, log_temperature, *adams) = state, self._state
        actor, self._moments = ActorParams(actor, self._moments).with_arrays(weights)
        # A new run keeps its new critic if the weights have none, or one of another shape.
        ours = to_arrays(critic, Q_CRITIC).items()
        if training or all(np.shape(weights.get(name, 0)) == it.shape for name, it in ours):
            critic = from_arrays(critic, Q_CRITIC, weights)
            log_temperature = weights["log_temperature"]
        target = from_arrays(critic, "target", training) if training else critic
        if training:
            adams = from_arrays(adams, "optimisers", training)
            self._steps, self._transitions = int(training["updates"]), int(training["transitions"])
            self._owed = training["owed"]
            self._guide.restore(training)
        self._set_state(State(actor, critic, target, log_temperature, *adams))

    def replay(self) -> Arrays:
        return self._replay.contents() if self.settings.save_replay else {}

    def restore_replay(self, stored: dict[str, Column]) -> None:
        self._replay.fill(stored)

    def _new_replay(self) -> ReplayBuffer:
        like, dims = self._blueprint.empty(1), self._blueprint.spec.action_dims
        rows = self.settings.replay_size
        # The plan has checked this already, unless the role appeared after the start.
        needed = rows * (sum(it.nbytes for it in like.values()) + 4 * dims)
        if needed > (free := machine.available_memory()):
            raise InputError(
                f"The replay of role {self._blueprint.role!r} needs {format_bytes(needed)}, and "
                f"{format_bytes(free)} is free. Lower its algorithm.replay_size."
            )
        return ReplayBuffer(rows, like, dims, self._length)

    def _set_state(self, state: State) -> None:
        self._state = jax.device_put(state, self._learners.everywhere)

    def _with_a_legal_end(self, transitions: Transitions) -> Transitions:
        """An episode's last observation may allow no action, and then is taken to allow all."""
        if (mask := transitions.cut_obs.get(MASK)) is None:
            return transitions
        choices = self._blueprint.spec.choices
        some = np.logical_or.reduceat(mask, np.cumsum((0, *choices[:-1])), axis=1)
        mended = {MASK: mask | np.repeat(~some, choices, axis=1)}
        return replace(transitions, cut_obs=transitions.cut_obs | mended)

    def _descend(
        self, steps: int, scaling: Array | None, knobs: dict[str, float]
    ) -> tuple[State, dict[str, float]]:
        state, every = self._state, self.settings.actor_every
        packed, sums = np.array([*knobs.values()], np.float32), np.zeros(len(self._summed))
        for done in range(0, steps, self._call_steps):
            count, first = min(self._call_steps, steps - done), (self._steps + done) % every
            batches = self._batches(self._replay.sample(count * self._windows, self._rng))
            numbers = np.array([first, first + count], np.int32)
            state, found = self._update(None, state, scaling, batches, numbers, packed)
            sums += np.asarray(found)
        actor_steps = (self._steps + steps - 1) // every - (self._steps - 1) // every
        counts = dict.fromkeys(self._pure.metric_names[1], actor_steps)
        means = {
            name: summed / count
            for name, summed in zip(self._summed, sums.tolist(), strict=True)
            if (count := counts.get(name, steps))
        }
        for head, name in enumerate(
            ["value", *(f"{it}_value" for it in self._guide.signals.names)]
        ):
            means[name] = means.pop(f"value_{head}")
        return state, means | {"value_loss": (means["q1_loss"] + means["q2_loss"]) / 2}

    def _batches(self, windows: Windows) -> Batch:
        """Deal the windows out to steps, and pad to the steps that a call has room for."""
        limit, reward = self.settings.clip_rewards, windows.reward
        with np.errstate(over="ignore"):
            reward = self.settings.reward_scale * (reward.clip(-limit, limit) if limit else reward)
        real = windows.real.reshape(-1, self._windows * self._length)
        share = (real / real.sum(1, np.float32, keepdims=True)).reshape(reward.shape)
        noise_shape = (*reward.shape, 2, self._blueprint.spec.continuous)
        noise: Any = self._rng.standard_normal(noise_shape, np.float32)

        def deal(rows: Array) -> Array:
            dealt = rows.reshape(len(real), self._windows, *rows.shape[1:])
            if len(dealt) == self._call_steps:
                return dealt
            padded = np.zeros((self._call_steps, *dealt.shape[1:]), dealt.dtype)
            padded[: len(dealt)] = dealt
            return padded

        rewards = np.dstack([reward, self._guide.rewards(windows)]).astype(np.float32)
        return jax.tree.map(deal, Batch(windows._replace(reward=rewards), share, noise))

    def _done(self, clock: Clock) -> tuple[int, int]:
        return progress(self.settings, self._transitions, clock)

    def _knobs(self, clock: Clock) -> dict[str, float]:
        settings, signals, done = self.settings, self._guide.signals, self._done(clock)
        rates = "learning_rate", "critic_learning_rate", "temperature_learning_rate"
        knobs = {it: (getattr(settings, it) or settings.learning_rate).at(*done) for it in rates}
        if settings.cloning and not (signals.names or settings.reward_scale):
            knobs = dict.fromkeys(rates, 0.0)  # With no reward, SAC would only undo the cloning.
        knobs |= {f"gamma_{i}": it for i, it in enumerate((settings.gamma, *signals.gammas))}
        numbers = "target_rate", "continuous_entropy", "discrete_entropy"
        return knobs | {it: getattr(settings, it) for it in numbers}

    def _temperatures(self) -> dict[str, float]:
        each = np.exp(np.asarray(self._state.log_temperature))
        discrete, continuous = np.split(each, [len(self._blueprint.spec.choices)])
        kinds = {"discrete_temperature": discrete, "continuous_temperature": continuous}
        return {name: float(values.mean()) for name, values in kinds.items() if len(values)}

    def _compile_in_background(self, setup: LearnerSetup) -> None:
        blueprint, learners, settings = self._blueprint, self._learners, self.settings
        ratio, rows = settings.updates_per_transition, self._windows * (self._length + 1)
        row_bytes = sum(it.nbytes for it in blueprint.empty(1).values())
        per_round = math.ceil(setup.envs * setup.agents * setup.rollout_length * ratio)
        most = max(1, min(_CALL_STEPS, _CALL_BYTES // (rows * row_bytes)))
        self._call_steps = math.ceil(per_round / math.ceil(per_round / most))

        pixels = sum(math.prod(image.shape[:2]) for image in blueprint.reader.images)
        own = self._windows // learners.count
        wanted = max(1, own * self._length * pixels // _CPU_PASS_PIXELS * learners.on_cpu)
        passes = next(n for n in range(wanted, 0, -1) if own % n == 0)
        endless = False, *self._guide.signals.endless
        pure = Update(blueprint.reader, learners, passes, settings.actor_every, endless)
        self._pure = pure
        self._summed = [*pure.metric_names[0], *pure.metric_names[1], "fault"]
        names = tuple(self._knobs(Clock(0, 0, 1)))

        def packed_update(*args: Any) -> tuple[State, jax.Array]:
            state, sums = pure(*args[:-1], dict(zip(names, args[-1], strict=True)))  # type: ignore[call-arg]
            return state, jnp.stack([sums[name] for name in self._summed])

        def shaped(*shape: int, dtype: Any = np.float32) -> Any:
            whole = self._call_steps, self._windows, *shape
            return jax.ShapeDtypeStruct(whole, dtype, sharding=learners.by_columns)

        weights = sum(leaf.size for leaf in jax.tree.leaves(self._state[:2]))
        steps = int((settings.max_transitions or setup.env_steps * setup.agents) * ratio)
        quick = learners.on_cpu and quick_is_better(blueprint, weights, 2 * steps, rows // 2)
        whole = learners.everywhere
        shardings = whole, whole, learners.by_columns, whole, whole
        self._update = Compiled(learners.spread(packed_update, shardings), quick=quick)

        length, spec = self._length, blueprint.spec
        obs = {
            name: shaped(length + 1, *it.shape[1:], dtype=it.dtype)
            for name, it in blueprint.empty(1).items()
        }
        flag, action = shaped(length, dtype=bool), shaped(length, spec.action_dims)
        windows = Windows(obs, action, shaped(length, len(pure.endless)), flag, flag)
        batches = Batch(windows, shaped(length), shaped(length, 2, spec.continuous))
        numbers, knobs = np.zeros(2, np.int32), np.zeros(len(names), np.float32)
        self._update.prepare(None, self._state, blueprint.acting.scaling(), batches, numbers, knobs)

"""Reward signals and cloning, as the on-policy learners use them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from podrace.algorithms.batching import Minibatches
from podrace.algorithms.effort import quick_is_better
from podrace.algorithms.setup import LearnerSetup
from podrace.algorithms.update import State, Update
from podrace.config.signals import SIGNALS, signals_of
from podrace.core.spaces import Array, Arrays
from podrace.core.transitions import Transitions
from podrace.nets.compiled import Compiled
from podrace.nets.device_mesh import DeviceMesh
from podrace.nets.layers import from_arrays, to_arrays
from podrace.nets.model import CriticParams
from podrace.rewards import cloning, signals
from podrace.rewards.base import Steps, if_finite
from podrace.rewards.heads import HeadsUpdate, joined, one_head, with_head

METRICS = (*signals.METRICS, *(f"{name}_baseline" for name in SIGNALS), *cloning.METRICS)


class Guide:
    """With neither signals nor cloning, it leaves everything as it is.

    For each batch come `rewards`, the policy's update, `follow` and, if all is finite, `commit`.
    Signals take a gradient step for each of the policy's. Every host and device computes
    all of this, on the whole batch.
    """

    def __init__(self, setup: LearnerSetup, learners: DeviceMesh, transitions: int) -> None:
        """`transitions` are those that the run plans to learn from."""
        self._setup, self._learners, self._planned = setup, learners, transitions
        settings, blueprint = setup.settings, setup.blueprint
        alone = DeviceMesh(setup.devices[:1])
        self._signals = signals.Signals(blueprint, signals_of(settings), setup.demos, alone)
        self.names, self.endless = self._signals.names, any(self._signals.endless)
        self.columns = (1 + len(self.names),) if self.names else ()
        """The shape of one transition's reward and value."""
        self._epochs = getattr(settings, "epochs", 1)
        self._rng = setup.streams.generator("signals", blueprint.role)
        self._returns = signals.Returns(self.names)
        self._states, self._given = self._put((self._signals.initial(), self._signals.given))
        self._cloning, self._adam = None, None
        if getattr(settings, "cloning", None):
            batch = settings.batch_size or setup.envs * setup.agents * setup.rollout_length
            self._cloning = cloning.Cloning(setup, learners, transitions // batch)
            self._adam = self._cloning.initial

    @property
    def update_class(self) -> Callable[..., Update]:
        if not self.names:
            return Update
        used = self._setup.settings.reward_scale > 0
        return partial(HeadsUpdate, names=self.names, endless=self._signals.endless, uses_env=used)

    def knobs(self) -> dict[str, float]:
        """With no reward at all, the policy's update would only undo the cloning."""
        if self._cloning and not (self.names or self._setup.settings.reward_scale):
            return {"learning_rate": 0.0}
        return {f"{n}_gamma": it for n, it in zip(self.names, self._signals.gammas, strict=True)}

    def widened(self, valuing: CriticParams, training: Arrays) -> CriticParams:
        """Give the env's critic a head for each signal: as saved, or else new."""
        if not self.names:
            return valuing
        blank = self._setup.blueprint.valuing
        each = dict.fromkeys(self.names, (blank.critic.head, blank.returns))
        each = from_arrays(each, "heads", training) if training else each
        heads = (
            CriticParams(with_head(blank, each[name][0]), each[name][1]) for name in self.names
        )
        return joined([valuing, *heads])

    def narrowed(self, valuing: CriticParams) -> CriticParams:
        """Return the critic of the env's reward alone."""
        return one_head(jax.device_get(valuing), 0) if self.names else valuing

    def save(self, valuing: CriticParams | None) -> Arrays:
        each = {n: one_head(jax.device_get(valuing), i) for i, n in enumerate(self.names, 1)}
        heads = {name: (it.critic.head, it.returns) for name, it in each.items()}
        arrays = to_arrays(heads, "heads") | to_arrays(self._states, "signals")
        return arrays | (self._cloning.to_arrays(self._adam) if self._cloning else {})

    def restore(self, training: Arrays) -> None:
        self._states = self._put(from_arrays(self._states, "signals", training))
        self._adam = self._cloning and self._cloning.from_arrays(training)

    def prepare(self, plan: Minibatches) -> None:
        """Start compiling, for batches of a new size."""
        if not self.names:
            return
        blueprint, rows = self._setup.blueprint, plan.size // plan.per_epoch
        self._plan = plan
        weights = sum(leaf.size for it in self._states.values() for leaf in jax.tree.leaves(it[0]))
        steps = 2 * self._planned * self._epochs // rows
        quick = self._learners.on_cpu and quick_is_better(blueprint, weights, steps, rows)
        self._compiled = Compiled(self._judge_and_learn, quick=quick)
        one = self._own(blueprint.empty(1)), np.zeros((1, blueprint.spec.action_dims), np.float32)
        like = *one, one[0] if self._signals.reads_next else {}, np.zeros(1, bool)
        batch = jax.tree.map(
            lambda it: jax.ShapeDtypeStruct((plan.size, *it.shape[1:]), it.dtype), like
        )
        dealt = np.zeros((self._epochs * plan.per_epoch, rows), np.int32)
        self._compiled.prepare(None, self._states, self._given, batch, dealt)

    def rewards(self, transitions: Transitions, reward: Array) -> Array:
        """Add a column for each signal, as judged before it learns from this batch."""
        self._learned, self._metrics = self._states, {}
        if not self.names:
            return reward
        following = self._own(transitions.next_obs()) if self._signals.reads_next else {}
        batch = self._own(transitions.obs), transitions.action, following, transitions.terminated
        batch, own = self._learners.pooled(batch)
        size, per_epoch = self._plan.size, self._plan.per_epoch
        order = [self._rng.permutation(size)[size % per_epoch :] for _ in range(self._epochs)]
        dealt = np.array(order, np.int32).reshape(self._epochs * per_epoch, -1)
        self._learned, found, losses = self._compiled(None, self._states, self._given, batch, dealt)
        self._rewards = np.asarray(found)[own]
        names = *self._signals.metric_names, *(f"{name}_reward" for name in self.names)
        values = np.append(losses, np.mean(np.asarray(found), axis=0)).tolist()
        self._metrics = dict(zip(names, values, strict=True))
        return np.column_stack([reward, self._rewards])

    def follow(
        self, state: State, scaling: Array | None, done: tuple[int, int]
    ) -> tuple[State, dict[str, float]]:
        """Clone, after the policy's update. Also return the batch's metrics."""
        if self._cloning is None:
            return state, self._metrics
        actor, self._cloned, metrics = self._cloning.improve(state.actor, self._adam, scaling, done)
        return state._replace(actor=actor), self._metrics | metrics

    def commit(self, transitions: Transitions) -> None:
        self._states, self._adam = self._learned, self._cloning and self._cloned
        if self.names:
            self._returns.add(transitions, self._rewards)

    def report(self) -> dict[str, float]:
        return self._returns.report()

    def _judge_and_learn(self, states: Any, given: Any, batch: Any, dealt: jax.Array) -> Any:
        signals, size, each = self._signals, len(batch[1]), dealt.shape[1]

        def steps(rows: jax.Array) -> Steps:
            picked = jax.tree.map(lambda it: it.take(rows, 0, mode="clip"), batch)
            return Steps._make([*picked, jnp.full(each, 1 / each)])

        def learn(states: Any, rows: jax.Array) -> tuple[Any, jax.Array]:
            states, metrics = signals.learn(states, given, steps(rows))
            return states, jnp.stack([metrics[name] for name in signals.metric_names])

        in_order = jnp.arange(size + -size % each).reshape(-1, each)
        found = jax.lax.map(lambda rows: signals.rewards(states, given, steps(rows)), in_order)
        states, losses = jax.lax.scan(learn, states, dealt)
        return states, jax.lax.collapse(found, 0, 2)[:size], if_finite(states, losses.mean(axis=0))

    def _own(self, obs: Arrays) -> Arrays:
        return {leaf.name: obs[leaf.name] for leaf in self._setup.blueprint.spec.observation}

    def _put(self, tree: Any) -> Any:
        return jax.device_put(tree, self._learners.everywhere)

"""A policy-gradient update as one pure function: values, advantages, every epoch and minibatch."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from podrace.algorithms.base import Knobs, Metrics, TrainState, equal_parts, weights_are_finite
from podrace.algorithms.batching import Minibatches
from podrace.algorithms.policy_gradient.loss import MAX_LOG_RATIO, Inputs, Loss, Networks, Samples
from podrace.algorithms.policy_gradient.targets import Outcomes, compute_targets
from podrace.algorithms.returns import standardise
from podrace.core.spaces import HELD_NOISE, MASK, MEMORY
from podrace.nets.device_mesh import DeviceMesh
from podrace.nets.distributions import sum_last_axis
from podrace.nets.observations import ObsPreprocessor


class Rows(NamedTuple):
    """The wide columns of a batch, padded. Each device holds only its own share of the rows."""

    obs: dict[str, Any]
    action: Any
    log_prob: Any


class _Descent(NamedTuple):
    """The state of the loop over minibatches."""

    steps: Any
    within_kl_limit: Any
    networks: Any
    optimisers: tuple[Any, ...]
    metric_sums: Array


def clipped_adam(max_grad_norm: Any, epsilon: Any) -> optax.GradientTransformation:
    """Return Adam's direction after a gradient clip. Like `ADAM`, it works on one flat vector."""
    return optax.flatten(
        optax.chain(optax.clip_by_global_norm(max_grad_norm), optax.scale_by_adam(eps=epsilon))
    )


@dataclass(frozen=True)
class Update:
    """The update of an `OnPolicy` learner. It runs on each device of `mesh`.

    In its `TrainState`, `critic` holds `CriticParams`. `target` holds the magnet, if there is one:
    a slow average of the actor, toward which the actor is pulled (Sokota et al., arXiv:2206.05825).
    """

    loss: Loss
    preprocessor: ObsPreprocessor
    minibatches: Minibatches
    mesh: DeviceMesh
    rows_per_pass: int
    """About how many rows go through a network at once. Gradients are summed over such passes."""
    step_metrics: tuple[str, ...]

    def __call__(
        self,
        state: TrainState,
        scaling: Array | None,
        rows: Rows,
        outcomes: Outcomes,
        indices: Int[Array, "steps blocks"],
        knobs: Knobs,
    ) -> tuple[TrainState, Metrics]:
        """Return the new state and the metrics. If a weight is not finite, neither is `grad_norm`.

        `indices` comes from `Minibatches.shuffle`. The first minibatch that finds the policy past
        the KL limit is not applied, and ends the update.
        """
        state, samples, batch_metrics = self._prepare(state, scaling, rows, outcomes, knobs)
        start = _Descent(
            steps=jnp.int32(0),
            within_kl_limit=jnp.bool(True),
            networks=_networks(state),
            optimisers=state.optimisers,
            metric_sums=jnp.zeros(len(self.step_metrics)),
        )
        end = self._descend(start, samples, indices, knobs)
        actor, critic = end.networks
        magnet = state.target and optax.incremental_update(
            actor, state.target, knobs["magnet_rate"]
        )
        state = TrainState(
            actor=actor,
            critic=state.critic and state.critic._replace(critic=critic),
            target=magnet,
            optimisers=end.optimisers,
        )
        means = end.metric_sums / jnp.float32(end.steps)
        metrics = dict(zip(self.step_metrics, means, strict=True)) | batch_metrics
        metrics["grad_norm"] = jnp.where(weights_are_finite(state), metrics["grad_norm"], jnp.nan)
        applied_steps = jnp.where(end.within_kl_limit, end.steps, end.steps - 1)
        metrics["gradient_steps"] = jnp.float32(applied_steps)
        return state, metrics

    def split_gradient_norms(
        self,
        splits: int,
        state: TrainState,
        scaling: Array | None,
        rows: Rows,
        outcomes: Outcomes,
        knobs: Knobs,
    ) -> Float[Array, " 2"]:
        """Cut each device's rows into `splits` stretches, and take the actor's gradient on each.

        Returns the mean of the gradients' squared norms, and the squared norm of their mean.
        """
        state, samples, _ = self._prepare(state, scaling, rows, outcomes, knobs)
        split_size = self.minibatches.split_rows(splits)
        count = splits * self.mesh.count

        def add_split(sums: Any, rows: Array) -> tuple[Any, None]:
            (gradient, _), _ = self._sum_passes(_networks(state), samples, rows, split_size, knobs)
            return optax.tree.add(sums, (optax.tree.norm(gradient, squared=True), gradient)), None

        zeros = jnp.zeros(()), optax.tree.zeros_like(state.actor)
        stretches = jnp.arange(splits * split_size).reshape(splits, split_size)
        squares, summed = self.mesh.sum(jax.lax.scan(add_split, zeros, stretches)[0])
        return jnp.stack([squares / count, optax.tree.norm(summed, squared=True) / count**2])

    def _prepare(
        self, state: TrainState, scaling: Array | None, rows: Rows, outcomes: Outcomes, knobs: Knobs
    ) -> tuple[TrainState, Samples, Metrics]:
        """Evaluate the batch with the weights from before the update, and rescale the critic."""
        size = self.minibatches.size
        inputs = Inputs(
            features=self.preprocessor.encode(rows.obs, scaling),
            mask=rows.obs.get(MASK),
            memory=rows.obs.get(MEMORY),
            restart=self._local_rows(jnp.roll(outcomes.cut, 1)),
            action=rows.action,
            held_noise=rows.obs.get(HELD_NOISE),
        )
        log_prob, predictions, magnet = self._evaluate(state, inputs)
        log_importance = sum_last_axis(log_prob) - sum_last_axis(rows.log_prob)
        (advantage, weight, target), critic, metrics = compute_targets(
            self.loss.objective,
            self.loss.heads,
            state.critic,
            outcomes,
            log_importance=self.mesh.gather(jnp.minimum(log_importance, MAX_LOG_RATIO))[:size],
            predictions=[self.mesh.gather(prediction)[:size] for prediction in predictions],
            knobs=knobs,
        )
        if critic is not None:
            mean, deviation = critic.returns
            target = (target - mean) / deviation
            predictions = [(prediction - mean) / deviation for prediction in predictions]
        samples = Samples(
            inputs=inputs,
            real=self._local_rows(jnp.ones(size)),
            log_prob=log_prob,
            advantage=self._local_rows(standardise(advantage) * weight),
            target=jnp.apply_along_axis(self._local_rows, 0, target),
            magnet=magnet,
            predictions=predictions if self.loss.clip_baseline else [],
        )
        return state._replace(critic=critic), samples, metrics

    def _evaluate(self, state: TrainState, inputs: Inputs) -> tuple[Array, list[Array], Any]:
        """Return the log probabilities, the critic's predictions and the magnet's distribution."""

        def one_pass(inputs: Inputs) -> tuple[Array, list[Array], Any]:
            hidden, distribution = self.loss.forward(state.actor, inputs)
            log_prob = self.loss.log_prob(distribution, inputs)
            if state.critic:
                predictions = state.critic.estimates(inputs.features, hidden)
            else:
                predictions = [jnp.zeros(len(log_prob))]
            magnet = state.target and self.loss.forward(state.target, inputs)[1].per_row()
            return log_prob, predictions, magnet

        passes = self._pass_count(len(inputs.restart))
        if passes == 1:
            return one_pass(inputs)
        parts = jax.tree.map(lambda x: x.reshape(passes, len(x) // passes, *x.shape[1:]), inputs)
        return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), jax.lax.map(one_pass, parts))

    def _descend(
        self, start: _Descent, samples: Samples, indices: Int[Array, "steps blocks"], knobs: Knobs
    ) -> _Descent:
        """Take the gradient steps, up to the first that finds the policy past the KL limit.

        A GPU asks the host at each turn of a loop whose length is not known. So there the loop goes
        on to its end, and the later steps are dropped.
        """
        if self.mesh.on_cpu:
            return jax.lax.while_loop(
                lambda descent: (descent.steps < len(indices)) & descent.within_kl_limit,
                lambda descent: self._gradient_step(
                    descent, samples, indices[descent.steps], knobs
                ),
                start,
            )

        def step(descent: _Descent, indices: Array) -> tuple[_Descent, None]:
            after = self._gradient_step(descent, samples, indices, knobs)
            return optax.tree.where(descent.within_kl_limit, after, descent), None

        return jax.lax.scan(step, start, indices)[0]

    def _gradient_step(
        self, descent: _Descent, samples: Samples, indices: Int[Array, " blocks"], knobs: Knobs
    ) -> _Descent:
        """Learn from one minibatch. The actor's and the critic's gradients are clipped apart."""
        gradients, metrics = self._gradients(descent.networks, samples, indices, knobs)
        within_kl_limit = ~(metrics["kl"] > knobs.get("kl_limit", jnp.inf))
        adam = clipped_adam(knobs["max_grad_norm"], knobs["adam_epsilon"])
        rates = knobs["learning_rate"], knobs.get("critic_learning_rate", 0.0)
        networks = list(descent.networks)
        optimisers = list(descent.optimisers)
        for i, optimiser in enumerate(descent.optimisers):
            direction, optimisers[i] = adam.update(gradients[i], optimiser)
            step_size = jnp.where(within_kl_limit, -rates[i], 0)
            networks[i] = optax.tree.add_scale(networks[i], step_size, direction)
        metrics["grad_norm"] = optax.tree.norm(gradients[0])
        metrics["policy_loss_size"] = jnp.abs(metrics["policy_loss"])
        stacked = jnp.stack([metrics[name] for name in self.step_metrics])
        return _Descent(
            steps=descent.steps + 1,
            within_kl_limit=within_kl_limit,
            networks=tuple(networks),
            optimisers=tuple(optimisers),
            metric_sums=descent.metric_sums + stacked,
        )

    def _gradients(
        self, networks: Networks, samples: Samples, indices: Int[Array, " blocks"], knobs: Knobs
    ) -> tuple[Networks, Metrics]:
        """Return the mean gradient and metrics of one minibatch, over all passes and devices."""
        window = self.minibatches.window
        windows = jnp.arange(len(indices)) * self.minibatches.per_epoch + indices
        rows = (windows[:, None] * window + jnp.arange(window)[None]).ravel()
        if self._is_padded:
            real_rows = self.mesh.sum(_take(samples.real, rows).sum())
        else:
            real_rows = len(rows) * self.mesh.count
        return self.mesh.sum(self._sum_passes(networks, samples, rows, real_rows, knobs))

    def _sum_passes(
        self, networks: Networks, samples: Samples, rows: Array, real_rows: Any, knobs: Knobs
    ) -> tuple[Networks, Metrics]:
        """Sum the gradient and the metrics over some local `rows`, divided by `real_rows`."""

        def one_pass(rows: Array) -> Any:
            taken = jax.tree.map(lambda column: _take(column, rows), samples)
            share = taken.real / real_rows if self._is_padded else 1 / real_rows
            return jax.grad(self.loss, has_aux=True)(networks, taken, share, knobs)

        def add_pass(sums: Any, rows: Array) -> tuple[Any, None]:
            return optax.tree.add(sums, one_pass(rows)), None

        passes = rows.reshape(self._pass_count(len(rows)), -1)
        if len(passes) == 1:
            return one_pass(rows)
        zeros = optax.tree.zeros_like(jax.eval_shape(one_pass, passes[0]))
        return jax.lax.scan(add_pass, zeros, passes)[0]

    def _pass_count(self, rows: int) -> int:
        """Return the most equal passes, of whole windows, with `rows_per_pass` rows or more."""
        return equal_parts(rows // self.minibatches.window, most=rows // self.rows_per_pass)

    def _local_rows(self, column: Array) -> Array:
        """Pad a column of the whole batch, and return this device's share of it."""
        padding = self.minibatches.padded_size - self.minibatches.size
        return self.mesh.local_share(jnp.pad(column, (0, padding)))

    @property
    def _is_padded(self) -> bool:
        return self.minibatches.padded_size > self.minibatches.size


def _networks(state: TrainState) -> Networks:
    return state.actor, state.critic and state.critic.critic


def _take(column: Array, rows: Array) -> Array:
    return column.at[rows].get(mode="promise_in_bounds")

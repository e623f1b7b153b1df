"""PPO on CartPole as one plain JAX loop: python -m benchmarks.bare_jax '<json>'

It does podrace's work: separate networks, normalised observations, values at time limits, a clipped
objective, and Adam after a gradient clip. It checks nothing, and logs and saves nothing.
"""

import json
import sys
import time
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import optax

from podrace.envs.jax_envs.classic import CartPole

Layers = list[tuple[jax.Array, jax.Array]]
_UPDATES_PER_CALL = 4


def make_layers(key: jax.Array, widths: list[int], last_gain: float) -> Layers:
    gains = [2**0.5] * (len(widths) - 2) + [last_gain]
    keys = jax.random.split(key, len(gains))
    return [
        (jax.nn.initializers.orthogonal(gain)(key, shape), jnp.zeros(shape[1]))
        for key, gain, shape in zip(keys, gains, pairwise(widths), strict=True)
    ]


def apply(layers: Layers, x: jax.Array) -> jax.Array:
    for weight, bias in layers[:-1]:
        x = jnp.tanh(x @ weight + bias)
    weight, bias = layers[-1]
    return x @ weight + bias


class BarePPO:
    def __init__(self, job: dict[str, Any]) -> None:
        self.job = job
        self.env = CartPole()
        self.adam = optax.chain(
            optax.clip_by_global_norm(0.5), optax.adam(job["learning_rate"], eps=1e-5)
        )

    def begin(self, key: jax.Array) -> tuple[Any, ...]:
        key, actor_key, critic_key, env_key = jax.random.split(key, 4)
        hidden = self.job["hidden"]
        weights = (
            make_layers(actor_key, [4, *hidden, 2], 0.01),
            make_layers(critic_key, [4, *hidden, 1], 1.0),
        )
        keys = jax.random.split(env_key, self.job["envs"])
        envs = jax.vmap(self.env.reset, (0, None))(keys, self.env.default_params)
        moments = jnp.zeros(()), jnp.zeros(4), jnp.ones(4)
        return key, weights, self.adam.init(weights), moments, envs

    def update(self, carry: tuple[Any, ...], _: None) -> tuple[tuple[Any, ...], jax.Array]:
        job = self.job
        key, weights, adam, (rounds, mean, variance), envs = carry
        key, rollout_key, shuffle_key = jax.random.split(key, 3)

        def normalise(obs: jax.Array) -> jax.Array:
            return jnp.clip((obs - mean) * jax.lax.rsqrt(variance + 1e-8), -10, 10)

        def step(envs: Any, key: jax.Array) -> tuple[Any, Any]:
            obs, states = envs
            keys = jax.random.split(key, job["envs"] + 1)
            logits = jax.nn.log_softmax(apply(weights[0], normalise(obs)))
            action = jax.random.categorical(keys[0], logits)
            log_prob = jnp.take_along_axis(logits, action[:, None], 1)[:, 0]
            *envs, reward, terminated, truncated, info = jax.vmap(self.env.step, (0, 0, 0, None))(
                keys[1:], states, action, self.env.default_params
            )
            return tuple(envs), (
                obs,
                action,
                log_prob,
                reward,
                terminated,
                truncated,
                info["final_observation"],
            )

        envs, steps = jax.lax.scan(step, envs, jax.random.split(rollout_key, job["length"]))
        obs, action, log_prob, reward, terminated, truncated, next_obs = steps
        value, next_value = (apply(weights[1], normalise(x))[..., 0] for x in (obs, next_obs))
        errors = reward + job["gamma"] * ~terminated * next_value - value
        decays = job["gamma"] * job["gae_lambda"] * ~(terminated | truncated)
        _, advantage = jax.lax.scan(
            lambda later, row: (row[0] + row[1] * later,) * 2,
            jnp.zeros(job["envs"]),
            (errors, decays),
            reverse=True,
        )
        standardised = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        batch = normalise(obs), action, log_prob, standardised, value + advantage
        weights, adam = self.learn(
            weights, adam, jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), batch), shuffle_key
        )

        share, delta = 1 / (rounds + 1), obs.mean((0, 1)) - mean
        variance = (1 - share) * (variance + share * delta**2) + share * obs.var((0, 1))
        mean_length = reward.size / jnp.maximum(1, (terminated | truncated).sum())
        return (key, weights, adam, (rounds + 1, mean + share * delta, variance), envs), mean_length

    def learn(self, weights: Any, adam: Any, batch: Any, key: jax.Array) -> tuple[Any, Any]:
        job = self.job

        def loss(weights: Any, minibatch: Any) -> jax.Array:
            obs, action, old_log_prob, advantage, target = minibatch
            logits = jax.nn.log_softmax(apply(weights[0], obs))
            ratio = jnp.exp(jnp.take_along_axis(logits, action[:, None], 1)[:, 0] - old_log_prob)
            clipped = jnp.clip(ratio, 1 - job["clip_range"], 1 + job["clip_range"])
            surrogate = jnp.minimum(ratio * advantage, clipped * advantage).mean()
            entropy = -(jnp.exp(logits) * logits).sum(1).mean()
            value_loss = jnp.mean((apply(weights[1], obs)[:, 0] - target) ** 2)
            return 0.5 * value_loss - surrogate - job["entropy_coef"] * entropy

        def gradient_step(carry: Any, rows: jax.Array) -> tuple[Any, None]:
            weights, adam = carry
            gradient = jax.grad(loss)(weights, jax.tree.map(lambda x: x[rows], batch))
            changes, adam = self.adam.update(gradient, adam)
            return (optax.apply_updates(weights, changes), adam), None

        size = job["envs"] * job["length"]
        orders = jax.vmap(lambda key: jax.random.permutation(key, size))(
            jax.random.split(key, job["epochs"])
        )
        return jax.lax.scan(
            gradient_step, (weights, adam), orders.reshape(-1, job["minibatch_size"])
        )[0]


def main(job: dict[str, Any]) -> dict[str, float]:
    ppo = BarePPO(job)
    run = jax.jit(
        lambda carry: jax.lax.scan(ppo.update, carry, length=_UPDATES_PER_CALL), donate_argnums=0
    )
    carry = jax.jit(ppo.begin)(jax.random.key(job["seed"]))
    for _ in range(2):
        carry, lengths = jax.block_until_ready(run(carry))
    started, calls = time.perf_counter(), 0
    while time.perf_counter() - started < job["seconds"]:
        carry, lengths = jax.block_until_ready(run(carry))
        calls += 1
    steps = calls * _UPDATES_PER_CALL * job["envs"] * job["length"]
    return {
        "steps_per_second": steps / (time.perf_counter() - started),
        "mean_length": float(lengths[-1]),
    }


if __name__ == "__main__":
    print(json.dumps(main(json.loads(sys.argv[1]))))

"""Helpers for tests that drive a learner directly, without a run. Importing this loads JAX."""

import jax
import numpy as np
from gymnasium import spaces

from podrace.algorithms.base import LearnerSetup
from podrace.config.schema import NetworkConfig
from podrace.core.learner import digest
from podrace.core.seeding import RandomStreams
from podrace.core.transitions import Transitions
from podrace.extend.envs import role_spec
from podrace.nets.model import ModelSpec

SPEC = role_spec(spaces.Box(-np.inf, np.inf, (2,)), spaces.Discrete(3))


def model_spec(spec=SPEC, **network):
    """By default, describe linear networks on raw observations."""
    config = NetworkConfig(**{"hidden": [], "normalize_observations": False} | network)
    return ModelSpec("agent", spec, config, seed=0)


def learner_setup(model, settings, rows, *, env_steps=None, devices=1, demos=None):
    """Describe a run whose rounds have `rows` transitions. By default it has one round."""
    return LearnerSetup(
        blueprint=model,
        settings=settings,
        envs=rows,
        rollout_length=1,
        streams=RandomStreams(0),
        devices=jax.devices()[:devices],
        env_steps=env_steps or rows,
        demos=demos or {},
    )


def make_transitions(*, obs, action, reward, terminated, cut, cut_obs, **others):
    """By default the rows are consecutive steps of one agent, under version 0."""
    zeros = np.zeros(len(reward), int)
    tick = others.get("tick", np.arange(len(reward)))
    defaults = {
        "env": zeros,
        "slot": zeros,
        "tick": tick,
        "next_tick": tick + 1,
        "version": zeros,
        "log_prob": np.full(action.shape, -1, np.float32),
        "truncated": zeros.astype(bool),
    }
    return Transitions(
        obs=obs,
        action=action,
        reward=reward,
        terminated=terminated,
        cut=cut,
        cut_obs=cut_obs,
        **defaults | others,
    )


def random_transitions(envs, terminated, rng, first_tick=0):
    """Make steps of `SPEC`. Each env's last row is cut. Importances fall on both sides of 1."""
    env = np.array(envs)
    terminated = np.array(terminated, bool)
    rows = len(envs)
    cut = terminated | np.append(np.diff(env) != 0, True)
    obs = rng.normal(size=(rows, 2)).astype(np.float32)
    return make_transitions(
        env=env,
        tick=first_tick + np.arange(rows) - np.searchsorted(env, env),
        obs={"": obs},
        action=rng.integers(3, size=(rows, 1)).astype(np.float32),
        log_prob=np.log(rng.uniform(0.1, 0.7, (rows, 1)), dtype=np.float32),
        reward=rng.normal(size=rows) * 2,
        terminated=terminated,
        cut=cut,
        cut_obs={"": obs[cut]},
    )


def head(learner, network):
    """Return the last layer of a saved network as one matrix, with its bias as the last row."""
    weights = learner.save().weights
    parts = [weights[f"{network}.head.weight"], weights[f"{network}.head.bias"]]
    return np.vstack(parts).astype(float)


def state_digest(learner):
    return digest(learner.save()._asdict())


def plain_adam(objective, weights, rate, steps, max_norm=np.inf, epsilon=1e-5):
    """Minimise by central differences, with Adam written out from its paper."""
    first = second = 0.0
    nudges = np.eye(weights.size).reshape(-1, *weights.shape) * 1e-6
    for step in range(1, steps + 1):
        differences = [objective(weights + nudge) - objective(weights - nudge) for nudge in nudges]
        gradient = np.reshape(differences, weights.shape) / 2e-6
        gradient *= min(1, max_norm / np.linalg.norm(gradient))
        first = 0.9 * first + 0.1 * gradient
        second = 0.999 * second + 0.001 * gradient**2
        scale = np.sqrt(second / (1 - 0.999**step)) + epsilon
        weights = weights - rate * first / (1 - 0.9**step) / scale
    return weights

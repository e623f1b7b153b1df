"""The fixed workloads, as podrace's settings and as a peer's job."""

from typing import Any

from podrace.config.algorithms import PPOConfig
from podrace.config.layers import python_layer, target_layer
from podrace.config.resolve import resolve


def throughput_settings(width: int, env: str = "CartPole-v1") -> dict[str, Any]:
    """Return the workload W64 or W256. With no KL limit, every update does all its steps."""
    return {
        "env": env,
        "recipe": False,
        "algorithm": {"learning_rate": 3e-4, "epochs": 4, "minibatch_size": 2048, "kl_limit": None},
        "network": {"hidden": [width, width]},
        "rollout": {"envs": 128, "length": 64, "groups": 2},
        "stop": {"steps": 10**8},
    }


PONG = {"env": "ALE/Pong-v5", "stop": {"steps": 10**7}}
TAG = {
    "env": "pettingzoo:mpe/simple_tag-v4",
    "algorithm": {"learning_rate": 3e-4, "epochs": 4, "minibatch_size": 1024, "kl_limit": None},
    "self_play": {"opponents": "latest"},
    "rollout": {"envs": 32, "length": 64},
    "stop": {"steps": 10**7},
}


def as_peer_job(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the peer's job that matches these settings and the env's recipe."""
    config = resolve([target_layer(settings["env"]), python_layer("settings", settings)]).config
    ppo = config.algorithm
    assert isinstance(ppo, PPOConfig)
    return {
        "env": config.env.id,
        "seed": config.seed,
        "envs": config.rollout.envs,
        "length": config.rollout.length,
        "minibatch_size": ppo.minibatch_size,
        "epochs": ppo.epochs,
        "hidden": list(config.network.hidden),
        "learning_rate": ppo.learning_rate.start,
        "gamma": ppo.gamma,
        "gae_lambda": ppo.gae_lambda,
        "clip_range": ppo.clip_range.start,
        "entropy_coef": ppo.entropy_coef.start,
    }


def recipe_as_peer_job(env: str) -> dict[str, Any]:
    """Return the peer's job that trains to a score with podrace's recipe for an env."""
    config = resolve([target_layer(env)]).config
    assert isinstance(config.algorithm, PPOConfig)
    return as_peer_job({"env": env}) | {
        "steps": config.stop.steps,
        "decay_steps": config.stop.steps,
        "normalize_observations": config.network.normalize_observations,
        "normalize_rewards": config.algorithm.normalize_rewards,
        "activation": config.network.activation,
        "kl_limit": config.algorithm.kl_limit,
    }


_ZOO_DEFAULTS = {
    "steps": 10**6,
    "hidden": [64, 64],
    "learning_rate": 3e-4,
    "clip_range": 0.2,
    "entropy_coef": 0.0,
}


def _zoo_job(env: str, **settings: Any) -> dict[str, Any]:
    return {"env": env, **_ZOO_DEFAULTS, **settings}


ZOO = {
    job["env"]: job
    for job in [
        _zoo_job(
            "CartPole-v1",
            envs=8,
            length=32,
            minibatch_size=256,
            epochs=20,
            learning_rate=1e-3,
            gamma=0.98,
            gae_lambda=0.8,
            steps=100_000,
            decay_steps=100_000,
            decay_clip=True,
        ),
        _zoo_job(
            "Acrobot-v1",
            envs=16,
            length=256,
            minibatch_size=64,
            epochs=4,
            gamma=0.99,
            gae_lambda=0.94,
            normalize_observations=True,
            normalize_rewards=True,
        ),
        _zoo_job(
            "LunarLander-v3",
            envs=16,
            length=1024,
            minibatch_size=64,
            epochs=4,
            gamma=0.999,
            gae_lambda=0.98,
            entropy_coef=0.01,
        ),
    ]
}
"""The PPO recipes of RL Baselines3 Zoo."""

TARGETS = {"CartPole-v1": 475, "Acrobot-v1": -100, "LunarLander-v3": 200, "Pendulum-v1": -200}

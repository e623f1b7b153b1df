"""The fixed workloads, as podrace's settings and as a peer's job."""

from typing import Any

from podrace.config.layers import python_layer, target_layer
from podrace.config.resolve import resolve


def throughput_settings(width: int, env: str = "CartPole-v1") -> dict[str, Any]:
    """W64 and W256. The KL limit is off, so that every update does all its gradient steps."""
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
    """Translate what podrace would run, recipe included."""
    config = resolve([target_layer(settings["env"]), python_layer("settings", settings)]).config
    ppo = config.algorithm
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
    config = resolve([target_layer(env)]).config
    return as_peer_job({"env": env}) | {
        "steps": config.stop.steps,
        "decay_steps": config.stop.steps,
        "normalize_observations": config.network.normalize_observations,
        "normalize_rewards": config.algorithm.normalize_rewards,
        "activation": config.network.activation,
        "kl_limit": config.algorithm.kl_limit,
    }


def _zoo(
    env: str, envs: int, length: int, minibatch_size: int, epochs: int, **rest: Any
) -> dict[str, Any]:
    sizes = {"envs": envs, "length": length, "minibatch_size": minibatch_size, "epochs": epochs}
    usual = {"hidden": [64, 64], "learning_rate": 3e-4, "clip_range": 0.2, "entropy_coef": 0.0}
    return {"env": env, "steps": 10**6, **sizes, **usual, **rest}


ZOO = {
    job["env"]: job
    for job in [
        _zoo(
            "CartPole-v1",
            8,
            32,
            256,
            20,
            learning_rate=1e-3,
            gamma=0.98,
            gae_lambda=0.8,
            steps=100_000,
            decay_steps=100_000,
            decay_clip=True,
        ),
        _zoo(
            "Acrobot-v1",
            16,
            256,
            64,
            4,
            gamma=0.99,
            gae_lambda=0.94,
            normalize_observations=True,
            normalize_rewards=True,
        ),
        _zoo("LunarLander-v3", 16, 1024, 64, 4, gamma=0.999, gae_lambda=0.98, entropy_coef=0.01),
    ]
}
"""The PPO recipes of RL Baselines3 Zoo."""

TARGETS = {"CartPole-v1": 475, "Acrobot-v1": -100, "LunarLander-v3": 200, "Pendulum-v1": -200}

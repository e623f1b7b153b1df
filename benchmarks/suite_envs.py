"""The envs of `benchmarks.suite`, each with its target and the peers' best known settings.

Those settings are data from the RL Baselines3 Zoo. Where it has none, they are the defaults.
"""

import itertools
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

FMU_FILE = "<pendulum.fmu>"
"""Stands for the example FMU, which the benchmark builds."""
_HERE = "benchmarks.suite_envs"


class Case(NamedTuple):
    env: Any
    target: float | None
    """None is `spread_target`."""
    zoo: dict[str, Any] | None
    """None if the peers cannot train this kind of env."""
    settings: dict[str, Any] = {}  # noqa: RUF012
    """The rest of the task's description."""


def pendulum_without_velocity() -> gymnasium.Env[Any, Any]:
    space = spaces.Box(-1, 1, (2,), np.float32)
    env = gymnasium.make("Pendulum-v1")
    return gymnasium.wrappers.TransformObservation(env, lambda obs: obs[:2], space)


def spread_target(episodes: int = 200) -> float:
    """Return three quarters of the way from random play to a script that assigns the landmarks."""
    from mpe2 import simple_spread_v4

    env = simple_spread_v4.parallel_env()
    rng = np.random.default_rng(0)

    def at_random(obs: dict[str, Any]) -> dict[str, int]:
        return {agent: int(rng.integers(5)) for agent in obs}

    def scripted(obs: dict[str, Any]) -> dict[str, int]:
        offsets = np.array([row[4:10].reshape(3, 2) for row in obs.values()])
        distances = np.linalg.norm(offsets, axis=2)
        order = min(itertools.permutations(range(3)), key=lambda o: distances[range(3), o].sum())
        pushes = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])
        actions = {}
        for index, (agent, row) in enumerate(obs.items()):
            error = offsets[index, order[index]] - 0.3 * row[:2]
            actions[agent] = int(np.linalg.norm(error - 0.1 * pushes, axis=1).argmin())
        return actions

    def mean_return(policy: Any) -> float:
        total = 0.0
        for seed in range(episodes):
            obs, _ = env.reset(seed=seed)
            while env.agents:
                obs, rewards, *_ = env.step(policy(obs))
                total += float(np.mean(list(rewards.values())))
        return total / episodes

    return round(0.25 * mean_return(at_random) + 0.75 * mean_return(scripted), 1)


_MUJOCO = {"algorithm": "SAC", "learning_starts": 10_000}
_DQN = {"algorithm": "DQN", "batch_size": 128, "policy_kwargs": {"net_arch": [256, 256]}}
_PPO = {"algorithm": "PPO"}
_SLOW_PENDULUM = {
    "id": FMU_FILE,
    "kwargs": {
        "inputs": {"torque": [-2, 2]},
        "outputs": ["cos_angle", "sin_angle", "speed"],
        "reward": "reward",
        "control_period": 0.05,
        "stop_time": 10,
        "start": {"burn_s": 0.02},
    },
}
_PENDULUM_STARTS = {
    "start_angle": {"uniform": [-3.1416, 3.1416]},
    "start_speed": {"uniform": [-1, 1]},
}

SUITE = {
    "LunarLander": Case(
        "LunarLander-v3",
        200,
        _PPO
        | {"envs": 16, "n_steps": 1024, "batch_size": 64, "n_epochs": 4}
        | {"gae_lambda": 0.98, "gamma": 0.999, "ent_coef": 0.01},
    ),
    "MountainCar": Case(
        "MountainCar-v0",
        -110,
        _DQN
        | {"steps": 120_000, "learning_rate": 4e-3, "buffer_size": 10_000, "gamma": 0.98}
        | {"learning_starts": 1000, "target_update_interval": 600, "train_freq": 16}
        | {"gradient_steps": 8, "exploration_fraction": 0.2, "exploration_final_eps": 0.07},
    ),
    "MountainCarContinuous": Case(
        "MountainCarContinuous-v0",
        90,
        {"algorithm": "SAC", "buffer_size": 50_000, "batch_size": 512, "ent_coef": 0.1}
        | {"train_freq": 32, "gradient_steps": 32, "gamma": 0.9999, "tau": 0.01}
        | {"learning_starts": 0, "use_sde": True}
        | {"policy_kwargs": {"log_std_init": -3.67, "net_arch": [64, 64]}},
    ),
    "Taxi": Case("Taxi-v4", 7.5, _PPO),
    "Hopper": Case("Hopper-v5", 2500, _MUJOCO),
    "Walker2d": Case("Walker2d-v5", 3000, _MUJOCO),
    "HalfCheetah": Case("HalfCheetah-v5", 5000, _MUJOCO),
    "BipedalWalker": Case(
        "BipedalWalker-v3",
        290,
        {"algorithm": "SAC", "learning_rate": 7.3e-4, "buffer_size": 300_000, "gamma": 0.98}
        | {"tau": 0.02, "train_freq": 64, "gradient_steps": 64, "learning_starts": 10_000}
        | {"use_sde": True, "policy_kwargs": {"log_std_init": -3, "net_arch": [400, 300]}},
    ),
    "Swimmer": Case(
        "Swimmer-v5",
        250,
        _PPO
        | {"normalize": True, "envs": 4, "n_steps": 1024, "batch_size": 256}
        | {"gamma": 0.9999, "learning_rate": 6e-4, "gae_lambda": 0.98},
    ),
    "FetchReach": Case(
        "gymnasium_robotics:FetchReach-v4",
        -2.5,
        {"algorithm": "SAC", "normalize": True, "hindsight": True, "gamma": 0.95}
        | {"learning_rate": 1e-3, "learning_starts": 1000}
        | {"policy_kwargs": {"net_arch": [64, 64]}},
    ),
    "DoorKey": Case(
        "minigrid:MiniGrid-DoorKey-5x5-v0",
        0.95,
        _PPO
        | {"wrapper": "minigrid.wrappers:FlatObsWrapper", "normalize": True, "envs": 8}
        | {"n_steps": 128, "learning_rate": 2.5e-4},
    ),
    "RepeatPrevious": Case("popgym:popgym-RepeatPreviousEasy-v0", 0.9, _PPO),
    "Pendulum without velocity": Case(f"{_HERE}:pendulum_without_velocity", -250, _PPO),
    "highway": Case("highway_env:highway-fast-v0", 27, _PPO),
    "FMU pendulum, 20 ms": Case(_SLOW_PENDULUM, -200, None, {"parameters": _PENDULUM_STARTS}),
    "simple_spread": Case("pettingzoo:simple_spread", None, None),
}

HELD_OUT = {
    "InvertedDoublePendulum": Case("InvertedDoublePendulum-v5", 9100, None),
    "Reacher": Case("Reacher-v5", -5, None),
    "FrozenLake 8x8": Case("FrozenLake8x8-v1", 0.8, None),
    "PointMaze": Case("gymnasium_robotics:PointMaze_UMaze-v3", 150, None),
    "LavaGap": Case("minigrid:MiniGrid-LavaGapS7-v0", 0.9, None),
    "PositionOnlyCartPole": Case("popgym:popgym-PositionOnlyCartPoleEasy-v0", 0.95, None),
}
"""No choice of podrace's was tuned on these."""

"""Chooses a learner and its settings for a task.

The time to a score is the steps needed, times the cost of the env and the learner for each. PPO
costs almost nothing for a step, and needs many. A replay learner needs several times fewer. The
numbers here were tuned on the envs of benchmarks/suite.py.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from podrace.config.algorithms import ALGORITHMS
from podrace.planning.task import Task

_MANY_ENVS = 64
"""With this many decisions in each step, a replay learner would be far slower than the envs."""
_UPDATES_PER_TRANSITION = {"low": 0.25, "medium": 1.0, "high": 2.0}
_MOST_REPLAY_BYTES = 1e9
_SHORT_EPISODE = 30
_SHORT_HORIZON_GAMMA = 0.9
_LONG_HORIZON_GAMMA = 0.998
"""Beyond this, a round must be long, or the returns would rest on the critic alone."""


class Choice(NamedTuple):
    """A learner, in the few terms in which podrace chooses and changes it."""

    algorithm: str
    gamma: float
    frames: int = 1
    is_recurrent: bool = False
    explores_more: bool = False


def choose_learner(task: Task, given: Mapping[str, Any]) -> tuple[Choice, str]:
    """Return the first choice and its reason. `given` holds the settings that the user has set."""
    algorithm, reason = _choose_algorithm(task, given)
    return Choice(algorithm, _choose_gamma(task, algorithm)), reason


def replay_learner_for(task: Task, given: Mapping[str, Any]) -> str | None:
    """Return the replay learner that could learn this task with these settings, if any."""
    if task.roles != 1 or task.has_rivals or task.has_teammates or not task.is_bounded:
        return None
    # A simulator may yet show roles with other actions, which dqn could not take.
    if not task.continuous and task.many_matches:
        return None
    name = "fast_sac" if task.continuous else "dqn"
    settings, network = ALGORITHMS[name].settings, given.get("network", {})
    if given.get("algorithm", {}).keys() - settings.model_fields.keys():
        return None
    if any(network.get(key) is False and settings.NETWORK.get(key) for key in network):
        return None
    return None if given.get("layout", {}).get("learners", 1) > 1 else name


def _choose_algorithm(task: Task, given: Mapping[str, Any]) -> tuple[str, str]:
    network, replay = given.get("network", {}), replay_learner_for(task, given)
    if replay and (network.get("q_values") or network.get("squash")):
        return replay, "the network is one of its own"
    if task.has_rivals:
        name = "poca" if task.many_matches and task.has_teammates else "ppo"
        return name, "the teams play each other, so old experience soon misleads"
    if task.has_teammates:
        if task.many_matches:
            return "poca", "the agents play in groups, and share their rewards"
        return "ppo", "the agents cooperate, and those of a role share one policy"
    if task.is_written_in_jax:
        return "ppo", "the env is written in JAX, so steps cost almost nothing"
    if not replay:
        return "ppo", "it suits any actions and any number of roles"
    if task.has_images and task.step_cost != "high":
        return "ppo", "replaying images would cost far more than new steps do"
    if task.step_cost != "low":
        return replay, "the env is slow, so each step is replayed many times"
    if (task.fixed_envs or 1) * task.agents >= _MANY_ENVS:
        return "ppo", "so many cheap steps come at once that replay would hold them up"
    if task.has_goals:
        return replay, "the env has goals, so hindsight replay can learn from failures"
    if task.continuous and not task.has_choices:
        return replay, "continuous control needs several times fewer steps with replay"
    return "ppo", "steps are cheap and the actions are discrete"


def _choose_gamma(task: Task, algorithm: str) -> float:
    """Look about a fifth of an episode ahead, as TD-MPC2 does (Hansen et al., arXiv:2310.16828)."""
    if task.episode_limit is None or task.has_rivals:
        return 0.99
    if task.episode_limit <= _SHORT_EPISODE:
        return _SHORT_HORIZON_GAMMA
    if not task.continuous:
        return 0.995 if task.episode_limit >= 500 and algorithm != "dqn" else 0.99
    return round(min(max(1 - 5 / task.episode_limit, 0.95), 0.99), 4)


def settings_of(choice: Choice, task: Task, first_step: int = 0) -> dict[str, Any]:
    """Return the `algorithm`, `network` and `rollout` of a learner that begins at `first_step`.

    Each schedule has a length of its own, so none depends on the run's.
    """
    replays = choice.algorithm in ("fast_sac", "dqn")
    algorithm, network, rollout = (_replay_settings if replays else _ppo_settings)(choice, task)
    for value in algorithm.values():
        if isinstance(value, dict) and "start" in value:
            value["from_step"] = first_step
    if choice.is_recurrent:
        network["memory"] = "gru"
    elif choice.frames > 1:
        network["frame_stack"] = choice.frames
    algorithm |= {"name": choice.algorithm, "gamma": choice.gamma}
    return {"algorithm": algorithm, "network": network, "rollout": rollout}


_Sections = tuple[dict[str, Any], dict[str, Any], dict[str, Any]]


def _ppo_settings(choice: Choice, task: Task) -> _Sections:
    algorithm: dict[str, Any] = {
        "learning_rate": {"start": 1.5e-3, "end": 3e-4, "steps": 1_000_000},
        "gae_lambda": 0.98 if choice.gamma > 0.99 else 0.95,
        "entropy_coef": 0.01 if task.has_choices else 0.0,
    }
    network: dict[str, Any] = {}
    batch = 1024
    if task.has_images:
        algorithm |= {"learning_rate": 5e-4, "epochs": 4, "gae_lambda": 0.95}
        network = {"hidden": [], "shared_critic": True}
    elif task.has_rivals or task.has_teammates:
        network = {"hidden": [128, 128], "activation": "relu" if task.has_rivals else "tanh"}
    if task.has_rivals or task.has_teammates:
        algorithm |= {"epochs": 4 if task.has_rivals else 8, "minibatch_size": 512}
        batch = 2048
    if task.has_teammates and not (task.has_rivals or task.many_matches or task.has_images):
        # The teammates' exploration is noise in each agent's return. A large batch averages it out,
        # and over a short horizon the critic can stand in for most of it.
        batch = 8192 if task.step_cost == "low" else batch
        if choice.gamma <= _SHORT_HORIZON_GAMMA:
            algorithm["gae_lambda"] = 0.6
    if task.has_rivals and task.has_choices:
        algorithm["entropy_coef"] = 0.05
    if choice.explores_more:
        algorithm |= {"entropy_coef": 0.03 if task.has_choices else 0.01, "rnd": {}}
    if task.is_written_in_jax:  # Its sizes depend on the device. See jax_defaults.py.
        return algorithm, network, {}
    if choice.gamma > _LONG_HORIZON_GAMMA and not task.fixed_envs:
        algorithm["learning_rate"] = {"start": 1e-3, "end": 3e-4, "steps": 2_000_000}
        return algorithm, network, {"envs": 8, "length": 256}
    decisions = (task.fixed_envs or 16) * task.agents
    return algorithm, network, {"length": max(32, batch // decisions)}


def _replay_settings(choice: Choice, task: Task) -> _Sections:
    ratio = _UPDATES_PER_TRANSITION["low" if task.has_images else task.step_cost]
    is_cheap = task.step_cost == "low"
    row_bytes = task.observation_bytes * (1 + 4 * (choice.frames - 1))
    algorithm: dict[str, Any] = {
        "updates_per_transition": ratio,
        "warmup": 2000 if is_cheap else 500,
        "replay_size": min(1_000_000, int(_MOST_REPLAY_BYTES // max(1, row_bytes))),
    }
    if choice.algorithm == "dqn":
        steps = round(2500 / ratio) * (10 if choice.explores_more else 1)
        algorithm["epsilon"] = {"start": 1.0, "end": 0.05, "steps": steps}
    else:
        steps = round(250_000 / ratio)
        algorithm["learning_rate"] = {"start": 2e-3, "end": 1e-4, "steps": steps}
        if choice.explores_more:
            algorithm["continuous_entropy"] = 0.0
    if choice.explores_more:
        algorithm["rnd"] = {}
    round_transitions = 128 if is_cheap else 64
    decisions = (task.fixed_envs or 8) * task.agents
    return algorithm, {}, {"length": max(4, round_transitions // decisions)}

"""Says what Stable-Baselines3's names and objects are called here, for error messages."""

from typing import Any

from podrace.core.errors import InputError

GUIDE = "See docs/guides/from-stable-baselines3.md."

_SETTINGS = {
    "total_timesteps": "stop.steps",
    "n_timesteps": "stop.steps",
    "n_steps": "rollout.length",
    "n_envs": "rollout.envs",
    "n_epochs": "algorithm.epochs",
    "batch_size": "algorithm.minibatch_size",
    "ent_coef": "algorithm.entropy_coef",
    "vf_coef": "algorithm.value_coef",
    "exploration_fraction": "algorithm.epsilon, a schedule",
    "exploration_final_eps": "the end of algorithm.epsilon",
    "target_update_interval": "algorithm.target_rate",
    "target_entropy": "algorithm.continuous_entropy, for each dimension",
    "target_kl": "algorithm.kl_limit",
    "buffer_size": "algorithm.replay_size",
    "learning_starts": "algorithm.warmup",
    "train_freq": "algorithm.updates_per_transition",
    "gradient_steps": "algorithm.updates_per_transition",
    "tau": "algorithm.target_rate",
    "replay_buffer_class": "algorithm.hindsight",
    "use_sde": "algorithm.held_noise_steps",
    "sde_sample_freq": "algorithm.held_noise_steps",
    "policy_kwargs": "the network section",
    "net_arch": "network.hidden, with network.critic_hidden",
    "activation_fn": "network.activation",
    "log_std_init": "network.initial_std, which is not a logarithm",
    "features_extractor_class": "network.custom",
    "share_features_extractor": "network.shared_critic",
    "lstm_hidden_size": "network.memory_size",
    "n_stack": "network.frame_stack",
    "normalize": "network.normalize_observations, which is on already",
    "policy": "network.encoder, which is chosen from the observation space",
    "device": "layout.devices",
    "verbose": "the argument quiet",
    "progress_bar": "the argument quiet",
    "tensorboard_log": "the run's folder, run_dir",
    "eval_freq": "eval.every_steps",
    "n_eval_episodes": "eval.episodes",
    "eval_env": "eval.env",
    "deterministic": "eval.stochastic, with the opposite meaning",
    "save_freq": "checkpoint.every_steps",
    "reward_threshold": "stop.mean_return",
    "env_kwargs": "env.kwargs",
    "env_wrapper": "env.wrappers",
    "reset_num_timesteps": "podrace.resume",
}
_ALGORITHMS = {
    "td3": "fast_sac",
    "ddpg": "fast_sac",
    "tqc": "fast_sac",
    "crossq": "fast_sac",
    "qrdqn": "dqn",
    "trpo": "ppo",
    "maskableppo": "ppo, which finds action masks by itself",
    "recurrentppo": "ppo, with network.memory",
}


def translate_setting(name: str) -> str:
    """Return a sentence about an unknown key, or nothing if it is not one of theirs."""
    if name not in _SETTINGS:
        return ""
    return f" Stable-Baselines3's {name} is {_SETTINGS[name]} here. {GUIDE}"


def translate_algorithm(name: Any) -> str:
    """`name` may also be an algorithm's class."""
    key = str(getattr(name, "__name__", name)).lower().replace("-", "").replace("_", "")
    if key in _ALGORITHMS:
        return f" The nearest is {_ALGORITHMS[key]}."
    return f" Write its name: {key!r}." if comes_from(name, "stable_baselines3") else ""


def comes_from(value: Any, package: str) -> bool:
    """Whether a class or an object inherits from one of the package's, without importing it."""
    bases = (value if isinstance(value, type) else type(value)).__mro__
    return any(base.__module__.partition(".")[0] == package for base in bases)


def refuse_sb3_callback(callback: Any) -> None:
    if comes_from(callback, "stable_baselines3"):
        name = getattr(callback, "__name__", type(callback).__name__)
        raise InputError(
            f"{name} is a callback of Stable-Baselines3. podrace calls a plain function after "
            "each round, with a Progress that has .metrics, .policy, .save() and .stop(). "
            f"Evaluation and checkpoints are the settings eval and checkpoint. {GUIDE}"
        )

"""The command line of `mlagents-learn`. Each flag stands for a setting of its YAML file."""

import argparse

_VALUE_HELP = {
    "env_settings": {
        "env_path": "The Unity build to launch. With none, podrace waits for the Editor.",
        "num_envs": "How many copies of the build to run.",
        "num_areas": "Training areas in each, for a scene that has a TrainingAreaReplicator.",
        "base_port": "The first build's port. By default, free ports are found.",
        "seed": "The seed of every random stream. By default, one is drawn.",
        "timeout_wait": "Seconds to wait for a player to start, and for each of its steps.",
        "max_lifetime_restarts": "How often each player may be restarted. -1 for no limit.",
        "restarts_rate_limit_n": "How often within the period. -1 for no limit.",
        "restarts_rate_limit_period_s": "That period, in seconds.",
    },
    "engine_settings": {
        "width": "Of a player's window.",
        "height": "Of a player's window.",
        "quality_level": "Unity's quality level.",
        "time_scale": "Unity's Time.timeScale.",
        "target_frame_rate": "Unity's Application.targetFrameRate.",
        "capture_frame_rate": "Unity's Time.captureFramerate.",
    },
    "checkpoint_settings": {
        "run_id": "Names the run's folder.",
        "results_dir": "Holds the runs' folders.",
        "initialize_from": "The run whose weights a new one starts from.",
    },
    "torch_settings": {"device": "cpu, cuda or cuda:N."},
}
_SWITCH_HELP = {
    "engine_settings": {
        "no_graphics": "Run without rendering, and so without cameras.",
        "no_graphics_monitor": "Render only in the first player.",
    },
    "checkpoint_settings": {
        "resume": "Continue the run.",
        "force": "Replace the run, if there is one.",
        "inference": "Play the run's agents until stopped, and learn nothing.",
        "load_model": argparse.SUPPRESS,
        "train_model": argparse.SUPPRESS,
    },
}
_FLAG_NAMES = {
    "env_path": "env",
    "device": "torch_device",
    "load_model": "load",
    "train_model": "train",
}
_PODRACE_VALUE_HELP = {
    "layout.workers": "podrace's worker processes, or auto.",
    "layout.devices": "podrace's actor and learner devices, such as a0_l1.",
}


def flag_of(setting: str) -> str:
    """Return the flag for a setting's dotted name: `--num-envs` for `env_settings.num_envs`."""
    key = setting.rpartition(".")[2]
    return "--" + _FLAG_NAMES.get(key, key).replace("_", "-")


def _by_dotted_name(sections: dict[str, dict[str, str]]) -> dict[str, str]:
    return {
        f"{section}.{key}": text
        for section, texts in sections.items()
        for key, text in texts.items()
    }


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of `podrace-learn`.

    Its result holds only the flags that were used, each as text under its setting's dotted name.
    """
    parser = argparse.ArgumentParser(
        "podrace-learn",
        description="Train Unity ML-Agents behaviors, from the files and flags of mlagents-learn.",
        argument_default=argparse.SUPPRESS,
    )
    parser.add_argument("config", nargs="?", default=None, help="An ML-Agents YAML file.")
    values = _by_dotted_name(_VALUE_HELP) | _PODRACE_VALUE_HELP
    switches = _by_dotted_name(_SWITCH_HELP) | {"debug": "Show the players' output."}
    for setting, text in values.items():
        parser.add_argument(flag_of(setting), dest=setting, metavar="X", help=text)
    for setting, text in switches.items():
        parser.add_argument(flag_of(setting), dest=setting, action="store_true", help=text)
    parser.add_argument(
        "--deterministic", action="store_true", help="With --inference, take the likeliest actions."
    )
    parser.add_argument(
        "--auto",
        action="store_true",
        help="Let podrace choose the learner, in place of each trainer_type and its settings.",
    )
    for framework in ("--torch", "--tensorflow"):
        parser.add_argument(framework, action="store_true", help=argparse.SUPPRESS)
    parser.add_argument(
        "--set",
        action="append",
        metavar="KEY=VALUE",
        help="Any setting of ML-Agents or of podrace, such as behaviors.Ball.max_steps=1e6.",
    )
    parser.add_argument(
        "--env-args",
        dest="env_settings.env_args",
        nargs=argparse.REMAINDER,
        help="All that follows goes to the build.",
    )
    return parser

"""The arguments and flags that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from podrace.config.layers import Layer

Target = Annotated[
    str,
    typer.Argument(
        metavar="TARGET",
        help="A YAML file, Gymnasium id, file.py:function, module:function, envpool:ID, jax:ID, "
        "pettingzoo:ID, openspiel:NAME, unity:PATH or godot:PATH. The YAML may be ML-Agents'.",
    ),
]
RunDir = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Any setting, such as algorithm.gamma=0.999."),
]
Steps = Annotated[str | None, typer.Option(metavar="N", help="Stop at this many env steps in all.")]
TargetReturn = Annotated[
    str | None, typer.Option(metavar="R", help="Stop when the mean return reaches this.")
]
Workers = Annotated[
    str | None, typer.Option(metavar="N|auto", help="Worker processes. 0 runs in this process.")
]
Devices = Annotated[
    str | None,
    typer.Option(metavar="a0_l12", help="Actor and learner devices, or 1gpu, cpu or auto."),
]
Algorithm = Annotated[
    str | None, typer.Option("--algo", metavar="NAME", help="Such as auto, ppo, fast_sac or dqn.")
]
Seed = Annotated[str | None, typer.Option(metavar="S", help="The seed of every random stream.")]
WhichCheckpoint = Annotated[str, typer.Option(metavar="WHICH", help="latest, best or a step.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]

_SETTING_OF_FLAG = {
    "algo": "algorithm.name",
    "seed": "seed",
    "steps": "stop.steps",
    "target_return": "stop.mean_return",
    "window": "stop.window",
    "workers": "layout.workers",
    "devices": "layout.devices",
    "episodes": "eval.episodes",
    "stochastic": "eval.stochastic",
    "against": "eval.against",
}


def flag_layers(assignments: list[str] | None, **flags: Any) -> "list[Layer]":
    """Return a layer for each `--set`, and above them one for each flag that is not None."""
    from podrace.config.layers import assignment_layers, setting_layer

    return assignment_layers(assignments or ()) + [
        setting_layer(f"--{flag.replace('_', '-')}", _SETTING_OF_FLAG[flag], value)
        for flag, value in flags.items()
        if value is not None
    ]

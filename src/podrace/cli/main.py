"""The `podrace` command. Heavy modules load inside the commands, so that `--help` is instant."""

import atexit
import gc
import json
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import podrace
from podrace.core.errors import InputError, PodraceError

if TYPE_CHECKING:
    from podrace.config.layers import Layer

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Target = Annotated[
    str,
    typer.Argument(
        metavar="TARGET",
        help="A YAML file, Gymnasium id, file.py:function, module:function, envpool:ID, jax:ID, "
        "pettingzoo:ID or openspiel:NAME.",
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
Seed = Annotated[str | None, typer.Option(metavar="S", help="The seed of every random stream.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]

_FLAGS = {
    "seed": "seed",
    "steps": "stop.steps",
    "target_return": "stop.mean_return",
    "workers": "layout.workers",
    "devices": "layout.devices",
    "episodes": "eval.episodes",
    "stochastic": "eval.stochastic",
    "against": "eval.against",
}


def _layers(assignments: list[str] | None, **flags: Any) -> "list[Layer]":
    """Flags are read as the settings that they stand for, and beat `--set`."""
    from podrace.config.layers import assignment_layers, setting_layer

    return assignment_layers(assignments or ()) + [
        setting_layer(f"--{flag.replace('_', '-')}", _FLAGS[flag], value)
        for flag, value in flags.items()
        if value is not None
    ]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"podrace {podrace.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Train reinforcement-learning agents, fast, and see where the time goes."""


@app.command()
def train(
    target: Target,
    run_dir: Annotated[
        Path | None, typer.Option(metavar="D", help="A new folder for the run. [default: in runs/]")
    ] = None,
    seed: Seed = None,
    steps: Steps = None,
    target_return: TargetReturn = None,
    workers: Workers = None,
    devices: Annotated[
        str | None,
        typer.Option(metavar="a0_l12", help="Actor and learner devices, or 1gpu, cpu or auto."),
    ] = None,
    init_from: Annotated[
        Path | None,
        typer.Option(metavar="D", help="Start from this run's or checkpoint's weights."),
    ] = None,
    assignments: Assignments = None,
) -> None:
    """Train an agent."""
    from podrace.api.training import start_run
    from podrace.cli.view import choose_display
    from podrace.config.layers import target_layer

    flags = _layers(
        assignments,
        seed=seed,
        steps=steps,
        target_return=target_return,
        workers=workers,
        devices=devices,
    )
    start_run([target_layer(target), *flags], run_dir, init_from, None, choose_display())


@app.command()
def resume(
    run: RunDir,
    steps: Steps = None,
    target_return: TargetReturn = None,
    workers: Workers = None,
    assignments: Assignments = None,
) -> None:
    """Continue a run from its latest checkpoint."""
    from podrace.api.training import resume_run
    from podrace.cli.view import choose_display

    flags = _layers(assignments, steps=steps, target_return=target_return, workers=workers)
    resume_run(run, flags, None, choose_display())


@app.command("eval")
def evaluate(
    run: RunDir,
    episodes: Annotated[str | None, typer.Option(metavar="N", help="Episodes to play.")] = None,
    checkpoint: Annotated[
        str, typer.Option(metavar="WHICH", help="latest, best or a step.")
    ] = "latest",
    stochastic: Annotated[
        bool, typer.Option("--stochastic", help="Sample actions, not the most likely.")
    ] = False,
    against: Annotated[
        list[str] | None,
        typer.Option(
            metavar="WHO",
            help="Play each seat against random, file.py:function, a run or a snapshot's file.",
        ),
    ] = None,
    render: Annotated[bool, typer.Option("--render", help="Show the env's window.")] = False,
    video: Annotated[Path | None, typer.Option(metavar="F", help="Write an .mp4 or .gif.")] = None,
    seed: Seed = None,
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """Play episodes with a trained agent."""
    from podrace.api.using import evaluate_run
    from podrace.cli.reports import describe_evaluation, only_json_on_stdout

    flags = _layers(
        assignments,
        episodes=episodes,
        seed=seed,
        stochastic=stochastic or None,
        against=against or None,
    )
    with only_json_on_stdout(as_json):
        result = evaluate_run(run, flags, checkpoint, render, video)
    data = result.statistics() | {"returns": result.returns, "lengths": result.lengths}
    data |= {"checkpoint": str(result.checkpoint)}
    data |= {"contests": [it._asdict() for it in result.contests]} if result.contests else {}
    print(json.dumps(data) if as_json else describe_evaluation(result, video))


@app.command()
def check(
    target: Target,
    steps: Annotated[int, typer.Option(metavar="N", help="Random steps to play, at most.")] = 2000,
    seed: Seed = None,
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """Find an env's faults, and time it. Exits with 1 if it has any."""
    from podrace.api.checking import check_layers
    from podrace.cli.reports import describe_check, only_json_on_stdout
    from podrace.config.layers import target_layer

    with only_json_on_stdout(as_json):
        report = check_layers([target_layer(target), *_layers(assignments, seed=seed)], steps)
    print(json.dumps({"ok": report.ok, **vars(report)}) if as_json else describe_check(report))
    raise typer.Exit(0 if report.ok else 1)


def _format_warning(message: Any, category: type[Warning], *place: Any, **more: Any) -> str:
    return f"Warning: {message}\n"


def main() -> None:
    # Importing JAX makes a million lasting objects, and looking them over costs half a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    warnings.formatwarning = _format_warning
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="podrace")
    except PodraceError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)

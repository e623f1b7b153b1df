"""The `podrace` command. Heavy modules load inside the commands, so that `--help` is instant."""

import json
from pathlib import Path
from typing import Annotated

import typer

import podrace
from podrace.cli import analysis, exporting
from podrace.cli.options import (
    Assignments,
    Devices,
    Json,
    RunDir,
    Seed,
    Steps,
    Target,
    TargetReturn,
    Workers,
    flag_layers,
)
from podrace.cli.process import as_a_command

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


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
    devices: Devices = None,
    init_from: Annotated[
        Path | None,
        typer.Option(metavar="D", help="Start from this run's or checkpoint's weights."),
    ] = None,
    assignments: Assignments = None,
) -> None:
    """Train an agent."""
    from podrace.cli.view import choose_display
    from podrace.config.layers import target_layer
    from podrace.training.launch import start_run

    flags = flag_layers(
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
    devices: Devices = None,
    assignments: Assignments = None,
) -> None:
    """Continue a run from its latest checkpoint."""
    from podrace.cli.view import choose_display
    from podrace.training.launch import resume_run
    from podrace.unity.mlagents.results import Results

    flags = flag_layers(
        assignments, steps=steps, target_return=target_return, workers=workers, devices=devices
    )
    display = choose_display()
    resume_run(run, flags, None, display, Results.of(run, display.note))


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
    record: Annotated[
        Path | None, typer.Option(metavar="F", help="Write the steps, for cloning or GAIL.")
    ] = None,
    seed: Seed = None,
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """Play episodes with a trained agent."""
    from podrace.cli.reports import describe_evaluation, only_json_on_stdout
    from podrace.evaluation.evaluate import evaluate_run

    flags = flag_layers(
        assignments,
        episodes=episodes,
        seed=seed,
        stochastic=stochastic or None,
        against=against or None,
    )
    with only_json_on_stdout(as_json):
        result = evaluate_run(run, flags, checkpoint, render, video, record)
    data = result.statistics() | {"returns": result.returns, "lengths": result.lengths}
    data |= {"checkpoint": str(result.checkpoint)}
    data |= {"contests": [it._asdict() for it in result.contests]} if result.contests else {}
    print(json.dumps(data) if as_json else describe_evaluation(result, video, record))


@app.command()
def check(
    target: Target,
    steps: Annotated[int, typer.Option(metavar="N", help="Random steps to play, at most.")] = 2000,
    seed: Seed = None,
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """Find an env's faults, and time it. Exits with 1 if it has any."""
    from podrace.cli.reports import describe_check, only_json_on_stdout
    from podrace.config.layers import target_layer
    from podrace.planning.env_check import check_layers

    with only_json_on_stdout(as_json):
        report = check_layers([target_layer(target), *flag_layers(assignments, seed=seed)], steps)
    print(json.dumps({"ok": report.ok, **vars(report)}) if as_json else describe_check(report))
    raise typer.Exit(0 if report.ok else 1)


@app.command()
def schema() -> None:
    """Print the JSON Schema of config files, for an editor."""
    from podrace.config.json_schema import json_schema

    print(json.dumps(json_schema(), indent=1))


app.command()(exporting.export)
for _command in (analysis.explain, analysis.report, analysis.scale, analysis.tune):
    app.command()(_command)


def main() -> None:
    with as_a_command():
        app(prog_name="podrace")

"""The `podrace` command. Each command imports what it needs, so that `--help` is instant."""

import json
from pathlib import Path
from typing import Annotated

import typer

import podrace
from podrace.cli import analysis
from podrace.cli.options import (
    Algorithm,
    Assignments,
    Devices,
    Json,
    RunDir,
    Seed,
    Steps,
    Target,
    TargetReturn,
    WhichCheckpoint,
    Workers,
    flag_layers,
)
from podrace.cli.process import command_process, only_json_on_stdout

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(requested: bool) -> None:
    if requested:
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
    algo: Algorithm = None,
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
        algo=algo,
        seed=seed,
        steps=steps,
        target_return=target_return,
        workers=workers,
        devices=devices,
    )
    layers = [target_layer(target), *flags]
    start_run(layers, run_dir, init_from, None, choose_display(), auto_by_default=True)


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
    from podrace.unity.mlagents.results import ResultsWriter

    flags = flag_layers(
        assignments, steps=steps, target_return=target_return, workers=workers, devices=devices
    )
    display = choose_display()
    hook = ResultsWriter.for_stored_run(run, display.note)
    resume_run(run, flags, callback=None, display=display, hook=hook)


@app.command("eval")
def evaluate(
    run: RunDir,
    episodes: Annotated[str | None, typer.Option(metavar="N", help="Episodes to play.")] = None,
    checkpoint: WhichCheckpoint = "latest",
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
    trace: Annotated[
        Path | None, typer.Option(metavar="F", help="Write every step's values to a .csv file.")
    ] = None,
    seed: Seed = None,
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """Play episodes with a trained agent."""
    from podrace.cli.reports import describe_evaluation, evaluation_data
    from podrace.evaluation.evaluate import evaluate_run

    flags = flag_layers(
        assignments,
        episodes=episodes,
        seed=seed,
        stochastic=stochastic or None,
        against=against or None,
    )
    with only_json_on_stdout(as_json):
        result = evaluate_run(run, flags, checkpoint, render, video, record, trace)
    if as_json:
        print(json.dumps(evaluation_data(result)))
    else:
        written = [file for file in (video, record, trace) if file]
        print(describe_evaluation(result, written_files=written))


@app.command()
def check(
    target: Target,
    steps: Annotated[int, typer.Option(metavar="N", help="Random steps to play, at most.")] = 2000,
    seed: Seed = None,
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """Find an env's faults, and time it. Exits with 1 if it has any."""
    from podrace.cli.reports import describe_check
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


@app.command()
def export(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder or a checkpoint file.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="F", help="A file, or a folder. [default: RUN/policy.onnx]"),
    ] = None,
    unity: Annotated[
        bool, typer.Option("--unity", help="Make a model for Unity's ML-Agents package.")
    ] = False,
    godot: Annotated[
        bool, typer.Option("--godot", help="Make a model for the Godot RL Agents plugin.")
    ] = False,
    checkpoint: WhichCheckpoint = "latest",
    role: Annotated[
        str | None, typer.Option(metavar="R", help="Only this role. [default: a file for each]")
    ] = None,
    network: Annotated[
        str | None,
        typer.Option(metavar="file.py:Class", help="The run's network.custom, to import."),
    ] = None,
) -> None:
    """Write a trained policy as an ONNX model."""
    files = podrace.export_onnx(
        run, out, unity=unity, godot=godot, checkpoint=checkpoint, role=role, network=network
    )
    for name, file in files.items():
        print(f"Wrote {file} for {name!r}" if len(files) > 1 else f"Wrote {file}")


app.command()(analysis.explain)
app.command()(analysis.report)
app.command()(analysis.scale)
app.command()(analysis.tune)


def main() -> None:
    with command_process():
        app(prog_name="podrace")

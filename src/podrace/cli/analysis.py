"""The commands that analyse and compare runs: `explain`, `report`, `scale` and `tune`."""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from podrace.cli.options import (
    Algorithm,
    Assignments,
    Json,
    RunDir,
    Seed,
    Steps,
    Target,
    TargetReturn,
    Workers,
    flag_layers,
)

Statistic = Annotated[
    str, typer.Option(metavar="NAME", help="What is scored, such as roles/red/mean_return.")
]


def explain(
    run: RunDir,
    trace: Annotated[
        Path | None, typer.Option(metavar="F", help="Write the spans as a trace for Perfetto.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Say what limits a run, and what would speed it up."""
    from podrace.cli.reports import describe_explanation
    from podrace.report.explain import explain as explain_run

    explanation = explain_run(run, trace=trace)
    print(json.dumps(explanation) if as_json else describe_explanation(explanation, trace))


def report(
    runs: Annotated[
        list[Path], typer.Argument(metavar="RUN...", help="Run folders, or folders made by scale.")
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="F", help="The file to write. [default: report.html]")
    ] = None,
) -> None:
    """Write one HTML page about some runs."""
    from podrace.report.explain import write_report

    print(f"Wrote {write_report(*runs, out=out)}.")


def scale(
    target: Target,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=a,b", help="A setting and its values. Repeat it for a grid."),
    ] = None,
    seeds: Annotated[str, typer.Option(metavar="N", help="Runs of each combination.")] = "5",
    scores: Annotated[
        str | None, typer.Option(metavar="x,y", help="The mean returns to time.")
    ] = None,
    statistic: Statistic = "mean_return",
    window: Annotated[
        str | None, typer.Option(metavar="N", help="Episodes in that mean. [default: 100]")
    ] = None,
    run_dir: Annotated[
        Path | None, typer.Option(metavar="D", help="The study's folder. [default: in runs/]")
    ] = None,
    seed: Annotated[str | None, typer.Option(metavar="S", help="The first seed.")] = None,
    algo: Algorithm = None,
    steps: Steps = None,
    workers: Workers = None,
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """Compare the time and samples to a score, over settings and seeds."""
    from podrace.cli.reports import describe_scale
    from podrace.config.layers import target_layer
    from podrace.studies.grid import read_axes
    from podrace.studies.scaling import run_grid

    flags = flag_layers(
        assignments, algo=algo, seed=seed, steps=steps, workers=workers, window=window
    )
    layers = [target_layer(target), *flags]
    axes = read_axes(vary or ())
    score_list = None if scores is None else scores.split(",")
    study = run_grid(
        layers, axes, score_list, statistic, seeds, run_dir, _progress_printer(as_json)
    )
    print(json.dumps(study, default=str) if as_json else describe_scale(study))


def tune(
    target: Target,
    target_return: TargetReturn = None,
    statistic: Statistic = "mean_return",
    budget: Annotated[
        str, typer.Option(metavar="TIME", help="For the whole search, such as 90s or 2h.")
    ] = "10m",
    out: Annotated[
        Path | None, typer.Option(metavar="F", help="A new YAML file. [default: tuned-ENV.yaml]")
    ] = None,
    algo: Algorithm = None,
    seed: Seed = None,
    steps: Steps = None,
    workers: Workers = None,
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """Search for the settings that reach a score soonest. Those given as flags are held."""
    from podrace.config.layers import target_layer
    from podrace.studies.tuning import run_tuning

    flags = flag_layers(assignments, algo=algo, seed=seed, steps=steps, workers=workers)
    result = run_tuning(
        target_layer(target),
        flags,
        target_return,
        statistic,
        budget,
        out,
        _progress_printer(as_json),
    )
    which = "the tuned" if result["improved"] else "the starting"
    text = f"{result['verdict']}\nWrote {which} settings to {result['path']}."
    print(json.dumps(result, default=str) if as_json else text)


def _progress_printer(as_json: bool) -> Callable[[str], None]:
    """Return what prints a study's progress. With `--json` it prints to stderr."""
    from podrace.training.display import PlainLines

    return partial(print, file=sys.stderr) if as_json else PlainLines().note

"""The `export` command."""

from pathlib import Path
from typing import Annotated

import typer

import podrace


def export(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder or a checkpoint file.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="F", help="A file, or a folder. [default: RUN/policy.onnx]"),
    ] = None,
    unity: Annotated[
        bool, typer.Option("--unity", help="Make a model for Unity's ML-Agents package.")
    ] = False,
    checkpoint: Annotated[
        str, typer.Option(metavar="WHICH", help="latest, best or a step.")
    ] = "latest",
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
        run, out, unity=unity, checkpoint=checkpoint, role=role, network=network
    )
    for name, file in files.items():
        print(f"Wrote {file}" + f" for {name!r}" * (len(files) > 1))

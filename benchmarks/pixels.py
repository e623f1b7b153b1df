"""Pong from pixels beside Stable-Baselines3, and how many copies of the frames podrace holds."""

import argparse

from benchmarks.harness import run_podrace
from benchmarks.layouts import add_layouts_option, choose_layout
from benchmarks.options import add_names, add_seconds, comparison_parser
from benchmarks.page import publish
from benchmarks.peers import PEERS
from benchmarks.turns import (
    COLUMNS,
    describe_timing,
    describe_turns,
    peer_turn,
    podrace_turn,
    speed_cells,
    take_turns,
)
from benchmarks.workloads import PONG, as_peer_job


def speed(options: argparse.Namespace) -> None:
    job = as_peer_job(PONG) | {"atari": True, "seconds": options.seconds}
    # Convolutions need every core, and an emulator's step is worth a process.
    threads = max(layout["threads"] for layout in PEERS["sb3"].layouts)
    layouts = [{"threads": threads, "subprocesses": apart} for apart in (True, False)]
    choice = choose_layout("sb3", job, options.layouts, layouts)
    contenders = {
        "podrace": podrace_turn(PONG, options.seconds),
        PEERS["sb3"].label: peer_turn("sb3", job | {"layout": choice.layout}),
    }
    results = take_turns(contenders, options.turns)
    publish(
        "pixels-speed",
        ["Trainer", "Steps per second", *COLUMNS, "Layout"],
        [
            [label, *speed_cells(turns, results["podrace"]), turns[-1].setup]
            for label, turns in results.items()
        ],
        conditions=f"{describe_timing(options.seconds)} {describe_turns(options.turns)}",
        notes=choice.notes,
        versions={label: turns[-1].versions for label, turns in results.items()},
        page=options.page,
    )


def memory(options: argparse.Namespace) -> None:
    """Grow the batch, and see how much the whole process tree grows for each byte of frames."""
    rows = []
    lengths = 128, 1024
    for workers, inference in [(0, "auto"), (2, "central"), (2, "local")]:
        peaks = []
        for length in lengths:
            settings = {
                "env": "benchmarks.envs:Frames",
                "algorithm": {"epochs": 1},
                "network": {
                    "hidden": [],
                    "shared_critic": True,
                    "custom": "benchmarks.cheap_encoder:CheapEncoder",
                },
                "rollout": {"envs": 32, "length": length},
                "layout": {"workers": workers, "inference": inference},
                "stop": {"steps": 3 * 32 * length},
            }
            peaks.append(run_podrace(settings, watch_memory=True).peak_bytes)
        added_bytes = 32 * (lengths[1] - lengths[0]) * 4 * 84 * 84
        name = inference if workers else "inline"
        rows.append(
            [
                name,
                *(f"{peak / 1e9:.2f}" for peak in peaks),
                f"{(peaks[1] - peaks[0]) / added_bytes:.2f}",
            ]
        )
    header = [
        "Placement",
        *(f"Peak GB, {32 * length:,} frames a batch" for length in lengths),
        "Copies",
    ]
    conditions = "Each figure is from one run at lag 0, so one batch is in flight."
    publish("pixels-memory", header, rows, conditions=conditions, page=options.page)


def main() -> None:
    parts = {"speed": speed, "memory": memory}
    parser = comparison_parser(__doc__, turns=5)
    add_seconds(parser, 6)
    add_names(parser, "--parts", parts, may_be_empty=False)
    add_layouts_option(parser)
    options = parser.parse_args()
    for part in options.parts:
        parts[part](options)


if __name__ == "__main__":
    main()

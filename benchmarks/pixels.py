"""Pong from pixels beside Stable-Baselines3, and how many copies of the frames podrace holds.

python -m benchmarks.pixels
"""

import statistics
from typing import Any

from benchmarks.harness import (
    describe_setup,
    print_machine,
    print_table,
    run_peer,
    run_podrace,
    spread,
    steady_rate,
)
from benchmarks.peers import PEERS
from benchmarks.workloads import PONG, as_peer_job
from podrace.core.machine import usable_cpus

MEASURE_S = 6


def speed(repeats: int) -> None:
    job = as_peer_job(PONG) | {"atari": True, "seconds": MEASURE_S}

    def peer(layout: dict[str, Any]) -> float:
        return run_peer("sb3", job | {"layout": layout}).result["steps_per_second"]

    # Convolutions need every core, so SB3's layout with one thread is not tried.
    trials = [
        (peer(layout), layout)
        for layout in PEERS["sb3"].layouts
        if layout["threads"] > 1 or usable_cpus() == 1
    ]
    rate, layout = max(trials, key=lambda trial: trial[0])
    ours = []
    theirs = [rate]
    for _ in range(repeats):
        summary = run_podrace(PONG, steady_s=MEASURE_S).result
        ours.append(steady_rate(summary["metrics"]))
        if len(theirs) < repeats:
            theirs.append(peer(layout))
    ratio = statistics.median(ours) / statistics.median(theirs)
    peer_setup = ", ".join(f"{key} {value}" for key, value in layout.items())
    rows = [
        ["podrace", spread(ours), f"{ratio:.2f}", describe_setup(summary)],
        ["Stable-Baselines3", spread(theirs), "1", peer_setup],
    ]
    print_table(f"Pong, median of {repeats}", ["Trainer", "Steps a second", "Ratio", "Setup"], rows)


def memory() -> None:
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
    print_table("Memory at lag 0, with one batch in flight", header, rows)


def main(repeats: int = 3) -> None:
    speed(repeats)
    memory()


if __name__ == "__main__":
    print_machine()
    main()

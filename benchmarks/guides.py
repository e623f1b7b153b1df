"""The runs behind docs/guides/more-workers.md and speed-up-unity.md.

python -m benchmarks.guides [width] [one_worker] [seven_workers]
"""

import shlex
import statistics
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import podrace
from benchmarks.harness import print_machine, print_table
from benchmarks.predictions import CARTPOLE, INLINE, measure, with_flags
from podrace.report import tables


def study(target: str, **options: Any) -> None:
    """Run `podrace.scale`, and print its tables and an explanation of each cell's first run."""
    with tempfile.TemporaryDirectory() as folder:
        result = podrace.scale(target, run_dir=folder, quiet=True, **options)
        for table in tables.scale(result):
            print_table(table.title, table.header, table.rows)
        rows = []
        for cell in result["cells"]:
            runs = [podrace.Run(result["path"] / run["path"]) for run in cell["runs"]]
            rate = statistics.median(run.summary["steps_per_second"] for run in runs)
            start_s = statistics.median(run.metrics[0]["seconds"] for run in runs)
            explanation = podrace.explain(runs[0])
            findings = " ".join([explanation["verdict"], *explanation["findings"][-1:]])
            rows.append([cell["label"], f"{rate:,.0f}", f"{start_s:.1f}", findings])
        print_table("Medians", ["Settings", "Steps a second", "First round, s", "First run"], rows)


def width() -> None:
    narrow = CARTPOLE | INLINE
    wide = narrow | {"network": {"hidden": [256, 256]}}
    measured = [measure(narrow), measure(wide)]
    for rate, explanation in measured:
        shares = {kind: f"{share:.0%}" for kind, share in explanation["time_shares"].items()}
        print(f"\n{rate:,.0f} steps a second. {explanation['verdict']} {shares}")
    wide_rate, wide_explanation = measured[1]
    rows = []
    for change in wide_explanation["changes"]:
        speedup = ""
        if change["effect"] != "bound":
            rate, _ = measure(with_flags(wide, change["flags"]))
            speedup = f"{rate / wide_rate:.2f}"
        predicted = f"{change['speedup']:.2f}"
        rows.append([change["what"], shlex.join(change["flags"]), predicted, speedup])
    print_table("The advice for 2 x 256", ["Change", "Flags", "Predicted", "Measured"], rows)
    vary = {"network.hidden,algorithm.epochs": [([256, 256], 8), ([256, 256], 4), ([64, 64], 8)]}
    study("CartPole-v1", vary=vary, scores=[475], recipe=False, **INLINE)


def one_worker() -> None:
    vary = {"workers,layout.inference": [(0, "auto"), (1, "central"), (1, "local")]}
    study("CartPole-v1", vary=vary, scores=[475])


def seven_workers() -> None:
    study(
        "benchmarks.envs:Chorus",
        vary={"workers,rollout.length": [(0, 8), (1, 8), (7, 56), (7, 8)]},
        scores=[0.5, 0.98],
        algorithm={"name": "pg", "entropy_coef": 0},
        rollout={"envs": 7, "groups": 1},
        stop={"window": 400, "steps": 10**5},
        metrics={"noise_scale_every": 4},
    )


PARTS: dict[str, Callable[[], None]] = {
    part.__name__: part for part in (width, one_worker, seven_workers)
}

if __name__ == "__main__":
    print_machine()
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()

"""The pendulum of examples/fmu: time to its score, what workers gain, and memory over a long run.

python -m benchmarks.fmu [--seeds N] [--seconds S] [--episodes N]
"""

import argparse
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil

import podrace
from benchmarks.harness import ROOT, print_machine, print_table, run_podrace, spread, steady_rate
from examples.fmu.build import build
from podrace.config.layers import file_layer, merge, python_layer
from podrace.config.resolve import resolve
from podrace.config.yaml_writer import to_data

EXAMPLE = ROOT / "examples/fmu/pendulum.yaml"
STEP_S = 0.002
WARM_UP_EPISODES = 1000
EPISODE_DIVISORS = {"reset": 1, "instance": 1, "process": 5}
"""By reset mode. "process" plays fewer episodes, as starting a process for each is slow."""


def settings(fmu: Path, kwargs: Mapping[str, Any], **changes: Any) -> dict[str, Any]:
    """Return the example's settings for this FMU, with only the sections that are set."""
    changes["env"] = {"id": fmu, "kwargs": dict(kwargs)}
    layers = [file_layer(EXAMPLE), python_layer("the benchmark", changes)]
    resolved = to_data(resolve(layers).config)
    return {section: values for section, values in resolved.items() if section in merge(layers)}


def learning(fmu: Path, seeds: int) -> None:
    runs = [run_podrace(settings(fmu, {}, seed=seed), cold=True) for seed in range(seeds)]
    reached = f"{sum(run.result['reached_target'] for run in runs)} of {seeds}"
    seconds = spread((run.process_s for run in runs), 1)
    print_table(
        "To a mean return of -200, with an empty compile cache",
        ["Seeds that reached it", "Seconds, whole process", "Env steps"],
        [[reached, seconds, spread(run.result["env_steps"] for run in runs)]],
    )


def scaling(fmu: Path, seconds: float) -> None:
    rows = []
    for isolation in ("library", "process"):
        kwargs = {"start": {"burn_s": STEP_S}, "isolation": isolation}
        rates = []
        for workers in (1, 2):
            layout = {"workers": workers, "inference": "central"}
            config = settings(fmu, kwargs, layout=layout, stop={"mean_return": None})
            rates.append(steady_rate(run_podrace(config, steady_s=seconds).result["metrics"]))
        rows.append([isolation, *(f"{rate:,.0f}" for rate in rates), f"{rates[1] / rates[0]:.2f}"])
    print_table(
        f"Steps a second, where a step computes for {STEP_S * 1e3:g} ms",
        ["Isolation", "1 worker", "2 workers", "Ratio"],
        rows,
    )


def memory(fmu: Path, reset: str, episodes: int) -> list[str]:
    samples: list[tuple[float, int]] = []

    def sample(progress: podrace.Progress) -> None:
        if progress.metrics["episodes"] >= min(WARM_UP_EPISODES, episodes):
            tree = [psutil.Process(), *psutil.Process().children(recursive=True)]
            resident = sum(process.memory_info().rss for process in tree)
            samples.append((resident / 1e6, sum(process.num_fds() for process in tree)))

    stop = {"episodes": min(WARM_UP_EPISODES, episodes) + episodes, "mean_return": None}
    changes = {"stop": stop, "layout": {"workers": 0}, "rollout": {"envs": 4, "length": 128}}
    config = settings(fmu, {"reset": reset, "stop_time": 0.25}, **changes)
    env = config.pop("env")
    began = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        podrace.train(env, run_dir=folder, callback=sample, quiet=True, **config)
    before, files = samples[0]
    after, files_after = samples[-1]
    sizes = f"{before:,.1f}", f"{after:,.1f}", f"{after / before - 1:+.1%}"
    return [
        reset,
        f"{episodes:,}",
        *sizes,
        f"{files}, {files_after}",
        f"{time.perf_counter() - began:.0f}",
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=8)
    parser.add_argument("--episodes", type=int, default=5000)
    arguments = parser.parse_args()
    print_machine()
    with tempfile.TemporaryDirectory() as scratch:
        pendulum = build(Path(scratch, "pendulum.fmu"))
        if arguments.seeds:
            learning(pendulum, arguments.seeds)
        if arguments.seconds:
            scaling(pendulum, arguments.seconds)
        print_table(
            "Resident MB of all processes, after warm-up and at the end",
            ["Reset", "Episodes", "Before", "After", "Change", "Open files", "Seconds"],
            [
                memory(pendulum, reset, arguments.episodes // divisor)
                for reset, divisor in EPISODE_DIVISORS.items()
            ],
        )

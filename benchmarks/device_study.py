"""What each device layout and the weights timeout do, in four regimes.

python -m benchmarks.device_study [--plot FILE]

Virtual CPU devices share the machine's cores, so the regimes are set by sleeps. A sleep holds its
device, so that work on one device takes turns, and training's is divided among its devices. All
else is real: the exchange, the sharded update, and what PPO learns from the stale data.
"""

import argparse
import random
import statistics
import tempfile
import threading
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import gymnasium
import jax

import podrace
from benchmarks.harness import print_machine, print_table, spread, steady_rate
from podrace.algorithms.ppo import PPO
from podrace.algorithms.setup import LearnerSetup

ENVS, LENGTH, ROUNDS, SEEDS, SLICES = 16, 32, 30, 3, 4
TRAINING_S = 0.06
REGIMES = {"much faster": 0.006, "faster": 0.03, "level": 0.06, "slower": 0.12}
"""The seconds that a rollout sleeps."""
LAYOUTS = ("a0_l0", "a0_l1", "a0_l01", "a0_l12")
TIMEOUTS = {"no timeout": None, "5 ms timeout": 0.005}

_devices: dict[int, threading.Lock] = defaultdict(threading.Lock)
"""The env and the learner are both named by reference, so that they share one import of these."""


def occupy(devices: list[int], seconds: float) -> None:
    """Sleep for between half and one and a half times as long."""
    with ExitStack() as stack:
        for device in sorted(devices):
            stack.enter_context(_devices[device])
        time.sleep(seconds * random.SystemRandom().uniform(0.5, 1.5))
    time.sleep(1e-5)  # Lets whoever was waiting go first.


class SlowRollout(gymnasium.vector.VectorWrapper):
    def __init__(self, num_envs: int, seconds: float) -> None:
        same_step = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}
        super().__init__(gymnasium.make_vec("CartPole-v1", num_envs, "sync", same_step))
        self._seconds, self._steps = seconds, 0

    def step(self, actions: Any) -> Any:
        self._steps += 1
        if self._steps % (LENGTH // SLICES) == 0:
            occupy([0], self._seconds / SLICES)
        return self.env.step(actions)


class SlowPPO(PPO):
    def __init__(self, setup: LearnerSetup) -> None:
        super().__init__(setup)
        self._ids = [device.id for device in setup.devices]

    def learn(self, *args: Any) -> Any:
        for _ in range(SLICES):
            occupy(self._ids, TRAINING_S / SLICES / len(self._ids))
        return super().learn(*args)


def measure(rollout_s: float, layout: str, timeout_s: float | None, seed: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        run = podrace.train(
            {"id": f"{__spec__.name}:SlowRollout", "kwargs": {"seconds": rollout_s}},
            run_dir=folder,
            quiet=True,
            seed=seed,
            algorithm={
                "name": f"{__spec__.name}:SlowPPO",
                "epochs": 4,
                "minibatch_size": 128,
                "learning_rate": 1e-3,
            },
            rollout={
                "envs": ENVS,
                "length": LENGTH,
                "groups": 1,
                "lag": 1,
                "weights_timeout_s": timeout_s,
            },
            layout={"workers": 0, "devices": layout},
            stop={"steps": ENVS * LENGTH * ROUNDS, "window": 30},
        )
        summary, rows = run.summary, run.metrics
    steady, lags = rows[6:], Counter({int(lag): n for lag, n in summary["lag_counts"].items()})
    return {
        "steps a second": steady_rate(rows, skip=6),
        "actor's wait, ms": 1e3 * statistics.fmean(row["queue/weights_wait_s"] for row in steady),
        "learner's wait, ms": 1e3
        * statistics.fmean(row["queue/experience_wait_s"] for row in steady),
        "mean lag": statistics.fmean(lags.elements()),
        "return": summary["mean_return"],
    }


def plot(results: dict[tuple[str, str, str], list[dict[str, float]]], path: Path) -> None:
    from matplotlib.figure import Figure

    names = list(next(iter(results.values()))[0])
    figure = Figure(figsize=(11, 9), layout="constrained")
    grid = figure.subplots(len(names), len(REGIMES), sharex=True, sharey="row")
    for name, row in zip(names, grid, strict=True):
        row[0].set_ylabel(name)
        for regime, axes in zip(REGIMES, row, strict=True):
            for shift, timeout in zip((-0.2, 0.2), TIMEOUTS, strict=True):
                values = [
                    sorted(run[name] for run in results[regime, layout, timeout])
                    for layout in LAYOUTS
                ]
                middle = [statistics.median(v) for v in values]
                reach = [
                    [m - v[0] for m, v in zip(middle, values, strict=True)],
                    [v[-1] - m for m, v in zip(middle, values, strict=True)],
                ]
                axes.bar(
                    [i + shift for i in range(len(LAYOUTS))], middle, 0.4, yerr=reach, label=timeout
                )
            axes.set_xticks(range(len(LAYOUTS)), LAYOUTS)
    for regime, axes in zip(REGIMES, grid[0], strict=True):
        axes.set_title(f"rollout {regime}")
    figure.legend(*grid[0][0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.savefig(path, dpi=80)


def main(plot_to: Path | None = None) -> None:
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 3)
    cells = [
        (regime, layout, timeout)
        for regime in REGIMES
        for layout in LAYOUTS
        for timeout in TIMEOUTS
    ]
    results = {
        cell: [measure(REGIMES[cell[0]], cell[1], TIMEOUTS[cell[2]], seed) for seed in range(SEEDS)]
        for cell in cells
    }
    names, rows = list(results[cells[0]][0]), []
    for regime, layout, _ in cells[:: len(TIMEOUTS)]:
        medians = [
            [statistics.median(run[name] for run in results[regime, layout, t]) for t in TIMEOUTS]
            for name in names
        ]
        rows.append(
            [
                regime,
                layout,
                *(
                    " / ".join(f"{v:,.{1 if name == 'mean lag' else 0}f}" for v in pair)
                    for name, pair in zip(names, medians, strict=True)
                ),
            ]
        )
    print_table(
        f"Without / with the timeout, median of {SEEDS} seeds",
        ["Rollout is", "Layout", *names],
        rows,
    )
    for timeout in TIMEOUTS:
        returns = [run["return"] for cell in cells if cell[2] == timeout for run in results[cell]]
        print(f"\nReturn over all runs with {timeout}: {spread(returns)}")
    if plot_to is not None:
        plot(results, plot_to)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path)
    print_machine()
    main(parser.parse_args().plot)

"""What each device layout and the weights timeout do, in four regimes.

python -m benchmarks.device_study [--plot FILE]

Virtual CPU devices share the machine's cores, so sleeps set the cost of rollouts and of training.
A sleep holds its device, so work on one device takes turns. Training's sleep is divided among its
devices. All else is real: the rollout queue, the sharded update, and what PPO learns from old data.
"""

import argparse
import itertools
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
import numpy as np

import podrace
from benchmarks.harness import print_machine, print_table, spread, steady_rate
from podrace.algorithms.base import LearnerSetup
from podrace.algorithms.ppo import PPO

ENVS = 16
LENGTH = 32
ROUNDS = 30
SEEDS = 3
SLICES = 4
"""The sleep of a rollout or of an update is cut into this many parts."""
TRAINING_S = 0.06
REGIMES = {"much faster": 0.006, "faster": 0.03, "level": 0.06, "slower": 0.12}
"""The seconds that a rollout sleeps."""
LAYOUTS = ("a0_l0", "a0_l1", "a0_l01", "a0_l12")
TIMEOUTS = {"no timeout": None, "5 ms timeout": 0.005}

_device_locks: dict[int, threading.Lock] = defaultdict(threading.Lock)
"""The env and the learner are both named by reference, so that they share one import of these."""


def occupy(devices: list[int], seconds: float) -> None:
    """Hold the devices for a random time, between 0.5 and 1.5 times `seconds`."""
    with ExitStack() as stack:
        for device in sorted(devices):
            stack.enter_context(_device_locks[device])
        time.sleep(seconds * random.SystemRandom().uniform(0.5, 1.5))
    time.sleep(1e-5)  # Lets whoever was waiting go first.


class SlowRollout(gymnasium.vector.VectorWrapper):
    """CartPole envs whose rollout holds device 0 for about `seconds`."""

    def __init__(self, num_envs: int, seconds: float) -> None:
        same_step = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}
        super().__init__(gymnasium.make_vec("CartPole-v1", num_envs, "sync", same_step))
        self._seconds = seconds
        self._steps = 0

    def step(self, actions: Any) -> Any:
        self._steps += 1
        if self._steps % (LENGTH // SLICES) == 0:
            occupy([0], self._seconds / SLICES)
        return self.env.step(actions)


class SlowPPO(PPO):
    """PPO whose update holds its devices for about TRAINING_S, divided by their number."""

    def __init__(self, setup: LearnerSetup) -> None:
        super().__init__(setup)
        self._device_ids = [device.id for device in setup.devices]

    def learn(self, *args: Any) -> Any:
        for _ in range(SLICES):
            occupy(self._device_ids, TRAINING_S / SLICES / len(self._device_ids))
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
        summary = run.summary
        rows = run.metrics
    steady = rows[6:]
    lags = Counter({int(lag): count for lag, count in summary["lag_counts"].items()})
    return {
        "steps a second": steady_rate(rows, skip=6),
        "actor's wait, ms": 1e3 * statistics.fmean(row["queue/weights_wait_s"] for row in steady),
        "learner's wait, ms": 1e3
        * statistics.fmean(row["queue/experience_wait_s"] for row in steady),
        "mean lag": statistics.fmean(lags.elements()),
        "return": summary["mean_return"],
    }


Results = dict[tuple[str, str, str], list[dict[str, float]]]
"""The figures of each seed, by regime, layout and timeout."""


def plot(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    names = list(next(iter(results.values()))[0])
    figure = Figure(figsize=(11, 9), layout="constrained")
    grid = figure.subplots(len(names), len(REGIMES), sharex=True, sharey="row")
    for name, row in zip(names, grid, strict=True):
        row[0].set_ylabel(name)
        for regime, axes in zip(REGIMES, row, strict=True):
            for shift, timeout in zip((-0.2, 0.2), TIMEOUTS, strict=True):
                values = np.array(
                    [[run[name] for run in results[regime, layout, timeout]] for layout in LAYOUTS]
                )
                medians = np.median(values, axis=1)
                errors = [medians - values.min(axis=1), values.max(axis=1) - medians]
                axes.bar(np.arange(len(LAYOUTS)) + shift, medians, 0.4, yerr=errors, label=timeout)
            axes.set_xticks(range(len(LAYOUTS)), LAYOUTS)
    for regime, axes in zip(REGIMES, grid[0], strict=True):
        axes.set_title(f"rollout {regime}")
    figure.legend(*grid[0][0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.savefig(path, dpi=80)


def print_results(results: Results) -> None:
    def cell(regime: str, layout: str, name: str) -> str:
        digits = 1 if name == "mean lag" else 0
        medians = [
            statistics.median(run[name] for run in results[regime, layout, timeout])
            for timeout in TIMEOUTS
        ]
        return " / ".join(f"{median:,.{digits}f}" for median in medians)

    names = list(next(iter(results.values()))[0])
    rows = [
        [regime, layout, *(cell(regime, layout, name) for name in names)]
        for regime, layout in itertools.product(REGIMES, LAYOUTS)
    ]
    title = f"Without / with the timeout, median of {SEEDS} seeds"
    print_table(title, ["Rollout is", "Layout", *names], rows)
    for timeout in TIMEOUTS:
        returns = [
            run["return"]
            for regime, layout in itertools.product(REGIMES, LAYOUTS)
            for run in results[regime, layout, timeout]
        ]
        print(f"\nReturn over all runs with {timeout}: {spread(returns)}")


def main(plot_to: Path | None = None) -> None:
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 3)
    results = {
        (regime, layout, timeout): [
            measure(REGIMES[regime], layout, TIMEOUTS[timeout], seed) for seed in range(SEEDS)
        ]
        for regime, layout, timeout in itertools.product(REGIMES, LAYOUTS, TIMEOUTS)
    }
    print_results(results)
    if plot_to is not None:
        plot(results, plot_to)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path)
    print_machine()
    main(parser.parse_args().plot)

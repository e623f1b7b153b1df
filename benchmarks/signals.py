"""What reward signals and cloning learn from a set number of steps. Nothing here is timed.

python -m benchmarks.signals [--seeds N] [--only NAME]
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import podrace
from benchmarks.harness import print_machine, print_table, spread
from podrace.runs import recordings
from podrace.unity.demos import read_demo
from tests.support import SHARED, sparse

EXPLORING_STEPS = 60_000
IMITATING_STEPS = 40_000
SOLVED = 0.9
BASIC = SHARED / "mlagents/samples/ExpertBasic.demo"


def train(folder: Path, env: str, seed: int, steps: int, **algorithm: Any) -> podrace.Run:
    return podrace.train(
        f"{sparse.__name__}:{env}",
        run_dir=tempfile.mkdtemp(dir=folder),
        quiet=True,
        seed=seed,
        algorithm=algorithm,
        rollout={"envs": 16, "length": 64},
        layout={"workers": 0},
        stop={"steps": steps, "mean_return": SOLVED if env == "Rooms" else None},
        metrics={"report": False, "tensorboard": False},
    )


def exploring(folder: Path, seeds: range) -> None:
    rows = []
    signals: dict[str, Any] = {"none": {}, "curiosity": {"curiosity": {}}, "rnd": {"rnd": {}}}
    for name, signal in signals.items():
        runs = [train(folder, "Rooms", seed, EXPLORING_STEPS, **signal) for seed in seeds]
        returns = spread((run.summary["mean_return"] for run in runs), 2)
        rows.append([name, returns, "; ".join(map(_steps_to_solve, runs))])
    title = f"PPO in three rooms where only the last corner pays, {EXPLORING_STEPS:,} steps"
    print_table(title, ["Signal", "Share of the last 100 episodes won", "Steps to 0.9"], rows)


def _steps_to_solve(run: podrace.Run) -> str:
    for row in run.metrics:
        if (row.get("mean_return") or 0) >= SOLVED:
            return f"{row['env_steps']:,}"
    return "never"


def imitating(folder: Path, seeds: range) -> None:
    demos = sparse.record(folder / "homing.safetensors", sparse.Homing(), sparse.homing_expert, 100)
    expert = recordings.read(Path(demos))["agent"]
    gail = {"demos": demos, "gamma": 0.9}
    methods = {
        "nothing": {},
        "cloning": {"cloning": demos},
        "GAIL": {"gail": gail},
        "GAIL with actions": {"gail": gail | {"use_actions": True}},
    }
    rows = [["the expert", f"{expert.reward.sum() / expert.last.sum():.1f}"]]
    for name, method in methods.items():
        runs = (
            train(folder, "Homing", seed, IMITATING_STEPS, reward_scale=0, **method)
            for seed in seeds
        )
        returns = (podrace.evaluate(run.path, episodes=50).mean_return for run in runs)
        rows.append([name, spread(returns, 1)])
    title = f"Homing with its reward off: 100 episodes shown, {IMITATING_STEPS:,} steps"
    print_table(title, ["Learning from", "Return in evaluation"], rows)


def unity(folder: Path, seeds: range) -> None:
    if not BASIC.exists():
        print(f"\nSkipped: {BASIC} is not here.")
        return
    expert = read_demo(BASIC.read_bytes(), like=None)
    obs = expert.obs["[0]"]
    actions = expert.action[:, 0].astype(int)
    rows = []
    for name, method in {
        "nothing": {},
        "cloning": {"cloning": {"demos": BASIC, "epochs": 30}},
    }.items():
        runs = [train(folder, "Basic", seed, 10_000, reward_scale=0, **method) for seed in seeds]
        by_run = [podrace.load(run.path).probabilities(obs) for run in runs]
        reproduced = [np.mean(probabilities.argmax(axis=1) == actions) for probabilities in by_run]
        likelihoods = [np.choose(actions, probabilities.T).mean() for probabilities in by_run]
        returns = [run.summary["mean_return"] for run in runs]
        rows.append([name, spread(reproduced, 2), spread(likelihoods, 2), spread(returns, 2)])
    header = ["Learning from", "Actions reproduced", "Their mean probability", "Return"]
    print_table(f"{BASIC.name}, {len(expert)} steps, with the reward off", header, rows)


def main() -> None:
    parts = {part.__name__: part for part in (exploring, imitating, unity)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", choices=parts)
    options = parser.parse_args()
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        for name in [options.only] if options.only else parts:
            parts[name](Path(folder), range(options.seeds))


if __name__ == "__main__":
    main()

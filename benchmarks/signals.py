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

EXPLORING_STEPS, IMITATING_STEPS = 60_000, 40_000
SOLVED = 0.9
BASIC = SHARED / "mlagents/samples/ExpertBasic.demo"


def train(folder: Path, env: str, seed: int, steps: int, **algorithm: Any) -> Any:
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
    for name, signal in {"none": {}, "curiosity": {"curiosity": {}}, "rnd": {"rnd": {}}}.items():
        runs = [train(folder, "Rooms", seed, EXPLORING_STEPS, **signal) for seed in seeds]
        solved = [
            next((f"{it['env_steps']:,}" for it in run.metrics if _solves(it)), "never")
            for run in runs
        ]
        rows.append(
            [name, spread((it.summary["mean_return"] for it in runs), 2), "; ".join(solved)]
        )
    title = f"PPO in three rooms where only the last corner pays, {EXPLORING_STEPS:,} steps"
    print_table(title, ["Signal", "Share of the last 100 episodes won", "Steps to 0.9"], rows)


def _solves(row: dict[str, Any]) -> bool:
    return (row.get("mean_return") or 0) >= SOLVED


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
            train(folder, "Homing", it, IMITATING_STEPS, reward_scale=0, **method) for it in seeds
        )
        returns = (podrace.evaluate(run.path, episodes=50).mean_return for run in runs)
        rows.append([name, spread(returns, 1)])
    title = f"Homing with its reward off: 100 episodes shown, {IMITATING_STEPS:,} steps"
    print_table(title, ["Learning from", "Return in evaluation"], rows)


def unity(folder: Path, seeds: range) -> None:
    if not BASIC.exists():
        print(f"\nSkipped: {BASIC} is not here.")
        return
    expert, rows = read_demo(BASIC.read_bytes(), None), []
    obs, chosen = expert.obs["[0]"], expert.action[:, 0].astype(int)
    for name, method in {
        "nothing": {},
        "cloning": {"cloning": {"demos": BASIC, "epochs": 30}},
    }.items():
        runs = [train(folder, "Basic", seed, 10_000, reward_scale=0, **method) for seed in seeds]
        chances = [podrace.load(run.path).probabilities(obs) for run in runs]
        same = spread((np.mean(it.argmax(axis=1) == chosen) for it in chances), 2)
        likely = spread((np.choose(chosen, it.T).mean() for it in chances), 2)
        rows.append([name, same, likely, spread((it.summary["mean_return"] for it in runs), 2)])
    header = ["Learning from", "Actions reproduced", "Their mean probability", "Return"]
    print_table(f"{BASIC.name}, {len(expert)} steps, with the reward off", header, rows)


def main() -> None:
    parts = {part.__name__: part for part in (exploring, imitating, unity)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", choices=parts)
    given = parser.parse_args()
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        for name in [given.only] if given.only else parts:
            parts[name](Path(folder), range(given.seeds))


if __name__ == "__main__":
    main()

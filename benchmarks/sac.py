"""SAC: the samples that it needs, its speed beside the peers', and a slow simulator against PPO.

python -m benchmarks.sac [scores] [speed] [simulator] [tuning] [--seeds N] [--seconds S] [--only W]
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import fmu
from benchmarks.harness import (
    ROOT,
    Outcome,
    print_machine,
    print_table,
    run_podrace,
    spread,
    steady_rate,
)
from benchmarks.peers import PEERS, peer_python
from examples.fmu.build import build

SCORES = {
    "Pendulum-v1": (-200, 10_000, {"every_steps": 1000, "episodes": 100, "envs": 50}),
    "HalfCheetah-v5": (4000, 200_000, {"every_steps": 10_000, "episodes": 10, "envs": 10}),
}
"""The target, the step budget, and the evaluation, which takes the most likely actions."""

SIZES = {"2 x 256, batch 256": ([256, 256], 256), "2 x 64, batch 128": ([64, 64], 128)}
SPEED = {"env": "Pendulum-v1", "envs": 4, "length": 16, "warmup": 256}
"""The speed test. The critics, the actor and the temperature take a step for every transition."""

STEP_S = 0.02
WORKERS = 8
_PPO = {"name": "ppo", "gamma": 0.95, "gae_lambda": 0.9, "entropy_coef": 0}
_SAC = {"name": "sac", "gamma": 0.98, "target_rate": 0.02, "minibatch_size": 128, "warmup": 400}


class Candidate(NamedTuple):
    """Settings to try on the slow simulator. Every candidate has 2 x 64 networks."""

    algorithm: dict[str, Any]
    length: int
    lag: int


def _ppo(*, rate: float, epochs: int, minibatch: int, length: int, lag: int) -> Candidate:
    algorithm = _PPO | {"learning_rate": rate, "epochs": epochs, "minibatch_size": minibatch}
    return Candidate(algorithm, length, lag)


def _sac(*, rate: float, updates: float, length: int, lag: int) -> Candidate:
    return Candidate(_SAC | {"learning_rate": rate, "updates_per_transition": updates}, length, lag)


CANDIDATES = {
    "ppo": [
        _ppo(rate=2e-3, epochs=12, minibatch=256, length=128, lag=0),
        _ppo(rate=2e-3, epochs=12, minibatch=64, length=64, lag=0),
        _ppo(rate=4e-3, epochs=20, minibatch=128, length=64, lag=0),
        _ppo(rate=2e-3, epochs=20, minibatch=64, length=32, lag=0),
        _ppo(rate=1e-3, epochs=30, minibatch=64, length=128, lag=0),
        _ppo(rate=2e-3, epochs=20, minibatch=128, length=32, lag=1),
    ],
    "sac": [
        _sac(rate=2e-3, updates=1, length=8, lag=0),
        _sac(rate=2e-3, updates=1, length=8, lag=1),
        _sac(rate=4e-3, updates=1, length=4, lag=1),
        _sac(rate=2e-3, updates=2, length=4, lag=1),
        _sac(rate=4e-3, updates=2, length=4, lag=1),
        _sac(rate=4e-3, updates=0.5, length=8, lag=0),
    ],
}
CHOSEN = {"ppo": 4, "sac": 2}
"""The index of each algorithm's best candidate, as found by `tuning`."""


def scores(options: argparse.Namespace) -> None:
    rows = []
    for env, (score, budget, evaluation) in SCORES.items():
        if options.only not in env:
            continue
        stop = {"steps": budget, "when": f"eval/mean_return >= {score}"}
        settings = {"env": env, "algorithm": "sac", "stop": stop, "eval": evaluation}
        for seed in range(options.seeds):
            run = run_podrace(settings | {"seed": seed, "layout": {"workers": 0}}).result
            evaluations = [
                round(row[key]) for row in run["metrics"] if (key := "eval/mean_return") in row
            ]
            alarms = [alarm["kind"] for alarm in run["alarms"]]
            print(f"{env}, seed {seed}: evaluations {evaluations}, alarms {alarms}", flush=True)
            rows.append(
                [env, seed, run["reached_target"], f"{run['env_steps']:,}", evaluations[-1]]
            )
    print_table("To the score", ["Env", "Seed", "Reached", "Env steps", "Evaluation"], rows)


def speed(options: argparse.Namespace) -> None:
    def peer(name: str, job: dict[str, Any]) -> float:
        command = [peer_python(name), ROOT / "benchmarks/peers/run_sac.py", json.dumps(job)]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        return json.loads(output.splitlines()[-1])["steps_per_second"]

    rows = []
    for label, (hidden, size) in SIZES.items():
        if options.only not in label:
            continue
        settings = {
            "env": SPEED["env"],
            "recipe": False,
            "algorithm": {"name": "sac", "minibatch_size": size, "warmup": SPEED["warmup"]},
            "network": {"hidden": hidden},
            "rollout": {"envs": SPEED["envs"], "length": SPEED["length"], "groups": 1},
            "layout": {"workers": 0},
        }
        metrics = run_podrace(settings, steady_s=options.seconds + 4).result["metrics"]
        first = next(i for i, row in enumerate(metrics) if "learn/updates" in row)
        ours = steady_rate(metrics, skip=first + 2)
        job = SPEED | {"hidden": hidden, "minibatch_size": size, "seconds": options.seconds}
        threads = {layout["threads"] for layout in PEERS["sb3"].layouts}
        sb3 = max(peer("sb3", job | {"peer": "sb3", "threads": count}) for count in threads)
        sbx = peer("sbx", job | {"peer": "sbx"})
        peer_cells = [f"{rate:,.0f} ({ours / rate:.2f})" for rate in (sb3, sbx)]
        rows.append([label, f"{ours:,.0f}", *peer_cells])
    print_table(
        "Steps a second on Pendulum-v1 at one update a step (and podrace's over the peer's)",
        ["Networks", "podrace", "Stable-Baselines3", "SBX"],
        rows,
    )


def _swing_up(name: str, candidate: int, seed: int, step_s: float) -> Outcome:
    """Train on the FMU until the last two episodes of every env average -200."""
    algorithm, length, lag = CANDIDATES[name][candidate]
    with tempfile.TemporaryDirectory() as folder:
        example = fmu.settings(build(Path(folder, "pendulum.fmu")), {"start": {"sleep_s": step_s}})
        settings = {key: example[key] for key in ("env", "parameters")} | {
            "seed": seed,
            "algorithm": algorithm,
            "network": {"hidden": [64, 64]},
            "rollout": {"envs": WORKERS, "length": length, "lag": lag},
            "layout": {"workers": WORKERS, "inference": "central"} if step_s else {"workers": 0},
            "stop": {"steps": 100_000, "mean_return": -200, "window": 2 * WORKERS},
        }
        return run_podrace(settings)


def simulator(options: argparse.Namespace) -> None:
    rows = []
    medians = {}
    for name, chosen in CHOSEN.items():
        runs = [_swing_up(name, chosen, seed, STEP_S) for seed in range(options.seeds)]
        medians[name] = statistics.median(run.process_s for run in runs)
        reached = f"{sum(run.result['reached_target'] for run in runs)} of {len(runs)}"
        steps = spread(run.result["env_steps"] for run in runs)
        seconds = spread((run.process_s for run in runs), 1)
        rows.append([name, reached, steps, seconds, f"{medians[name] / medians['ppo']:.2f}"])
    print_table(
        f"To -200 on the FMU, where a step waits {STEP_S * 1e3:g} ms, with {WORKERS} workers",
        ["Algorithm", "Reached", "Env steps", "Seconds, whole process", "Over PPO's"],
        rows,
    )


def tuning(options: argparse.Namespace) -> None:
    """Try every candidate with steps that cost nothing, on seeds that `simulator` does not use."""
    rows = []
    for name, candidates in CANDIDATES.items():
        if options.only not in name:
            continue
        for index in range(len(candidates)):
            runs = [_swing_up(name, index, 100 + seed, 0).result for seed in range(options.seeds)]
            steps = statistics.mean(run["env_steps"] for run in runs)
            learning_s = statistics.mean(run["time_s"]["learn"] for run in runs)
            rows.append([name, index, *map(round, (steps, steps * STEP_S / WORKERS, learning_s))])
            print(*rows[-1], flush=True)
    header = ["Algorithm", "Candidate", "Env steps", "Seconds they would take", "Seconds learning"]
    print_table("Candidates. With a lag, learning overlaps the steps", header, rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (scores, speed, simulator, tuning)}
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=["speed", "simulator", "scores"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--only", default="", help="a word in the names of the cases to run")
    arguments = parser.parse_args()
    print_machine()
    for part in arguments.parts:
        parts[part](arguments)

"""`fast_sac` and `dqn`: steps and time to a score, final scores, each part's worth, and speed.

python -m benchmarks.replay_learners [scores] [peers] [final] [parts] [speed] [--only WORD ...]

Every run has one core. The defaults were chosen on seeds from 100 up, which are not used here.
FetchReach needs `pip install gymnasium-robotics "mujoco<3.4"`, and is left out unless it is named.
"""

import argparse
import statistics
from typing import Any, NamedTuple

from benchmarks.harness import (
    ROOT,
    one_core_each,
    print_machine,
    print_table,
    run_peer,
    run_podrace,
    select_cases,
    spread,
)

PEER_SCRIPT = ROOT / "benchmarks/peers/run_replay_learners.py"


class Task(NamedTuple):
    """A score that deterministic episodes are to reach, and how often it is checked."""

    algorithm: str
    score: float
    budget: int
    every_steps: int = 10_000
    episodes: int = 10
    statistic: str = "eval/mean_return"


FETCH = "gymnasium_robotics:FetchReach-v4"
TASKS = {
    "Ant-v5": Task("fast_sac", 2500, 300_000),
    "HalfCheetah-v5": Task("fast_sac", 5000, 300_000),
    "Walker2d-v5": Task("fast_sac", 3000, 200_000),
    "Hopper-v5": Task("fast_sac", 2500, 200_000),
    "BipedalWalker-v3": Task("fast_sac", 290, 160_000),
    "MountainCarContinuous-v0": Task("fast_sac", 90, 50_000, 5000),
    FETCH: Task("fast_sac", 0.95, 20_000, 2000, 40, "eval/info/is_success"),
    "LunarLander-v3": Task("dqn", 200, 120_000, 5000, 20),
    "MountainCar-v0": Task("dqn", -110, 120_000, 5000, 20),
}
MUJOCO = [env for env in TASKS if env.endswith("-v5")]
PEERS = "sbx", "ppo"
FINAL = "Hopper-v5", "Walker2d-v5"

PARTS: dict[str, dict[str, Any]] = {
    "nothing": {},
    "atoms": {"network": {"atoms": None}},
    "rms_norm": {"network": {"rms_norm": False}},
    "n_step": {"algorithm": {"n_step": 1}},
    "held_noise": {"algorithm": {"held_noise_steps": 1}},
}
"""The settings that remove each part."""
PARTS_STEPS = {"Hopper-v5": 50_000, "LunarLander-v3": 50_000, "MountainCar-v0": 30_000}

SIZES = {"2 x 64, batch 32": ([64, 64], 32), "2 x 128, batch 128": ([128, 128], 128)}


class Attempt(NamedTuple):
    """One run toward a score. Its seconds are the whole process's, less those of evaluation."""

    reached: bool
    env_steps: int
    seconds: float
    evaluations: list[float]


def settings_for(env: str, seed: int, **stop: Any) -> dict[str, Any]:
    task = TASKS[env]
    return {
        "env": env,
        "seed": seed,
        "algorithm": {"name": task.algorithm},
        "layout": {"workers": 0},
        "stop": stop,
        "eval": {"every_steps": task.every_steps, "episodes": task.episodes, "envs": 10},
        "metrics": {"report": False},
    }


def attempt(env: str, settings: dict[str, Any], label: str = "") -> Attempt:
    summary, process_s, _ = run_podrace(settings)
    statistic = TASKS[env].statistic
    result = Attempt(
        reached=summary["reached_target"],
        env_steps=summary["env_steps"],
        seconds=process_s - summary["time_s"]["evaluate"],
        evaluations=[round(row[statistic], 2) for row in summary["metrics"] if statistic in row],
    )
    print(env, label, "seed", settings["seed"], result, flush=True)
    return result


def to_score(env: str, seed: int, trainer: str, peer_minutes: float) -> Attempt:
    """`trainer` is the task's algorithm, `ppo` with its recipe and budget, or `sbx`."""
    task = TASKS[env]
    if trainer == "sbx":
        job = task._asdict() | {"env": env, "seed": seed, "seconds": 60 * peer_minutes}
        run, process_s, _ = run_peer("sbx", job, PEER_SCRIPT)
        seconds = process_s - run["evaluating_s"]
        result = Attempt(run["reached"], run["env_steps"], seconds, run["returns"])
        print(env, trainer, "seed", seed, result, flush=True)
        return result
    settings = settings_for(env, seed, when=f"{task.statistic} >= {task.score}")
    if trainer == "ppo":
        settings["algorithm"] = {"name": "ppo"}
        settings["eval"]["every_steps"] *= 4
    else:
        settings["stop"]["steps"] = task.budget
    return attempt(env, settings, trainer)


def score_table(runs: list[tuple[str, int, str]], options: argparse.Namespace) -> None:
    attempts = one_core_each(to_score, [(*run, options.peer_minutes) for run in runs])
    grouped: dict[tuple[str, str], list[Attempt]] = {}
    for (env, _, trainer), result in zip(runs, attempts, strict=True):
        grouped.setdefault((env, trainer), []).append(result)
    rows = [
        [
            env,
            TASKS[env].score,
            trainer,
            f"{sum(result.reached for result in results)} of {len(results)}",
            spread(result.env_steps for result in results),
            spread(result.seconds for result in results),
        ]
        for (env, trainer), results in grouped.items()
    ]
    header = ["Env", "Score", "Trainer", "Reached", "Env steps", "Seconds"]
    print_table("To the score. A run that misses it counts with all that it took", header, rows)


def chosen_envs(envs: Any, options: argparse.Namespace) -> list[str]:
    chosen = select_cases(dict.fromkeys(envs), options.only)
    return [env for env in chosen if env != FETCH or options.only]


def scores(options: argparse.Namespace) -> None:
    envs = chosen_envs(TASKS, options)
    seeds = range(options.seeds)
    score_table([(env, seed, TASKS[env].algorithm) for env in envs for seed in seeds], options)


def peers(options: argparse.Namespace) -> None:
    envs = chosen_envs(MUJOCO, options)
    seeds = range(options.seeds)
    runs = [(env, seed, trainer) for trainer in options.peers for env in envs for seed in seeds]
    score_table(runs, options)


def final(options: argparse.Namespace) -> None:
    def train(env: str) -> list[Any]:
        settings = settings_for(env, seed=0, steps=1_000_000)
        settings["eval"]["every_steps"] = 100_000
        summary, process_s, peak_bytes = run_podrace(settings, watch_memory=True)
        returns = [
            round(row[key]) for row in summary["metrics"] if (key := "eval/mean_return") in row
        ]
        return [env, returns, round(process_s), round(peak_bytes / 1e6)]

    rows = one_core_each(train, [[env] for env in chosen_envs(FINAL, options)])
    header = ["Env", "Return at each 100,000 steps", "Seconds", "Peak MB"]
    print_table("A million steps", header, rows)


def parts(options: argparse.Namespace) -> None:
    def mean_evaluation(env: str, part: str, seed: int) -> float:
        settings = settings_for(env, seed, steps=PARTS_STEPS[env])
        settings["eval"] = {"every_steps": PARTS_STEPS[env] // 10, "episodes": 4}
        for section, changes in PARTS[part].items():
            settings[section] = settings.get(section, {}) | changes
        return statistics.mean(attempt(env, settings, f"without {part}").evaluations[5:])

    envs = chosen_envs(PARTS_STEPS, options)
    runs = [(env, part, seed) for seed in range(options.seeds) for env in envs for part in PARTS]
    results = dict(zip(runs, one_core_each(mean_evaluation, runs), strict=True))
    rows = [
        [part, *(spread(results[env, part, seed] for seed in range(options.seeds)) for env in envs)]
        for part in PARTS
    ]
    print_table("The mean evaluation in the second half of a short run", ["Without", *envs], rows)


def speed(options: argparse.Namespace) -> None:
    """Time only DQN's updates, with their sampling. Each trainer has every core."""

    def ours(hidden: list[int], size: int, **network: Any) -> float:
        settings = {
            "env": "LunarLander-v3",
            "algorithm": {"name": "dqn", "minibatch_size": size, "updates_per_transition": 1},
            "network": {"hidden": hidden, **network},
            "rollout": {"lag": 0},
            "layout": {"workers": 0},
        }
        summary = run_podrace(settings, steady_s=8).result
        return summary["metrics"][-1]["learn/updates"] / summary["time_s"]["learn"]

    def theirs(hidden: list[int], size: int) -> float:
        job = {"env": "LunarLander-v3", "hidden": hidden, "minibatch_size": size, "seconds": 3}
        runs = (run_peer("sb3", job | {"threads": count}, PEER_SCRIPT) for count in (1, 2))
        return max(run.result["updates_per_second"] for run in runs)

    rows = []
    for label, size in select_cases(SIZES, options.only).items():
        rates = [
            (ours(*size), ours(*size, atoms=None, rms_norm=False), theirs(*size))
            for _ in range(options.seeds)
        ]
        rows.append([label, *map(spread, zip(*rates, strict=True))])
    header = ["Networks", "podrace", "podrace, with the peer's plain network", "Stable-Baselines3"]
    print_table("DQN's updates a second on LunarLander-v3", header, rows)


if __name__ == "__main__":
    sections = {section.__name__: section for section in (scores, peers, final, parts, speed)}
    parser = argparse.ArgumentParser()
    parser.add_argument("sections", nargs="*", default=list(sections))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--peer-minutes", type=float, default=20)
    parser.add_argument("--only", nargs="*", default=[], help="words in the names of the cases")
    arguments = parser.parse_args()
    print_machine()
    for section in arguments.sections:
        sections[section](arguments)

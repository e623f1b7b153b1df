"""Time to a score on the example Godot game: podrace beside godot-rl with Stable-Baselines3.

It needs Debian's godot3-server. Every trainer has one game, with the same Speed Up. A time is that
of the whole process, less the second that godot-rl sleeps when it closes a game.
"""

import argparse
import functools
import shlex
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from benchmarks.harness import ROOT, print_machine, print_table, run_peer, run_podrace, spread
from benchmarks.peers import GAME_PEERS, peer_python

ENGINE = "godot3-server"
PROJECT = ROOT / "examples/godot"
DRONES = 16
PEER = "godot_rl"
CONFIG = yaml.safe_load((PROJECT / "hover.yaml").read_text())
SAME_PPO = {
    "learning_rate": float(CONFIG["algorithm"]["learning_rate"]),
    "gamma": CONFIG["algorithm"]["gamma"],
    "gae_lambda": CONFIG["algorithm"]["gae_lambda"],
    "n_epochs": CONFIG["algorithm"]["epochs"],
    "batch_size": CONFIG["algorithm"]["minibatch_size"],
    "ent_coef": CONFIG["algorithm"]["entropy_coef"],
    "n_steps": CONFIG["rollout"]["length"],
}
ITS_OWN_PPO = {"ent_coef": 0.0001, "n_steps": 32}
"""The settings of godot-rl's example script."""


class Timing(NamedTuple):
    seconds: float
    decisions: int
    reached: bool


def time_podrace(seed: int, score: float, limit_s: float) -> Timing:
    stop = {"steps": "off", "mean_return": score, "minutes": limit_s / 60}
    env = CONFIG["env"] | {"id": f"godot:{PROJECT}"}
    summary, seconds, _ = run_podrace(CONFIG | {"env": env, "seed": seed, "stop": stop})
    return Timing(seconds, summary["env_steps"] * DRONES, summary["reached_target"])


def time_peer(
    seed: int, score: float, limit_s: float, *, ppo: dict[str, Any], fixed_fps: int | None
) -> Timing:
    peer = GAME_PEERS[PEER]
    with tempfile.TemporaryDirectory() as folder:
        launcher = Path(folder, "hover.x86_64")  # godot-rl starts only exported games.
        launcher.write_text(f'#!/bin/sh\nexec {ENGINE} --path {shlex.quote(str(PROJECT))} "$@"\n')
        launcher.chmod(0o755)
        job = {
            "path": str(launcher),
            "seed": seed,
            "target": score,
            "limit_s": limit_s,
            "game": {"speedup": CONFIG["env"]["kwargs"]["speedup"], "framerate": fixed_fps},
            "ppo": ppo,
        }
        result, seconds, _ = run_peer(PEER, job | peer.layouts[0], peer.script)
    return Timing(seconds - result["closing_s"], result["decisions"], result["reached"])


TRAINERS: dict[str, Callable[[int, float, float], Timing]] = {
    "podrace": time_podrace,
    "godot-rl, same PPO settings, with --fixed-fps": functools.partial(
        time_peer, ppo=SAME_PPO, fixed_fps=60
    ),
    "godot-rl, same PPO settings, without": functools.partial(
        time_peer, ppo=SAME_PPO, fixed_fps=None
    ),
    "godot-rl, its own PPO settings, with --fixed-fps": functools.partial(
        time_peer, ppo=ITS_OWN_PPO, fixed_fps=60
    ),
}


def main(seeds: int, score: float, limit_s: float) -> None:
    if not shutil.which(ENGINE):
        print(f"Skipped, as {ENGINE} is not installed.")
        return
    peer_python(PEER)
    print_machine()
    for name in list(TRAINERS)[:2]:  # This fills the caches of files and of compiled code.
        TRAINERS[name](0, score, 0.5)
    timings: dict[str, list[Timing]] = {name: [] for name in TRAINERS}
    for seed in range(seeds):
        for name, trainer in TRAINERS.items():
            timings[name].append(trainer(seed, score, limit_s))
            print(f"{name}; seed {seed}: {timings[name][-1]}", file=sys.stderr, flush=True)
    our_s = statistics.median(timing.seconds for timing in timings["podrace"])
    rows = [
        [
            name,
            spread((run.seconds for run in runs), 1),
            f"{statistics.median(run.seconds for run in runs) / our_s:.1f}",
            spread(run.decisions for run in runs),
            f"{sum(run.reached for run in runs)} of {seeds}",
        ]
        for name, runs in timings.items()
    ]
    header = ["Trainer", "Seconds", "Times podrace's", "Agent steps", "Reached"]
    title = (
        f"To a mean return of {score:g}. A run that misses it counts with its {limit_s:g} s limit."
    )
    print_table(title, header, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--score", type=float, default=CONFIG["stop"]["mean_return"])
    parser.add_argument("--limit-s", type=float, default=60.0)
    main(**vars(parser.parse_args()))

"""Checks that a change leaves results as they were, over a spread of short runs.

python -m benchmarks.same_weights record FILE    # before the change
python -m benchmarks.same_weights check FILE [CASE ...]

Rounding differs between CPUs and between releases of JAX, so record and check on one machine. Only
public names are used, so PYTHONPATH may point at the `src` of another commit.
"""

import argparse
import contextlib
import hashlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.numpy
import yaml

import podrace
import standin
from examples.fmu.build import build as build_fmu

ROOT = Path(__file__).parents[1]
SMALL: dict[str, Any] = {
    "recipe": False,
    "network": {"hidden": [16]},
    "rollout": {"envs": 8, "length": 16, "groups": 2},
    "layout": {"workers": 0},
    "stop": {"steps": 768},
    "metrics": {"report": False},
}
SAC = {"name": "sac", "warmup": 64, "minibatch_size": 16, "updates_per_transition": 0.25}
SIGNAL = {"network": {"hidden": [8]}}
MEMORY = {"memory": "lstm", "memory_size": 8, "sequence_length": 4}
SPREAD = "pettingzoo:simple_spread"


def train(target: Any, run_dir: str = "run", **changes: Any) -> podrace.Run:
    settings = SMALL | {key: SMALL.get(key, {}) | value for key, value in changes.items()}
    return podrace.train(target, run_dir=run_dir, quiet=True, **{"algorithm": "ppo"} | settings)


def resumed(target: str, **changes: Any) -> podrace.Run:
    return podrace.resume(train(target, **changes), quiet=True, stop={"steps": 1280})


def imitation(target: str, algorithm: dict[str, Any]) -> podrace.Run:
    demos = "expert.safetensors"
    podrace.evaluate(train(target, "expert", stop={"steps": 128}), episodes=2, record=demos)
    imitators = {"gail": SIGNAL | {"demos": demos}, "cloning": {"demos": demos}}
    return train(target, algorithm=algorithm | imitators | {"curiosity": SIGNAL, "rnd": SIGNAL})


def fmu() -> podrace.Run:
    build_fmu(Path("pendulum.fmu"))
    config = yaml.safe_load((ROOT / "examples/fmu/pendulum.yaml").read_text())
    return train(config["env"], parameters=config["parameters"])


def unity(game: str, max_steps: int) -> podrace.Run:
    config = yaml.safe_load((ROOT / f"standin/configs/{game}.yaml").read_text())
    for behavior in config["behaviors"].values():
        behavior["max_steps"] = max_steps
    Path("trainer.yaml").write_text(yaml.safe_dump(config))
    player = standin.install(Path.cwd(), game=game)
    main = "from podrace.cli.learn import main; main()"
    flags = ["--env", str(player), "--seed", "1", "--workers", "0", "--set", "metrics.report=false"]
    command = [sys.executable, "-c", main, "trainer.yaml", *flags]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return podrace.Run("results/ppo")


CASES: dict[str, Callable[[], podrace.Run]] = {
    "ppo": partial(resumed, "CartPole-v1", eval={"every_steps": 512, "episodes": 2}),
    "ppo_workers": partial(
        train, "Pendulum-v1", rollout={"lag": 1}, layout={"workers": 2, "inference": "central"}
    ),
    "a2c": partial(train, "CartPole-v1", algorithm={"name": "a2c", "horizon": 24}),
    "impala": partial(train, "jax:CartPole-v1", algorithm={"name": "impala"}),
    "pg": partial(train, "CartPole-v1", algorithm={"name": "pg", "batch_size": 64}),
    "sac": partial(resumed, "Pendulum-v1", algorithm=SAC | {"save_replay": True}),
    "sac_recurrent": partial(train, "CartPole-v1", algorithm=SAC, network=MEMORY),
    "recurrent": partial(train, "CartPole-v1", network=MEMORY),
    "images": partial(train, "jax:Breakout-MinAtar", network={"shared_critic": True}),
    "imitation": partial(imitation, "CartPole-v1", {}),
    "sac_imitation": partial(imitation, "Pendulum-v1", SAC),
    "self_play": partial(
        train,
        "openspiel:kuhn_poker",
        algorithm={"batch_size": 64, "magnet_coef": 0.1},
        self_play={"snapshot_every": 256},
    ),
    "poca": partial(train, SPREAD, algorithm={"name": "poca", "epochs": 2}),
    "unity": partial(unity, "ball", 5000),
    "unity_teams": partial(unity, "teams", 2500),
    "fmu": fmu,
}


def fingerprint(run: podrace.Run) -> dict[str, Any]:
    """Return what must not change: the weights, the rest of the checkpoint, and what was logged."""
    arrays = safetensors.numpy.load_file(max(run.path.glob("checkpoints/step-*.safetensors")))
    checkpoint = hashlib.sha256()
    for name in sorted(arrays):
        checkpoint.update(name.encode() + arrays[name].tobytes())
    returns = json.dumps([episode["return"] for episode in run.episodes])
    learned = [
        {name: value for name, value in sorted(row.items()) if name.startswith("learn/")}
        for row in run.metrics
    ]
    return {
        "weights_sha256": run.summary["weights_sha256"],
        "checkpoint_sha256": checkpoint.hexdigest(),
        "returns_sha256": hashlib.sha256(returns.encode()).hexdigest(),
        "learning_metrics_sha256": hashlib.sha256(json.dumps(learned).encode()).hexdigest(),
        "summary_keys": sorted(run.summary),
    }


def run_case(name: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return fingerprint(CASES[name]())


def check(recorded: dict[str, Any], names: list[str]) -> bool:
    all_same = True
    for name in names:
        actual = run_case(name)
        changed = [key for key, value in recorded[name].items() if actual[key] != value]
        verdict = f"CHANGED {', '.join(changed)}" if changed else "same"
        print(f"{name}: {verdict}", flush=True)
        all_same = all_same and not changed
    return all_same


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("record", "check"))
    parser.add_argument("file", type=Path)
    parser.add_argument("cases", nargs="*", help=f"By default all: {', '.join(CASES)}")
    arguments = parser.parse_args()
    names = arguments.cases or list(CASES)
    if arguments.action == "record":
        arguments.file.write_text(json.dumps({name: run_case(name) for name in names}, indent=1))
    else:
        sys.exit(not check(json.loads(arguments.file.read_text()), names))

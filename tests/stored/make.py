"""Makes the stored runs of today's format version, and records what their policies answer.

    python -m tests.stored.make

Run it when the format version goes up. The folders of released versions never change: every later
podrace must go on opening them.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

import gymnasium
import numpy as np

import podrace
from podrace.runs.files import FORMAT_VERSION

HERE = Path(__file__).parent
EXPECTED, RECORDING = "expected.json", "play.safetensors"

RUNS = {
    "cartpole": {
        "target": "CartPole-v1",
        "algorithm": {"learning_rate": {"start": 3e-3, "end": 3e-3}},
        "rollout": {"envs": 64, "length": 32, "groups": 1},
        "stop": {"steps": 16_384, "window": 20},
        "checkpoint": {"every_steps": 8192, "keep": 5, "when": "round <= 1"},
        "eval": {"every_steps": 8192, "episodes": 4},
    },
    "kuhn": {
        "target": "openspiel:kuhn_poker",
        "algorithm": {"batch_size": 256, "magnet_coef": {"start": 0.1, "end": 0.1}},
        "rollout": {"envs": 32, "length": 16, "groups": 1},
        "self_play": {"snapshot_every": 1024},
        "stop": {"steps": 3072},
    },
    "pendulum": {
        "target": "Pendulum-v1",
        "env": {"max_episode_steps": 16},
        "algorithm": {"name": "sac", "warmup": 64, "minibatch_size": 32, "save_replay": True},
        "rollout": {"envs": 4, "length": 16, "groups": 1},
        "stop": {"steps": 256},
    },
    "memory": {
        "target": "CartPole-v1",
        "algorithm": {"rnd": {"network": {"hidden": [8]}}, "minibatch_size": 64},
        "network": {"hidden": [8], "memory": "lstm", "memory_size": 8},
        "rollout": {"envs": 16, "length": 16, "groups": 1},
        "stop": {"steps": 1024},
    },
}
_ALL = {
    "recipe": False,
    "network": {"hidden": [16]},
    "layout": {"workers": 0, "devices": "cpu"},
    "metrics": {"report": False, "max_episodes_per_round": 8},
}


def inputs_for(target):
    """Return a batch of observations, and their masks or None."""
    if target.startswith("openspiel:"):
        import pyspiel

        game, states = pyspiel.load_game(target.removeprefix("openspiel:")), []
        for history in ([0, 1], [2, 0], [1, 2, 0], [2, 1, 1], [1, 0, 1], [0, 2, 0, 1]):
            states.append(game.new_initial_state())
            for move in history:
                states[-1].apply_action(move)
        masks = [it.legal_actions_mask() for it in states]
        return {"obs": [it.information_state_tensor() for it in states], "mask": masks}
    shape = gymnasium.make(target).observation_space.shape
    return {"obs": np.random.default_rng(0).normal(0, 0.2, (6, *shape)).tolist(), "mask": None}


def answers(policy, obs, mask):
    """A policy with memory has seen each observation once before."""
    obs, found = np.float32(obs), {}
    given = {"mask": mask and np.array(mask, bool), "state": None}
    if policy.recurrent:
        given["state"] = found["state"] = policy.act(obs, state=policy.initial_state(len(obs)))[1]
        found["action"], found["next_state"] = policy.act(obs, **given)
    else:
        found["action"] = policy.act(obs, **given)
    if policy.spec.choices:
        found["probabilities"] = policy.probabilities(obs, **given)
    with contextlib.suppress(podrace.InputError):  # A snapshot has no critic.
        found["value"] = policy.value(obs, **given)
    return {name: values.tolist() for name, values in found.items()}


def describe(run, inputs):
    files = sorted(it for it in run.path.glob("*/*.safetensors") if it.stem != "replay")
    return {
        "inputs": inputs,
        "rounds": len(run.metrics),
        "episodes": len(run.episodes),
        "latest": answers(podrace.load(run), **inputs),
        "files": {
            it.relative_to(run.path).as_posix(): answers(podrace.load(it), **inputs) for it in files
        },
    }


def main():
    folder = HERE.resolve() / f"v{FORMAT_VERSION}"
    if folder.exists():
        sys.exit(f"{folder} exists. If that version was never released, delete it first.")
    # Relative paths keep this machine's out of the files.
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        expected = {}
        for name, settings in RUNS.items():
            run = podrace.train(run_dir=name, quiet=True, **_ALL | settings)
            expected[name] = describe(run, inputs_for(settings["target"]))
        played = podrace.evaluate("memory", episodes=2, record=RECORDING)
        expected = {"runs": expected, "recorded_steps": int(sum(played.lengths))}
        Path(EXPECTED).write_text(json.dumps(expected, separators=(",", ":")) + "\n", newline="\n")
        shutil.copytree(scratch, folder, ignore=shutil.ignore_patterns(".lock"))


if __name__ == "__main__":
    main()

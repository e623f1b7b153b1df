"""Makes the stored runs of the current format version, and records their policies' outputs.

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
EXPECTED = "expected.json"
RECORDING = "play.safetensors"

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
_COMMON_SETTINGS = {
    "recipe": False,
    "network": {"hidden": [16]},
    "layout": {"workers": 0, "devices": "cpu"},
    "metrics": {"report": False, "max_episodes_per_round": 8},
}


def inputs_for(target):
    """Return a batch of observations, and their masks or None."""
    if target.startswith("openspiel:"):
        import pyspiel

        game = pyspiel.load_game(target.removeprefix("openspiel:"))
        states = []
        for history in ([0, 1], [2, 0], [1, 2, 0], [2, 1, 1], [1, 0, 1], [0, 2, 0, 1]):
            states.append(game.new_initial_state())
            for move in history:
                states[-1].apply_action(move)
        masks = [state.legal_actions_mask() for state in states]
        return {"obs": [state.information_state_tensor() for state in states], "mask": masks}
    shape = gymnasium.make(target).observation_space.shape
    return {"obs": np.random.default_rng(0).normal(0, 0.2, (6, *shape)).tolist(), "mask": None}


def policy_outputs(policy, obs, mask):
    """Return the policy's outputs by name. A recurrent one first sees each observation once."""
    obs = np.float32(obs)
    mask = None if mask is None else np.array(mask, bool)
    outputs = {}
    if policy.recurrent:
        _, state = policy.act(obs, state=policy.initial_state(len(obs)))
        outputs["state"] = state
        outputs["action"], outputs["next_state"] = policy.act(obs, mask=mask, state=state)
    else:
        state = None
        outputs["action"] = policy.act(obs, mask=mask)
    if policy.spec.choices:
        outputs["probabilities"] = policy.probabilities(obs, mask=mask, state=state)
    with contextlib.suppress(podrace.InputError):  # A snapshot has no critic.
        outputs["value"] = policy.value(obs, mask=mask, state=state)
    return {name: values.tolist() for name, values in outputs.items()}


def describe(run, inputs):
    """Return the run's entry in expected.json."""
    files = sorted(file for file in run.path.glob("*/*.safetensors") if file.stem != "replay")
    return {
        "inputs": inputs,
        "rounds": len(run.metrics),
        "episodes": len(run.episodes),
        "latest": policy_outputs(podrace.load(run), **inputs),
        "files": {
            file.relative_to(run.path).as_posix(): policy_outputs(podrace.load(file), **inputs)
            for file in files
        },
    }


def main():
    folder = HERE.resolve() / f"v{FORMAT_VERSION}"
    if folder.exists():
        sys.exit(f"{folder} exists. If that version was never released, delete it first.")
    # Relative paths keep this machine's folder names out of the files.
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        expected = {}
        for name, settings in RUNS.items():
            run = podrace.train(run_dir=name, quiet=True, **_COMMON_SETTINGS | settings)
            expected[name] = describe(run, inputs_for(settings["target"]))
        evaluation = podrace.evaluate("memory", episodes=2, record=RECORDING)
        expected = {"runs": expected, "recorded_steps": int(sum(evaluation.lengths))}
        Path(EXPECTED).write_text(json.dumps(expected, separators=(",", ":")) + "\n", newline="\n")
        shutil.copytree(scratch, folder, ignore=shutil.ignore_patterns(".lock"))


if __name__ == "__main__":
    main()

"""A plain learner for tests. It records every transition, and can mark weights by version."""

import time

import numpy as np

from podrace.config.algorithms import AlgorithmConfig
from podrace.config.values import NonNegative
from podrace.core.learner import LearnerState
from podrace.core.spaces import MEMORY
from podrace.runs.checkpoints import CheckpointManager

NAME = "tests.support.replay:Replay"


class Replay:
    """With `signs`, agents under version v choose v modulo the number of choices."""

    class Settings(AlgorithmConfig):
        signs: bool = False
        sleep_s: NonNegative = 0.0
        fails_at: int | None = None

    @classmethod
    def metric_names(cls):
        return ["replay_size"]

    def __init__(self, setup):
        self.settings = setup.settings
        self.weights = setup.blueprint.acting.to_arrays()
        self.replay = {}
        self._sign(0)

    def learn(self, transitions, clock):
        if clock.version == self.settings.fails_at:
            raise ArithmeticError("the learner broke")
        time.sleep(self.settings.sleep_s)
        columns = {
            name: column
            for name, column in vars(transitions).items()
            if not isinstance(column, dict)
        }
        columns["obs"] = next(iter(transitions.obs.values()))
        columns["next"] = next(iter(transitions.next_obs().values()))
        if MEMORY in transitions.obs:
            columns[MEMORY] = transitions.obs[MEMORY]
            columns[f"next_{MEMORY}"] = transitions.next_obs()[MEMORY]
        columns["arrived"] = np.full(len(transitions), clock.version)
        for name, values in columns.items():
            self.replay[name] = np.concatenate([self.replay.get(name, values[:0]), values])
        self._sign(clock.version + 1)
        return {"replay_size": len(self.replay["reward"])}

    def acting_state(self):
        return self.weights

    def save(self):
        return LearnerState(self.weights, dict(self.replay))

    def restore(self, state):
        self.weights, self.replay = state.weights, dict(state.training)

    def _sign(self, version):
        if self.settings.signs:
            bias = np.zeros_like(self.weights["acting.actor.head.bias"])
            bias[version % len(bias)] = 1e4
            self.weights = self.weights | {"acting.actor.head.bias": bias}


def replays(run):
    checkpoint, _ = CheckpointManager(run.path).get("latest")
    return {role: saved.state.training for role, saved in checkpoint.roles.items()}


def train_replay(target, algorithm=(), **changes):
    import podrace
    from tests.support import settings

    chosen = settings(**changes) | {"algorithm": {"name": NAME, **dict(algorithm)}}
    return podrace.train(target, quiet=True, **chosen)

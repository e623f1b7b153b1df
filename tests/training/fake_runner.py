"""A `RoundRunner` with no envs, no transitions and no compiled update."""

from contextlib import contextmanager
from unittest import mock

import numpy as np

from podrace.config.yaml_writer import section_data
from podrace.core.learner import LearnerState
from podrace.core.transitions import Episodes
from podrace.evaluation.results import Evaluation
from podrace.nets.model import ModelSpec
from podrace.runs.checkpoints import SavedRole
from podrace.training import launch
from podrace.training.round_runner import RoundResult


class FakeRunner:
    """In each round, every env finishes one episode that pays 1 a step, and there is one update.

    It saves the networks' initial weights, so its runs can be loaded and evaluated.
    """

    def __init__(self, context):
        self.context = context
        self.clock = context.start.clock(context.plan.config)
        self.roles = []
        self.can_save = False
        self.finished_roles = set()
        self.closed = False

    def restore(self):
        self.roles = list(self.context.plan.probe.roles)
        self.can_save = True

    def open(self):
        pass

    def run_round(self):
        envs, length = self.context.plan.envs, self.context.plan.config.rollout.length
        self.update()
        self.clock = self.clock._replace(
            version=self.clock.version + 1, env_steps=self.clock.env_steps + envs * length
        )
        episodes = Episodes(
            env=np.arange(envs),
            slot=np.zeros(envs, int),
            tick=np.full(envs, self.clock.version * length),
            total_reward=np.full(envs, float(length)),
            length=np.full(envs, length),
            info={},
        )
        learning = [role for role in self.roles if role not in self.finished_roles]
        return RoundResult(
            env_steps=envs * length,
            new_roles=self.context.plan.probe.roles,
            transition_counts=dict.fromkeys(self.roles, envs * length),
            experience={},
            episodes=dict.fromkeys(self.roles, episodes),
            learner_metrics={role: {"updates": self.clock.version} for role in learning},
        )

    def update(self):
        """A test overrides this to make something happen in the middle of a round."""

    def evaluate(self):
        length = self.context.plan.config.rollout.length
        return Evaluation(returns=[float(length)], lengths=[length], info={}, unfinished=0)

    def stop_learning(self, roles):
        self.finished_roles.update(roles)

    def learner_states(self):
        config, saved = self.context.plan.config, {}
        for role, spec in self.context.plan.probe.roles.items():
            network = config.network_of(role)
            weights = ModelSpec(role, spec, network, config.seed).acting.to_arrays()
            saved[role] = SavedRole(spec, LearnerState(weights, {}), section_data(network))
        return lambda: saved

    def save_replay_buffers(self):
        pass

    def close(self, grace_s):
        self.closed = True
        return []


@contextmanager
def fake_rounds(runner_class=FakeRunner):
    """Make runs use a fake runner. It also works as a decorator. Yields the runners made."""
    runners = []

    def make_runner(context):
        runners.append(runner_class(context))
        return runners[-1]

    with mock.patch.object(launch, "make_runner", make_runner):
        yield runners

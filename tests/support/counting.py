"""A many-role env that keeps its own ledger of transitions, to hold the trainer's against."""

import json
from pathlib import Path

import numpy as np
from gymnasium import spaces

from podrace.core.spaces import RoleSpec
from podrace.core.steps import Deciding, Ended, Report, Step
from podrace.envs.gym_spaces import convert_space
from tests.support.envs import Jitter, box

CHOICES = 16
PERIODS = {"fast": 1, "slow": 7, "late": 29}
LATE_ARRIVAL = 19
SPEC = RoleSpec(
    convert_space(box(4), "observation"), convert_space(spaces.Discrete(CHOICES), "action")
)


class Agent:
    def __init__(self, life, born):
        self.life, self.born = life, born
        self.unreported = self.total = 0.0
        self.decisions = 0
        self.open = None


class Counting:
    """One env. An observation is (env id, slot, life, tick), so no two are alike.

    `fast` decides at every step and `slow` at every seventh. `late` appears at step 19 and decides
    every 29. Fast agents die or time out; slot 0 is reused in the same step, slot 1 after a gap.
    Every agent earns something at every step, which depends on its last action.
    """

    num_envs = 1

    def __init__(self, ledger=None, jitter=None):
        self.roles = {}
        self.folder, self.jitter = ledger, jitter and Jitter(jitter)

    def reset(self, seeds):
        self.seed, self.tick, self.lives = seeds[0], 0, 0
        self.id = self.seed % 100_000
        self.agents, self.transitions, self.episodes = {}, [], []
        for key in [("fast", 1), ("fast", 0), ("slow", 0)]:
            self._birth(key)
        return self._report({}, 0)

    def step(self, actions):
        if self.jitter:
            self.jitter()
        for role, slots in self.asked.items():
            for slot, action in zip(slots, actions[role][""].tolist(), strict=True):
                agent = self.agents[role, slot]
                agent.open = {"role": role, "obs": self._obs((role, slot)), "action": action}
                agent.decisions += 1
        self.tick += 1
        ended = {}
        for key, agent in list(self.agents.items()):
            earned = self.tick % 5 + agent.open["action"] / CHOICES
            agent.unreported += earned
            agent.total += earned
            lifespan = {"fast": 3 + (self.id + agent.life) % 9, "slow": 24, "late": 10**9}[key[0]]
            if self.tick - agent.born == lifespan:
                terminated = agent.life % 3 > 0
                ended[key] = (
                    self._close(key, "terminated" if terminated else "truncated"),
                    terminated,
                )
                self.episodes.append([key[0], agent.total, agent.decisions])
                del self.agents[key]
        for key in [("fast", 0), ("slow", 0)] + [("fast", 1)] * (self.tick % 4 == 0):
            if key not in self.agents:
                self._birth(key)
        if self.tick == LATE_ARRIVAL:
            self._birth(("late", 5))
        return self._report(ended, 1)

    def close(self):
        if self.folder:
            ledger = {"transitions": self.transitions, "episodes": self.episodes}
            Path(self.folder, f"{self.seed}.json").write_text(json.dumps(ledger))

    def _birth(self, key):
        self.lives += 1
        self.agents[key] = Agent(self.lives, self.tick)
        self.roles.setdefault(key[0], SPEC)

    def _obs(self, key):
        return [self.id, key[1], self.agents[key].life, self.tick]

    def _close(self, key, ending):
        agent, obs = self.agents[key], self._obs(key)
        reward, agent.unreported = agent.unreported, 0.0
        if agent.open is not None:
            self.transitions.append(agent.open | {"reward": reward, "next": obs, "ending": ending})
        return obs, reward

    def _report(self, ended, env_steps):
        reports, self.asked = {}, {}
        for role, period in PERIODS.items():
            gone = [key for key in ended if key[0] == role]
            due = [
                key
                for key, agent in self.agents.items()
                if key[0] == role and (self.tick - agent.born) % period == 0
            ]
            if due:
                self.asked[role] = [slot for _, slot in due]
            flags = np.array([ended[key][1] for key in gone])
            if gone or due:
                reports[role] = Report(
                    Ended(*_columns(gone, [ended[key][0] for key in gone]), flags, {})
                    if gone
                    else None,
                    Deciding(*_columns(due, [self._close(key, None) for key in due]))
                    if due
                    else None,
                )
        return Step(reports, env_steps)


def _columns(keys, news):
    obs, rewards = zip(*news, strict=True)
    slots = np.array([slot for _, slot in keys], np.int32)
    return np.zeros(len(keys), np.int32), slots, {"": np.array(obs, np.float32)}, np.array(rewards)

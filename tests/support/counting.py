"""An env with several roles that logs its own transitions, to compare with the trainer's."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from gymnasium import spaces

from podrace.core.spaces import RoleSpec
from podrace.core.steps import Deciding, Ended, Report, Step
from podrace.envs.gym_conversion import convert_space
from tests.support.envs import Jitter, box

CHOICES = 16
PERIODS = {"fast": 1, "slow": 7, "late": 29}
LATE_ARRIVAL = 19
SPEC = RoleSpec(
    convert_space(box(4), "observation"), convert_space(spaces.Discrete(CHOICES), "action")
)


@dataclass
class Agent:
    serial: int
    born_at: int
    unreported_reward: float = 0.0
    total_reward: float = 0.0
    decisions: int = 0
    open_transition: dict | None = None


class Counting:
    """One env. An observation is (env id, slot, agent's serial, tick), so no two are alike.

    `fast` decides at every step and `slow` at every seventh. `late` appears at step 19 and decides
    every 29. Fast agents die or time out; slot 0 is reused in the same step, slot 1 after a gap.
    Every agent earns something at every step, which depends on its last action.

    Agents are kept by (role, slot). On closing, the env writes its log to the folder `log_dir`.
    """

    num_envs = 1

    def __init__(self, log_dir=None, jitter=None):
        self.roles = {}
        self.log_dir = log_dir
        self.jitter = jitter and Jitter(jitter)

    def reset(self, seeds):
        self.seed = seeds[0]
        self.id = self.seed % 100_000
        self.tick = 0
        self.spawned = 0
        self.agents = {}
        self.transitions = []
        self.episodes = []
        for key in [("fast", 1), ("fast", 0), ("slow", 0)]:
            self._spawn(key)
        return self._report({}, env_steps=0)

    def step(self, actions):
        if self.jitter:
            self.jitter()
        for role, slots in self.deciding_slots.items():
            for slot, action in zip(slots, actions[role][""].tolist(), strict=True):
                agent = self.agents[role, slot]
                obs = self._obs((role, slot))
                agent.open_transition = {"role": role, "obs": obs, "action": action}
                agent.decisions += 1
        self.tick += 1
        endings = self._reward_and_remove_agents()
        self._refill_slots()
        return self._report(endings, env_steps=1)

    def close(self):
        if self.log_dir:
            log = {"transitions": self.transitions, "episodes": self.episodes}
            Path(self.log_dir, f"{self.seed}.json").write_text(json.dumps(log))

    def _reward_and_remove_agents(self):
        """Return the last observation, reward and `terminated` of each agent that ends."""
        endings = {}
        for key, agent in list(self.agents.items()):
            role, _ = key
            reward = self.tick % 5 + agent.open_transition["action"] / CHOICES
            agent.unreported_reward += reward
            agent.total_reward += reward
            lifespans = {"fast": 3 + (self.id + agent.serial) % 9, "slow": 24, "late": 10**9}
            if self.tick - agent.born_at == lifespans[role]:
                terminated = agent.serial % 3 > 0
                ending = "terminated" if terminated else "truncated"
                endings[key] = *self._close_transition(key, ending), terminated
                self.episodes.append([role, agent.total_reward, agent.decisions])
                del self.agents[key]
        return endings

    def _refill_slots(self):
        keys = [("fast", 0), ("slow", 0)]
        if self.tick % 4 == 0:
            keys.append(("fast", 1))
        if self.tick == LATE_ARRIVAL:
            keys.append(("late", 5))
        for key in keys:
            if key not in self.agents:
                self._spawn(key)

    def _spawn(self, key):
        role, _ = key
        self.spawned += 1
        self.agents[key] = Agent(self.spawned, self.tick)
        self.roles.setdefault(role, SPEC)

    def _obs(self, key):
        _, slot = key
        return [self.id, slot, self.agents[key].serial, self.tick]

    def _close_transition(self, key, ending):
        """Log the agent's open transition, and return the observation and reward to report."""
        agent = self.agents[key]
        obs = self._obs(key)
        reward, agent.unreported_reward = agent.unreported_reward, 0.0
        if agent.open_transition is not None:
            outcome = {"reward": reward, "next": obs, "ending": ending}
            self.transitions.append(agent.open_transition | outcome)
        return obs, reward

    def _report(self, endings, env_steps):
        reports = {}
        self.deciding_slots = {}
        for role, period in PERIODS.items():
            ended = deciding = None
            if slots := [slot for other_role, slot in endings if other_role == role]:
                obs, rewards, flags = zip(*(endings[role, slot] for slot in slots), strict=True)
                ended = Ended(**_columns(slots, obs, rewards), terminated=np.array(flags), info={})
            if slots := [
                slot
                for (other_role, slot), agent in self.agents.items()
                if other_role == role and (self.tick - agent.born_at) % period == 0
            ]:
                self.deciding_slots[role] = slots
                closed = [self._close_transition((role, slot), None) for slot in slots]
                obs, rewards = zip(*closed, strict=True)
                deciding = Deciding(**_columns(slots, obs, rewards))
            if ended or deciding:
                reports[role] = Report(ended, deciding)
        return Step(reports, env_steps)


def _columns(slots, obs, rewards):
    return {
        "env": np.zeros(len(slots), np.int32),
        "slot": np.array(slots, np.int32),
        "obs": {"": np.array(obs, np.float32)},
        "reward": np.array(rewards),
    }

"""Agents that decide at different times, and whose observations identify each transition.

An observation has the `FIELDS` below, all exact in float32:

- `seed` (modulo 2**24) and `pid` name the player, and tell a restarted one from the first.
- `serial` names the agent permanently, even when its id changes. All players use the same ids.
- `episode` counts that agent's episodes. A RESET abandons one and starts the next.
- `step` is the number of actions the agent has received in the episode.
- `continuous` and `discrete` are the last of them, as received; zeros at step 0.
- `ending` is 0 on a decision, 1 on a terminal record and 2 on an interrupted one.

So in a true transition the next observation has the same first four fields, `step` + 1 and the
action taken, and the reward is `reward_of` that next observation. An episode has `length_of`
transitions and ends as `ending_of` says. Where the length is 0, it is a terminal record with no
decision before it. The choice `forbidden_at` is masked.
"""

import os
from dataclasses import dataclass

import numpy as np

from standin.model import INTERRUPTED, RUNNING, TERMINAL, Actions, Behavior, FloatSensor, Records
from standin.world import World

FIELDS = ("seed", "pid", "serial", "episode", "step", "continuous", "discrete", "ending")
CHOICES = 5
FIRST_REWARD = 1000.0  # On records at step 0, which belong to no action


def reward_of(observation: np.ndarray) -> np.ndarray:
    """Return the reward that comes with an observation, or with each of a batch."""
    _, _, serial, episode, step, _, discrete, _ = np.moveaxis(observation, -1, 0)
    earned = step + discrete / 8 + serial % 16 / 128 + episode % 16 / 2048
    return np.where(step == 0, FIRST_REWARD, earned)


def length_of(serial: int, episode: int) -> int:
    return (3 * serial + 5 * episode + 1) % 7


def ending_of(serial: int, episode: int) -> int:
    return INTERRUPTED if (serial + episode) % 3 == 0 and length_of(serial, episode) else TERMINAL


def forbidden_at(serial: int, step: int) -> int:
    return (serial + step) % CHOICES


@dataclass
class _Agent:
    serial: int
    id: int
    episode: int = -1
    step: int = 0
    action: tuple[float, int] = (0.0, 0)
    due: int = 0  # The tick of its next record


class Counting:
    """A game for finding lost, repeated or misplaced transitions. It has nothing to learn."""

    def __init__(self, world: World) -> None:
        (name,) = world.options.names("Counting")
        sensor = FloatSensor(f"VectorSensor_size{len(FIELDS)}", (len(FIELDS),))
        self._world = world
        self._behavior = Behavior(f"{name}?team=0", (sensor,), 1, (CHOICES,))
        self._player = world.seed % 2**24, os.getpid()
        self._agents = [_Agent(serial, self._new_id()) for serial in range(world.agents(6))]
        self._deciding: list[_Agent] = []
        self._tick = 0

    def reset(self) -> list[Records]:
        self._tick = 0
        self._deciding = []
        for agent in self._agents:
            self._begin_episode(agent, wait=0)
        return self._report()

    def step(self, actions: dict[Behavior, Actions]) -> list[Records]:
        for row, agent in enumerate(self._deciding):
            continuous, discrete = actions[self._behavior]
            agent.action = continuous[row, 0], discrete[row, 0]
            agent.step += 1
            agent.due = self._tick + 1 + agent.serial % 3
        self._deciding = []
        self._tick += 1
        return self._report()

    def _report(self) -> list[Records]:
        """Report the due agents in random order. Every fifth tick reports only episode ends."""
        reports = []
        for index in self._world.rng.permutation(len(self._agents)):
            agent = self._agents[index]
            while agent.due <= self._tick and agent.step == length_of(agent.serial, agent.episode):
                reports.append(self._record(agent, ending_of(agent.serial, agent.episode)))
                self._after_episode(agent)
            if agent.due <= self._tick and self._tick % 5 != 4:
                reports.append(self._record(agent, RUNNING))
                self._deciding.append(agent)
        return reports

    def _after_episode(self, agent: _Agent) -> None:
        """Restart the agent: at once, after a wait, or after a longer wait and with a new id."""
        variant = (agent.serial + agent.episode) % 4
        next_to_empty_episode = 0 in (agent.step, length_of(agent.serial, agent.episode + 1))
        if next_to_empty_episode or variant == 3:
            agent.id = self._new_id()
            self._begin_episode(agent, wait=3)
        else:
            self._begin_episode(agent, wait=2 if variant == 2 else 0)

    def _begin_episode(self, agent: _Agent, wait: int) -> None:
        agent.episode += 1
        agent.step = 0
        agent.action = (0.0, 0)
        agent.due = self._tick + wait

    def _new_id(self) -> int:
        """Return a unique id. Ids are scattered, so that a trainer cannot rely on their order."""
        return (int(self._world.new_ids(1)[0]) + 1) * 1_327_217_885 % (2**31 - 1)

    def _record(self, agent: _Agent, ending: int) -> Records:
        values = (*self._player, agent.serial, agent.episode, agent.step, *agent.action, ending)
        observation = np.array([values], np.float32)
        forbidden = np.arange(CHOICES)[None] == forbidden_at(agent.serial, agent.step)
        ids = np.array([agent.id])
        return Records(
            self._behavior,
            ids,
            [observation],
            reward=reward_of(observation),
            ending=ending,
            forbidden=forbidden,
        )

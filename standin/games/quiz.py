"""The base class of the games that ask a new question at every step."""

from abc import ABC, abstractmethod

import numpy as np

from standin.model import TERMINAL, Actions, Behavior, Records
from standin.world import World


class Quiz(ABC):
    """A game in which all agents step together. Episodes have a fixed length and return up to 1."""

    def __init__(self, world: World, behavior: Behavior, count: int) -> None:
        self.behavior = behavior
        self.count = count
        self.rng = world.rng
        self._ids = world.new_ids(count)
        self._length = world.options.episode_steps or 5
        self._age = 0

    @abstractmethod
    def draw_questions(self) -> tuple[list[np.ndarray], np.ndarray | None]:
        """Draw new questions, and return the observations and the forbidden choices."""

    @abstractmethod
    def score_answers(self, actions: Actions) -> np.ndarray:
        """Score the answers to the last questions, from 0 to 1."""

    def reset(self) -> list[Records]:
        self._age = 0
        return [self._question(None)]

    def step(self, actions: dict[Behavior, Actions]) -> list[Records]:
        records = self._question(self.score_answers(actions[self.behavior]) / self._length)
        self._age += 1
        if self._age < self._length:
            return [records]
        return [records._replace(ending=TERMINAL), *self.reset()]

    def _question(self, reward: np.ndarray | None) -> Records:
        observations, forbidden = self.draw_questions()
        return Records(self.behavior, self._ids, observations, reward, forbidden=forbidden)

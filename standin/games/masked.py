"""Pick the observed choice in each of three branches, while random other choices are masked."""

import numpy as np

from standin.games.quiz import Quiz
from standin.model import Actions, Behavior, FloatSensor
from standin.world import World

BRANCHES = (3, 5, 2)
_OFFSETS = np.cumsum((0, *BRANCHES[:-1]))
_CHOICES = sum(BRANCHES)


class Masked(Quiz):
    """An agent observes the right choices one-hot, then a number to repeat if it is `hybrid`.

    The masks are not observed, so only a trainer that applies them can obey them.
    """

    def __init__(self, world: World) -> None:
        (name,) = world.options.names("Masked")
        sensor = FloatSensor(f"VectorSensor_size{_CHOICES + 1}", (_CHOICES + 1,))
        behavior = Behavior(f"{name}?team=0", (sensor,), int(world.options.hybrid), BRANCHES)
        super().__init__(world, behavior, world.agents(8))

    def draw_questions(self) -> tuple[list[np.ndarray], np.ndarray]:
        self._answers = (self.rng.random((self.count, len(BRANCHES))) * BRANCHES).astype(int)
        self._target = self.rng.uniform(-0.8, 0.8, self.count)
        observation = np.zeros((self.count, _CHOICES + 1), np.float32)
        observation[np.arange(self.count)[:, None], self._answers + _OFFSETS] = 1.0
        observation[:, -1] = self._target
        forbidden = (self.rng.random((self.count, _CHOICES)) < 0.3) & (observation[:, :-1] == 0)
        return [observation], forbidden

    def score_answers(self, actions: Actions) -> np.ndarray:
        score = (actions.discrete == self._answers).mean(axis=1)
        if not self.behavior.continuous:
            return score
        return (score + np.maximum(1 - np.abs(actions.continuous[:, 0] - self._target), 0)) / 2

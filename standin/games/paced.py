"""Two opponents, one of which decides far less often than the other."""

import numpy as np

from standin.model import RUNNING, TERMINAL, Actions, Behavior, FloatSensor, Records
from standin.world import World

_CUES = 3
_ONE_HOT = np.eye(_CUES, dtype=np.float32)


class _Side:
    """One of the two opponents, in all areas. It decides once in `period` ticks."""

    def __init__(self, world: World, name: str, period: int, areas: int) -> None:
        sensor = FloatSensor(f"VectorSensor_size{_CUES}", (_CUES,))
        self.behavior = Behavior(name, (sensor,), branches=(_CUES,))
        self.period = period
        self.ids = world.new_ids(areas)
        self.cue, self.correct, self.num_correct = np.zeros((3, areas), int)
        self.num_answers = 0


class Paced:
    """Each side earns `hint` for repeating its cue. The more accurate gets +1 and the other -1."""

    def __init__(self, world: World) -> None:
        options = world.options
        fast, slow = options.names("Fast", "Slow")
        areas = world.areas(4)
        self._world = world
        self._sides = (
            _Side(world, f"{fast}?team=0", 1, areas),
            _Side(world, f"{slow}?team=1", options.ratio, areas),
        )
        self._length = options.episode_steps or 2 * options.ratio
        self._age = 0

    def reset(self) -> list[Records]:
        self._age = 0
        for side in self._sides:
            side.num_correct[:] = side.num_answers = 0
        return [self._report(side, None, RUNNING) for side in self._sides]

    def step(self, actions: dict[Behavior, Actions]) -> list[Records]:
        self._age += 1
        for side in self._sides:
            if side.behavior in actions:
                side.correct = actions[side.behavior].discrete[:, 0] == side.cue
                side.num_correct += side.correct
                side.num_answers += 1
        hint = self._world.options.hint
        if self._age < self._length:
            due = (side for side in self._sides if self._age % side.period == 0)
            return [self._report(side, hint * side.correct, RUNNING) for side in due]
        fast, slow = self._sides
        result = np.sign(fast.num_correct / fast.num_answers - slow.num_correct / slow.num_answers)
        ends = [self._report(fast, result, TERMINAL), self._report(slow, -result, TERMINAL)]
        return ends + self.reset()

    def _report(self, side: _Side, reward: np.ndarray | None, ending: int) -> Records:
        side.cue = self._world.rng.integers(_CUES, size=len(side.ids))
        return Records(side.behavior, side.ids, [_ONE_HOT[side.cue]], reward, ending)

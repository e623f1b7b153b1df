"""Behaviors of any shape. Every observation shows one bit, which every action should repeat."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from standin.games.camera import picture
from standin.games.quiz import Quiz
from standin.model import TERMINAL, Actions, Behavior, CameraSensor, FloatSensor, Records
from standin.world import World


@dataclass(frozen=True)
class Shape:
    """One entry of the `behaviors` option."""

    name: str
    teams: Sequence[int] = (0,)
    agents: int = 4  # In each team
    group_size: int = 0
    observations: Sequence[dict[str, Any]] = ({"vector": 4},)
    continuous: int = 0
    branches: Sequence[int] = ()
    first_step: int = 0

    def __post_init__(self) -> None:
        if not self.continuous and not self.branches:
            raise ValueError(f"{self.name} needs continuous or branches")


def _sensor(
    name: str,
    vector: int | None = None,
    image: Sequence[int] | None = None,
    entities: Sequence[int] | None = None,
    png: bool = True,
    goal: bool = False,
) -> FloatSensor | CameraSensor:
    if sum(kind is not None for kind in (vector, image, entities)) != 1:
        raise ValueError("an observation needs exactly one of vector, image and entities")
    if image is not None:
        pictures = np.stack([picture(state, *image) for state in (0, 4 * image[0] - 1)])
        return CameraSensor(name, pictures, png, goal=goal)
    return FloatSensor(name, (vector,) if entities is None else tuple(entities), goal)


class _Team(Quiz):
    """The agents of one behavior in one team."""

    def __init__(self, world: World, shape: Shape, name: str) -> None:
        sensors = tuple(
            _sensor(f"Sensor{index:02}", **entry) for index, entry in enumerate(shape.observations)
        )
        behavior = Behavior(name, sensors, shape.continuous, tuple(shape.branches))
        super().__init__(world, behavior, shape.agents * world.areas())
        self.first_step = shape.first_step
        self.mean_score = 0.0
        self.group = self.group_ids = None
        if shape.group_size:
            self.group = np.arange(self.count) // shape.group_size
            self.group_ids = world.new_group_ids(int(self.group[-1]) + 1)[self.group]

    def draw_questions(self) -> tuple[list[np.ndarray], None]:
        self._bit = self.rng.integers(2, size=self.count)
        return [self._observe(sensor) for sensor in self.behavior.sensors], None

    def score_answers(self, actions: Actions) -> np.ndarray:
        bit = self._bit[:, None]
        near = np.maximum(1 - np.abs(actions.continuous - (bit - 0.5)), 0)
        correct = actions.discrete == np.minimum(bit, np.array(self.behavior.branches, int) - 1)
        scores = np.hstack([near, correct]).mean(axis=1)
        self.mean_score = scores.mean()
        return scores

    def _observe(self, sensor: FloatSensor | CameraSensor) -> np.ndarray:
        """Every fourth feature, from the first, has the bit as its sign. The others are noise."""
        if isinstance(sensor, CameraSensor):
            return self._bit
        values = self.rng.random((self.count, *sensor.shape), np.float32) * 0.2 - 0.1
        values[..., ::4] = (2 * self._bit - 1).reshape(-1, *[1] * len(sensor.shape))
        if len(sensor.shape) == 2:
            present = self.rng.integers(1, sensor.shape[0] + 1, (self.count, 1))
            values[np.arange(sensor.shape[0]) >= present] = 0.0
        return values


class Shaped:
    """A quiz for each behavior and team. A group's reward is the mean of its members' rewards.

    With several teams, the one whose last answers were best gets +1 at the end of an episode and
    the others -1: as group reward if they are in groups.
    """

    def __init__(self, world: World) -> None:
        shapes = [Shape(**entry) for entry in world.options.behaviors]
        names = world.options.names(*(shape.name for shape in shapes))
        self._teams = [
            (team, _Team(world, shape, f"{name}?team={team}"))
            for shape, name in zip(shapes, names, strict=True)
            for team in shape.teams
        ]
        self._tick = 0

    def reset(self) -> list[Records]:
        return self._play({})

    def step(self, actions: dict[Behavior, Actions]) -> list[Records]:
        self._tick += 1
        return self._play(actions)

    def _play(self, actions: dict[Behavior, Actions]) -> list[Records]:
        present = [(number, team) for number, team in self._teams if team.first_step <= self._tick]
        played = [
            team.step(actions) if team.behavior in actions else team.reset() for _, team in present
        ]
        scores: dict[int, float] = {}
        for number, team in present:
            scores[number] = max(team.mean_score, scores.get(number, 0.0))
        reports = []
        for (number, team), blocks in zip(present, played, strict=True):
            rivals = [score for other, score in scores.items() if other != number]
            result = float(np.sign(scores[number] - max(rivals))) if rivals else 0.0
            reports += [_with_team_rewards(team, records, result) for records in blocks]
        return reports


def _with_team_rewards(team: _Team, records: Records, result: float) -> Records:
    if records.reward is None:
        return records._replace(group_ids=team.group_ids)
    bonus = result if records.ending == TERMINAL else 0.0
    if team.group is None:
        return records._replace(reward=records.reward + bonus)
    means = np.bincount(team.group, records.reward) / np.bincount(team.group)
    return records._replace(group_ids=team.group_ids, group_reward=means[team.group] + bonus)

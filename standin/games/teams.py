"""A tug of war, two against one or two against two. Each agent pulls by repeating its own cue."""

import numpy as np

from standin.model import INTERRUPTED, RUNNING, TERMINAL, Actions, Behavior, FloatSensor, Records
from standin.world import World

_CUES = 3
_GOAL = 2.0
_ONE_HOT = np.eye(_CUES)


class _Side:
    """One team in all areas. Arrays are [areas, members]."""

    def __init__(self, world: World, name: str, team: int, areas: int, members: int) -> None:
        sensor = FloatSensor(f"VectorSensor_size{_CUES + 2}", (_CUES + 2,))
        self.behavior = Behavior(f"{name}?team={team}", (sensor,), branches=(_CUES,))
        self.direction = 1 - 2 * team
        self.ids = world.new_ids(areas * members).reshape(areas, members)
        self.group_ids = world.new_group_ids(areas)
        self.alive = np.ones((areas, members), bool)
        self.cue = np.zeros((areas, members), int)
        self.reward = np.zeros((areas, members))


class Teams:
    """A goal gives one group +1 and the other -1. A match that lasts too long is interrupted.

    A correct answer also earns `hint`. After a wrong one, the first member of a pair may be
    disabled until the next match, to which it returns with a new id.
    """

    def __init__(self, world: World) -> None:
        options = world.options
        areas = world.areas(8)
        if options.symmetric:
            names = options.names("SoccerTwos") * 2
            sizes = (2, 2)
        else:
            names = options.names("Striker", "Goalie")
            sizes = (2, 1)
        self._world = world
        self._sides = [_Side(world, names[team], team, areas, sizes[team]) for team in (0, 1)]
        self._limit = options.episode_steps or 25
        self._ball = np.zeros(areas)
        self._age = np.zeros(areas, int)

    def reset(self) -> list[Records]:
        self._restart(np.ones(len(self._ball), bool))
        return self._request_decisions()

    def step(self, actions: dict[Behavior, Actions]) -> list[Records]:
        self._age += 1
        self._ball += self._world.rng.normal(0.0, 0.4, len(self._ball))
        dying = [self._pull(side, actions[side.behavior]) for side in self._sides]
        scored = np.abs(self._ball) >= _GOAL
        over = scored | (self._age >= self._limit)
        reports = []
        for side, dies in zip(self._sides, dying, strict=True):
            dies &= ~over[:, None]
            result = scored * np.sign(self._ball) * side.direction
            reports += self._report(side, dies | (side.alive & scored[:, None]), TERMINAL, result)
            reports += self._report(side, side.alive & (over & ~scored)[:, None], INTERRUPTED)
            side.alive &= ~dies
        if over.any():
            self._restart(over)
        return reports + self._request_decisions()

    def _pull(self, side: _Side, actions: Actions) -> np.ndarray:
        """Move the ball, and return a mask of the agents that die."""
        world = self._world
        correct = np.zeros_like(side.alive)
        correct[side.alive] = actions.discrete[:, 0] == side.cue[side.alive]
        side.reward = world.options.hint * correct
        self._ball += side.direction * correct.mean(axis=1)
        if self._age[0] == 1:
            name = side.behavior.name.replace("?team=", " ")
            world.channels.record(f"Skill/{name}", correct.sum() / side.alive.sum())
        dies = np.zeros_like(correct)
        if correct.shape[1] > 1:
            unlucky = world.rng.random(len(correct)) < world.options.death_rate
            dies[:, 0] = side.alive[:, 0] & ~correct[:, 0] & unlucky
        return dies

    def _restart(self, areas: np.ndarray) -> None:
        self._ball[areas] = 0.0
        self._age[areas] = 0
        for side in self._sides:
            returning = areas[:, None] & ~side.alive
            side.ids[returning] = self._world.new_ids(int(returning.sum()))
            side.alive[areas] = True
            side.reward[areas] = 0.0

    def _request_decisions(self) -> list[Records]:
        reports = []
        for side in self._sides:
            side.cue = self._world.rng.integers(_CUES, size=side.cue.shape)
            reports += self._report(side, side.alive, RUNNING)
        return reports

    def _report(
        self, side: _Side, selected: np.ndarray, ending: int, result: np.ndarray | None = None
    ) -> list[Records]:
        """An agent observes its cue, its team's lead and the share of the time used."""
        areas, _ = selected.nonzero()
        if not len(areas):
            return []
        observation = np.empty((len(areas), _CUES + 2), np.float32)
        observation[:, :_CUES] = _ONE_HOT[side.cue[selected]]
        observation[:, -2] = self._ball[areas] * (side.direction / _GOAL)
        observation[:, -1] = self._age[areas] / self._limit
        records = Records(
            side.behavior,
            side.ids[selected],
            [observation],
            side.reward[selected],
            ending,
            group_ids=side.group_ids[areas],
            group_reward=None if result is None else result[areas],
        )
        return [records]

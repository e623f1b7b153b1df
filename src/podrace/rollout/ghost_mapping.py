"""Who controls each agent, where an env holds many matches and does not say who meets whom."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from podrace.core.matchups import LIVE, GhostResults, InferenceCost, MatchReport, Matchups, Seat
from podrace.core.spaces import Array
from podrace.core.steps import Deciding, Ended
from podrace.rollout.policy_mapping import Parts, PolicyMapping, by_controller
from podrace.rollout.rnn_state import with_room

_VACANT = -4
_CONTROLLER, _RIVAL, _GROUP = range(3)


class GhostMapping(PolicyMapping):
    """An agent takes its seat's ghost as its episode begins, so no swap reaches into an episode."""

    def __init__(self, envs: int, first_env: int, rng: np.random.Generator) -> None:
        super().__init__(envs, first_env, rng)
        self._agents: dict[str, Array] = {}
        """For each role, by env and slot: its controller, its rival and its group."""
        self._census: Counter[Seat] = Counter()
        self._verdicts: list[GhostResults] = []

    def begin(self, matchups: Matchups) -> None:
        super().begin(matchups)
        self._ghosts = matchups.ghosts or {}

    def split(self, role: str, rows: Deciding | Ended) -> Parts:
        who = self._agents[role][rows.env, rows.slot, _CONTROLLER]
        who[who == LIVE] = next(iter(super().split(role, rows)))
        return by_controller(who)

    def enter(self, role: str, rows: Deciding) -> None:
        assert rows.team is not None
        table = self._agents.get(role)
        table = np.full((self._envs, 1, 3), _VACANT) if table is None else table
        table = self._agents[role] = with_room(table, rows.slot, _VACANT)
        self._census.update((role, team) for team in rows.team.tolist())
        new = table[rows.env, rows.slot, _CONTROLLER] == _VACANT
        for team in set(rows.team[new].tolist()):
            own = new & (rows.team == team)
            rivals = (ghost for (_, other), ghost in self._ghosts.items() if other != team)
            seating = self._ghosts.get((role, team), LIVE), next(rivals, LIVE)
            table[rows.env[own], rows.slot[own], :_GROUP] = seating
        table[rows.env, rows.slot, _GROUP] = rows.slot if rows.group is None else rows.group

    def leave(self, role: str, rows: Ended) -> None:
        """An episode that was cut short, or that teammates outlive, has no verdict."""
        assert rows.team is not None
        table = self._agents[role]
        left = table[rows.env, rows.slot]
        table[rows.env, rows.slot] = _VACANT
        outlived = (table[rows.env, :, _GROUP] == left[:, _GROUP, None]).any(axis=1)
        decided = rows.terminated & ~outlived
        for team in sorted(set(rows.team[decided].tolist())):
            own = decided & (rows.team == team)
            score = (np.sign(rows.reward[own]) + 1) / 2
            self._verdicts.append(
                GhostResults((role, team), left[own, _CONTROLLER], left[own, _RIVAL], score)
            )

    def abandon(self, envs: Array) -> None:
        for table in self._agents.values():
            table[envs] = _VACANT

    def flush(self, version: int, effort: Mapping[tuple[str, bool], InferenceCost]) -> MatchReport:
        seated = {n for it in self._agents.values() for n in it[..., _CONTROLLER].ravel().tolist()}
        census, verdicts, self._census, self._verdicts = self._census, self._verdicts, Counter(), []
        play = super().flush(version, effort)
        return play._replace(
            seated=frozenset(seated - {_VACANT, LIVE}),
            seat_decisions=dict(census),
            verdicts=tuple(verdicts),
        )

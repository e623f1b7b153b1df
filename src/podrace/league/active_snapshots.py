"""Which few of the pool's snapshots are playing, and against whom."""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from podrace.core.matchups import LIVE, Contestant, MatchReport
from podrace.core.spaces import Array
from podrace.league.sides import Sides
from podrace.league.snapshot_pool import SnapshotPool

Priority = Callable[[int], float]


class ActiveSnapshots:
    """A retiring snapshot gets no new matches, and holds its place until its last one ends."""

    def __init__(
        self,
        pool: SnapshotPool,
        sides: Sides,
        places: int,
        groups: Sequence[range],
        rng: np.random.Generator,
    ) -> None:
        self._pool, self._sides, self._places, self._rng = pool, sides, places, rng
        self.loaded: dict[int, Contestant] = {}
        self._retired_at: dict[int, int] = {}
        self._plays: dict[int, MatchReport | None] = dict.fromkeys(group.start for group in groups)

    @property
    def active(self) -> list[int]:
        """Longest serving first."""
        return [number for number in self.loaded if number not in self._retired_at]

    def hear(self, plays: Sequence[MatchReport]) -> None:
        self._plays |= {play.first_env: play for play in plays}
        for number, version in list(self._retired_at.items()):
            plays_known = self._plays.values()
            if all(p and p.version >= version and number not in p.seated for p in plays_known):
                del self._retired_at[number], self.loaded[number]

    def admit(self, number: int) -> None:
        if len(self.loaded) < self._places and (contestant := self._pool.read(number)):
            self.loaded[number] = contestant

    def refresh(
        self, wanted: Collection[int], version: int, swap: bool, priority: Priority
    ) -> bool:
        """Fill the places from the `wanted` sides. Returns whether a `swap` was begun."""
        members = {number for side in wanted for number in self._pool.members[side]}
        leaving = [number for number in self.active if number not in members]
        waiting = sorted(members - self.loaded.keys())
        swap = bool(swap and waiting and not (leaving or self._retired_at))
        swap &= len(self.loaded) >= self._places
        self._retired_at |= dict.fromkeys(self.active[:1] if swap else leaving, version)
        while waiting and len(self.loaded) < self._places:
            serving = [self._sides.side_of(number) for number in self.active]
            crowding = [serving.count(self._sides.side_of(number)) for number in waiting]
            options = [
                n for n, crowd in zip(waiting, crowding, strict=True) if crowd == min(crowding)
            ]
            weights = np.array([*map(priority, options)])
            waiting.remove(chosen := int(self._rng.choice(options, p=weights / weights.sum())))
            self.admit(chosen)
        return swap

    def seatings(
        self, learning: Collection[int], latest_share: float, priority: Priority
    ) -> tuple[Array, Array]:
        """Each learning team meets the snapshots equally often, so every seat is trained."""
        of_team, chances = self._sides.of_team, []
        rows: list[list[int]] = []
        for team in sorted(learning):
            options = {
                number: [
                    number if side == self._sides.side_of(number) and seat != team else LIVE
                    for seat, side in enumerate(of_team)
                ]
                for number in self.active
            }
            options = {number: row for number, row in options.items() if number in row}
            rows += options.values()
            total = sum(map(priority, options))
            chances += [priority(n) / total * (1 - latest_share) / len(learning) for n in options]
        latest = max(0.0, 1 - sum(chances))
        return np.array([[LIVE] * len(of_team), *rows]), np.array([latest, *chances])

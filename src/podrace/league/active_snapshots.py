"""The few snapshots that are in memory and playing, and the matchups that they play in."""

from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np

from podrace.core.matchups import LIVE, MatchReport, PlayersByRole
from podrace.core.spaces import Array
from podrace.league.sides import Sides
from podrace.league.snapshot_pool import SnapshotPool

Priority = Callable[[int], float]
"""Gives a policy id's relative chance of being chosen."""


class PolicyUsage:
    """Each group of envs' latest report, from which to tell when a policy can be unloaded."""

    def __init__(self, groups: Sequence[range]) -> None:
        self._latest: dict[int, MatchReport | None] = {group.start: None for group in groups}

    def update(self, reports: Iterable[MatchReport]) -> None:
        self._latest |= {report.first_env: report for report in reports}

    def is_unused(self, policy_id: int, retired_at: int) -> bool:
        """Return whether no group plays, or can still draw, a policy that is no longer on offer.

        `retired_at` is the first version that did not offer it.
        """
        return all(
            report and report.version >= retired_at and policy_id not in report.policies_in_use
            for report in self._latest.values()
        )


class ActiveSnapshots:
    """The snapshots of a pool that are loaded, which are at most `capacity`.

    A retired snapshot gets no new matches. It stays loaded until its last match ends.
    """

    def __init__(
        self,
        pool: SnapshotPool,
        sides: Sides,
        capacity: int,
        groups: Sequence[range],
        rng: np.random.Generator,
    ) -> None:
        self._pool = pool
        self._sides = sides
        self._capacity = capacity
        self._rng = rng
        self._usage = PolicyUsage(groups)
        self.loaded: dict[int, PlayersByRole] = {}
        self._retired_at: dict[int, int] = {}
        """The version at which each retired snapshot was taken off offer."""

    @property
    def on_offer(self) -> list[int]:
        """The policy ids that new matches may draw, in the order in which they were loaded."""
        return [policy_id for policy_id in self.loaded if policy_id not in self._retired_at]

    def load(self, policy_id: int) -> None:
        """Load a snapshot, if there is room for it and its file can be read."""
        if self._has_room() and (players := self._pool.read(policy_id)):
            self.loaded[policy_id] = players

    def unload_retired(self, reports: Iterable[MatchReport]) -> None:
        """Take in a round's reports, and unload the retired snapshots that play no more."""
        self._usage.update(reports)
        for policy_id, version in list(self._retired_at.items()):
            if self._usage.is_unused(policy_id, version):
                del self._retired_at[policy_id], self.loaded[policy_id]

    def refresh(
        self, sides: Collection[int], version: int, swap_due: bool, priority: Priority
    ) -> bool:
        """Retire what is not in the pools of `sides`, and fill any free room from those pools.

        If a swap is due and no room is about to come free, the oldest active snapshot is retired
        to make some. Returns whether that happened.
        """
        eligible = {policy_id for side in sides for policy_id in self._pool.members[side]}
        retiring = [policy_id for policy_id in self.on_offer if policy_id not in eligible]
        candidates = sorted(eligible - self.loaded.keys())
        will_have_room = self._has_room() or bool(retiring or self._retired_at)
        swapping = swap_due and bool(candidates) and not will_have_room
        if swapping:
            retiring = self.on_offer[:1]
        self._retired_at |= dict.fromkeys(retiring, version)
        while candidates and self._has_room():
            chosen = self._choose(candidates, priority)
            candidates.remove(chosen)
            self.load(chosen)
        return swapping

    def matchups(
        self, learning_teams: Collection[int], latest_share: float, priority: Priority
    ) -> tuple[Array, Array]:
        """Return a row of policy ids for each matchup, and each row's probability.

        In the first row every team is live. Each learning team plays snapshots equally often, so
        that a policy is trained in every position.
        """
        all_live = [LIVE] * len(self._sides.of_team)
        rows: list[list[int]] = []
        probabilities: list[float] = []
        for team in sorted(learning_teams):
            row_of = {
                policy_id: row
                for policy_id in self.on_offer
                if (row := self._matchup(team, policy_id)) != all_live
            }
            total = sum(map(priority, row_of))
            for policy_id, row in row_of.items():
                rows.append(row)
                share = priority(policy_id) / total
                probabilities.append(share * (1 - latest_share) / len(learning_teams))
        all_live_probability = max(0.0, 1 - sum(probabilities))
        return np.array([all_live, *rows]), np.array([all_live_probability, *probabilities])

    def _matchup(self, learning_team: int, policy_id: int) -> list[int]:
        """Return the row in which a snapshot plays every team of its side but `learning_team`."""
        snapshot_side = self._sides.side_of(policy_id)
        return [
            policy_id if side == snapshot_side and team != learning_team else LIVE
            for team, side in enumerate(self._sides.of_team)
        ]

    def _choose(self, candidates: Sequence[int], priority: Priority) -> int:
        """Draw a candidate from the sides that have the fewest snapshots on offer."""
        sides_on_offer = [self._sides.side_of(policy_id) for policy_id in self.on_offer]
        side_counts = {
            policy_id: sides_on_offer.count(self._sides.side_of(policy_id))
            for policy_id in candidates
        }
        fewest = min(side_counts.values())
        options = [policy_id for policy_id, count in side_counts.items() if count == fewest]
        weights = np.array([priority(policy_id) for policy_id in options])
        return int(self._rng.choice(options, p=weights / weights.sum()))

    def _has_room(self) -> bool:
        return len(self.loaded) < self._capacity

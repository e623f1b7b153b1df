"""Groups teams into sides. Teams that have the same roles are one side, and share snapshots."""

from collections.abc import Collection
from typing import NamedTuple

from podrace.core.steps import Teams


class Side(NamedTuple):
    """The teams that have one set of roles."""

    name: str
    roles: tuple[str, ...]
    """The roles that learn. A side with none never changes, and has no snapshots."""
    teams: tuple[int, ...]


class Sides(list[Side]):
    """An env's sides. A league's policy id encodes both a side and a generation of its weights."""

    def __init__(self, teams: Teams, fixed: Collection[str]) -> None:
        compositions = [tuple(sorted(roles)) for roles in teams.values()]
        distinct = list(dict.fromkeys(compositions))
        self.of_team = [distinct.index(composition) for composition in compositions]
        """The index of each team's side."""
        super().__init__(
            Side(
                name="+".join(composition),
                roles=tuple(role for role in composition if role not in fixed),
                teams=tuple(team for team, side in enumerate(self.of_team) if side == index),
            )
            for index, composition in enumerate(distinct)
        )

    def policy_id(self, side: int, generation: int) -> int:
        return generation * len(self) + side

    def side_of(self, policy_id: int) -> int:
        return policy_id % len(self)

    def name_of(self, policy_id: int) -> str:
        """Return the policy's name in reports and file names, such as `cat-0012`."""
        generation, side = divmod(policy_id, len(self))
        return f"{self[side].name}-{generation:04d}" if self[side].roles else self[side].name

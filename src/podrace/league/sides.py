"""Teams that have the same roles are one side, and share a line of snapshots."""

from collections.abc import Collection
from typing import NamedTuple

from podrace.core.steps import Teams


class Side(NamedTuple):
    name: str
    roles: tuple[str, ...]
    """Those that learn. A side with none never changes, and has no snapshots."""
    teams: tuple[int, ...]


class Sides(list[Side]):
    """A contestant is one generation of a side, and has one number for both."""

    def __init__(self, teams: Teams, fixed: Collection[str]) -> None:
        casts = [tuple(sorted(roles)) for roles in teams.values()]
        distinct = list(dict.fromkeys(casts))
        self.of_team = [distinct.index(cast) for cast in casts]
        for cast in distinct:
            learning = tuple(role for role in cast if role not in fixed)
            seats = tuple(team for team, other in enumerate(casts) if other == cast)
            self.append(Side("+".join(cast), learning, seats))

    def number(self, side: int, generation: int) -> int:
        return generation * len(self) + side

    def side_of(self, number: int) -> int:
        return number % len(self)

    def name_of(self, number: int) -> str:
        generation, side = divmod(number, len(self))
        return f"{self[side].name}-{generation:04d}" if self[side].roles else self[side].name

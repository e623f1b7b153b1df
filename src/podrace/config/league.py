"""The settings of opponents and of self-play."""

import os
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, PlainSerializer, model_validator

from podrace.config.values import AutoCount, Count, Fraction, Range, Real, Section

RANDOM = "random"
EVERY_TEAM = "*"


def _player(value: Any) -> Any:
    if isinstance(value, str) or callable(value):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise ValueError(f"must be {RANDOM}, a function, or the path of a run, checkpoint or snapshot")


class PlayerConfig(Section):
    """Someone who plays and does not learn. A bare name stands for its `id`."""

    id: Annotated[str | Callable[..., Any], BeforeValidator(_player)]
    """`random`, `file.py:function`, or the path of a run, checkpoint or snapshot."""
    checkpoint: Annotated[str, BeforeValidator(str)] = "latest"
    """Of a run: `latest`, `best` or a step."""
    role: str | None = None
    """Which of its roles. By default that of the same name, or its only one."""

    @model_validator(mode="before")
    @classmethod
    def _bare(cls, value: Any) -> Any:
        return value if isinstance(value, Mapping | PlayerConfig) else {"id": value}

    @property
    def label(self) -> str:
        if not isinstance(self.id, str):
            return getattr(self.id, "__name__", "a function")
        return self.id if self.checkpoint == "latest" else f"{self.id} ({self.checkpoint})"


def _by_team(value: Any) -> Any:
    if isinstance(value, Mapping):
        return value
    try:
        return {EVERY_TEAM: Range(1, whole=True).convert(value)}
    except ValueError as error:
        raise ValueError(f"{error}, or a mapping of each team to one") from None


ByTeam = Annotated[
    dict[str, Count],
    BeforeValidator(_by_team),
    PlainSerializer(lambda steps: steps[EVERY_TEAM] if list(steps) == [EVERY_TEAM] else steps),
]
Opponents = Annotated[
    Literal["auto", "latest", "uniform", "prioritised"],
    BeforeValidator(lambda word: "prioritised" if word == "prioritized" else word),
]


class SelfPlayConfig(Section):
    opponents: Opponents = "auto"
    """How snapshots are chosen: never (`latest`), with equal chance (`uniform`), or by their recent
    share of points against the learners (`prioritised`). `auto` is `uniform`, once 20 matches have
    shown that the teams are rivals."""
    latest_share: Fraction = 0.5
    """The share of matches in which no snapshot plays."""
    snapshot_every: AutoCount = "auto"
    """Env steps in which a side learns. `auto` is a tenth of the run so far, from 8 rounds up to
    `stop.steps` / 40."""
    swap_every: AutoCount = "auto"
    """Env steps between retirements. `auto` is `snapshot_every` / `active`."""
    pool: Annotated[int, Range(2, 1000, whole=True)] = 20
    """Snapshots kept for each side."""
    active: Annotated[int, Range(1, 64, whole=True)] = 4
    """Snapshots playing at once."""
    streak: Annotated[int | Literal["auto"], Range(1, 65_536, whole=True, word="auto")] = "auto"
    """Matches in a row for which a group keeps one seating. `auto` is its number of envs."""
    turn_steps: ByTeam | None = None
    """Teams [take turns](guides/two-agents.md#take-turns) of this many of their own transitions:
    one number, or one for each team. By default all learn at once."""


class GhostsConfig(Section):
    """Self-play as ML-Agents has it. Steps are the role's own transitions, learning or frozen."""

    save_steps: Count = 20_000
    """Learning steps between snapshots."""
    team_change: Count | None = None
    """Learning steps in a turn. Then the next team learns, and every player is reset. By default
    five times `save_steps`."""
    swap_steps: Count = 2000
    """Frozen steps between swaps, at which a role's ghosts become the latest weights or a
    snapshot."""
    window: Annotated[int, Range(1, 10_000, whole=True)] = 10
    """Snapshots kept."""
    latest_share: Fraction = 0.5
    """The chance that a swap takes the latest weights."""
    initial_elo: Real = 1200.0
    """Each role's first rating."""

    @property
    def turn_steps(self) -> int:
        return self.team_change or 5 * self.save_steps

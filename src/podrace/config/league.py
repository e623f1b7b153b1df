"""The settings of opponents and of self-play."""

import os
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, PlainSerializer, model_validator

from podrace.config.values import AutoCount, Count, Fraction, Range, Real, Section

RANDOM = "random"
EVERY_TEAM = "*"


def _validate_player_id(value: Any) -> Any:
    if isinstance(value, str) or callable(value):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise ValueError(f"must be {RANDOM}, a function, or the path of a run, checkpoint or snapshot")


class PlayerConfig(Section):
    """A policy that plays but does not learn. A name alone is short for `{id: NAME}`."""

    _SHORT_FORMS: ClassVar = (str,)

    id: Annotated[str | Callable[..., Any], BeforeValidator(_validate_player_id)]
    """`random`, `file.py:function`, or the path of a run, checkpoint or snapshot."""
    checkpoint: Annotated[str, BeforeValidator(str)] = "latest"
    """Which checkpoint of a run to load: `latest`, `best` or a step."""
    role: str | None = None
    """Which of the saved roles to load. The default is the role with the same name, or the only
    one."""

    @model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, value: Any) -> Any:
        return value if isinstance(value, Mapping | PlayerConfig) else {"id": value}

    @property
    def label(self) -> str:
        """The player's name in messages and results."""
        if not isinstance(self.id, str):
            return getattr(self.id, "__name__", "a function")
        return self.id if self.checkpoint == "latest" else f"{self.id} ({self.checkpoint})"


def _steps_by_team(value: Any) -> Any:
    if isinstance(value, Mapping):
        return value
    try:
        return {EVERY_TEAM: Range(1, whole=True).convert(value)}
    except ValueError as error:
        raise ValueError(f"{error}, or a mapping of each team to one") from None


ByTeam = Annotated[
    dict[str, Count],
    BeforeValidator(_steps_by_team, json_schema_input_type=dict[str, Count] | Count),
    PlainSerializer(lambda steps: steps[EVERY_TEAM] if list(steps) == [EVERY_TEAM] else steps),
]
_OpponentChoice = Literal["auto", "latest", "uniform", "prioritised"]
Opponents = Annotated[
    _OpponentChoice,
    BeforeValidator(
        lambda word: "prioritised" if word == "prioritized" else word,
        json_schema_input_type=Literal[_OpponentChoice, "prioritized"],
    ),
]


class SelfPlayConfig(Section):
    """The `self_play` section: snapshots as opponents, and teams that take turns to learn."""

    opponents: Opponents = "auto"
    """How snapshots are chosen as opponents: never (`latest`), with equal chance (`uniform`), or by
    their recent share of points against the learners (`prioritised`). `auto` becomes `uniform` once
    20 matches have shown that the teams compete."""
    latest_share: Fraction = 0.5
    """The share of matches in which no snapshot plays."""
    snapshot_every: AutoCount = "auto"
    """Env steps between a side's snapshots, counted while that side learns. `auto` is a tenth of
    the run so far, but at least 8 rounds and at most `stop.steps` / 40."""
    swap_every: AutoCount = "auto"
    """Env steps until one of the playing snapshots is replaced. `auto` is `snapshot_every` /
    `active`."""
    pool: Annotated[int, Range(2, 1000, whole=True)] = 20
    """How many snapshots are kept for each side."""
    active: Annotated[int, Range(1, 64, whole=True)] = 4
    """How many snapshots play at the same time."""
    streak: Annotated[int | Literal["auto"], Range(1, 65_536, whole=True, word="auto")] = "auto"
    """For how many matches in a row a group of envs keeps the same opponents. `auto` is the number
    of envs in the group."""
    turn_steps: ByTeam | None = None
    """Teams [take turns](guides/two-agents.md#take-turns) to learn, and a turn lasts this many of
    the team's own transitions. Give one number, or one for each team. By default all teams learn at
    the same time."""


class GhostsConfig(Section):
    """The `ghosts` section: self-play as in ML-Agents.

    Steps are the role's own transitions, made while it learns or while it is frozen.
    """

    save_steps: Count = 20_000
    """Learning steps between snapshots."""
    team_change: Count | None = None
    """Learning steps in a turn. Then the next team learns, and every player is reset. By default
    five times `save_steps`."""
    swap_steps: Count = 2000
    """Steps of a frozen role between swaps. A swap gives its ghosts the latest weights or a
    snapshot."""
    window: Annotated[int, Range(1, 10_000, whole=True)] = 10
    """How many snapshots are kept."""
    latest_share: Fraction = 0.5
    """The chance that a swap takes the latest weights."""
    initial_elo: Real = 1200.0
    """Each role's rating at the start."""

    @property
    def turn_steps(self) -> int:
        return self.team_change or 5 * self.save_steps

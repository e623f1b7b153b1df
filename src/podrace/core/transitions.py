"""Experience as it travels from env runners to learners."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np

from podrace.core.large_arrays import move_together
from podrace.core.matchups import MatchReport
from podrace.core.spaces import Array, Arrays, RoleSpec
from podrace.core.steps import Restart, Statistic, concatenate_arrays, concatenate_info, take

SAMPLED_ACTIONS = 256
"""About how many of a round's actions the alarms look at."""
REWARD = "the reward"


class Outlier(NamedTuple):
    """A value that was far from all the others of its feature."""

    name: str
    """`REWARD`, or an element of the observation."""
    value: float
    usual: tuple[float, float] | None
    """For an observation, the lowest and the highest of the others."""
    env: int
    tick: int


@dataclass(frozen=True)
class Transitions:
    """One role's complete transitions, packed in env, slot, time order.

    A transition runs from an agent's decision to its next decision, or to its episode's end. Its
    next observation is the next row's `obs`, unless `cut` marks it. A row is cut when its episode
    ended or the agent's next transition is not here, and then its next observation is in
    `cut_obs`. So each observation is stored once, and the last row is always cut.
    """

    env: Array
    slot: Array
    tick: Array
    """The steps that the env had taken when the agent decided, since the run started or resumed."""
    next_tick: Array
    """The tick of the agent's next report. The transition that follows this one starts there."""
    version: Array
    """The version of the weights that chose the action."""
    obs: Arrays
    action: Array
    """As sampled, before offsets and bounds: choices from 0, then continuous values."""
    log_prob: Array
    """A column for each action dimension, under the weights that chose it."""
    reward: Array
    terminated: Array
    truncated: Array
    cut: Array
    cut_obs: Arrays
    """The next observation of each row that is cut, in the same order."""

    def __len__(self) -> int:
        return len(self.reward)

    @classmethod
    def concatenate(cls, parts: Sequence[Transitions]) -> Transitions:
        """Join the parts. Their observations may be moved, so they must not be read again."""
        if len(parts) == 1:
            return parts[0]
        columns: dict[str, Any] = {}
        for column in fields(cls):
            values = [getattr(part, column.name) for part in parts]
            if column.name == "obs":
                columns["obs"] = {
                    name: move_together([obs[name] for obs in values]) for name in values[0]
                }
            elif column.name == "cut_obs":
                columns["cut_obs"] = concatenate_arrays(values)
            else:
                columns[column.name] = np.concatenate(values)
        return cls(**columns)

    def take(self, rows: Array) -> Transitions:
        """Copy some rows. A row that is not cut must still be followed by its successor."""
        cut_rows = rows[self.cut[rows]]
        return Transitions(**self._columns(rows, self._cut_obs_index(cut_rows)))

    def split(self, rows: int) -> tuple[Transitions, Transitions]:
        """Return the first `rows` and the rest, with a new cut between them if none was there."""
        if not 0 < rows < len(self):
            raise ValueError(f"cannot split {len(self)} transitions after {rows}")
        cuts = int(self.cut[:rows].sum())
        head = self._columns(slice(rows), slice(cuts))
        if not self.cut[rows - 1]:
            head["cut"] = np.append(head["cut"][:-1], True)
            following = take(self.obs, slice(rows, rows + 1))
            head["cut_obs"] = concatenate_arrays([head["cut_obs"], following])
        rest = self._columns(slice(rows, None), slice(cuts, None))
        return Transitions(**head), Transitions(**rest)

    def mended(self) -> Transitions:
        """Sort the rows of several rounds by agent, and remove the cuts between the rounds."""
        order = np.lexsort((self.tick, self.slot, self.env))
        env, slot, tick = self.env[order], self.slot[order], self.tick[order]
        same_agent = (env[:-1] == env[1:]) & (slot[:-1] == slot[1:])
        followed = np.append(same_agent & (self.next_tick[order[:-1]] == tick[1:]), False)
        cut = ~followed | (self.terminated | self.truncated)[order]
        columns = self._columns(order, self._cut_obs_index(order[cut]))
        return Transitions(**columns | {"cut": cut})

    def next_obs(self) -> Arrays:
        """Return the observation that each transition led to, as a copy."""
        following = {name: np.roll(values, -1, axis=0) for name, values in self.obs.items()}
        for name, values in following.items():
            values[self.cut] = self.cut_obs[name]
        return following

    def _cut_obs_index(self, cut_rows: Array) -> Array:
        """Return the index in `cut_obs` of each of these rows, which must all be cut."""
        return (np.cumsum(self.cut) - 1)[cut_rows]

    def _columns(self, rows: Array | slice, cuts: Array | slice) -> dict[str, Any]:
        """Return every field at `rows`, except `cut_obs`, which is taken at `cuts`."""
        plain = {
            name: values[rows]
            for name, values in vars(self).items()
            if not isinstance(values, dict)
        }
        return {**plain, "obs": take(self.obs, rows), "cut_obs": take(self.cut_obs, cuts)}


@dataclass(frozen=True)
class Episodes:
    """One role's finished episodes in tick, env, slot order, with raw returns."""

    env: Array
    slot: Array
    tick: Array
    total_reward: Array
    length: Array
    info: Arrays

    def __len__(self) -> int:
        return len(self.length)

    def take(self, rows: Array | slice) -> Episodes:
        plain = {name: values[rows] for name, values in vars(self).items() if name != "info"}
        return Episodes(**plain, info=take(self.info, rows))

    @classmethod
    def merge(cls, parts: Sequence[Episodes]) -> Episodes:
        """Join the parts, and sort the rows by tick, env and slot."""
        plain = {
            column.name: np.concatenate([getattr(part, column.name) for part in parts])
            for column in fields(cls)
            if column.name != "info"
        }
        joined = cls(**plain, info=concatenate_info([(part.info, len(part)) for part in parts]))
        return joined.take(np.lexsort((joined.slot, joined.env, joined.tick)))


@dataclass(frozen=True)
class Round:
    """All that some envs produced under one version. A role with nothing new has no entry."""

    env_steps: int
    roles: dict[str, RoleSpec]
    """The roles that these envs reported for the first time."""
    transitions: dict[str, Transitions]
    episodes: dict[str, Episodes]
    """Only those played with current weights or by a fixed role, and none of a snapshot's."""
    plays: tuple[MatchReport, ...] = ()
    """One for each group of envs."""
    restarts: tuple[Restart, ...] = ()
    statistics: tuple[Statistic, ...] = ()
    elsewhere: dict[str, int] = field(default_factory=dict)
    """How many more transitions the other learner hosts have."""

    def count(self, role: str) -> int:
        """Return how many transitions the role has in this round, on all learner hosts."""
        return len(self.transitions.get(role, ())) + self.elsewhere.get(role, 0)

    @classmethod
    def merge(cls, parts: Sequence[Round]) -> Round:
        """Join the rounds of several groups of envs, which must come in env order."""
        if len(parts) == 1:
            return parts[0]
        transitions: dict[str, list[Transitions]] = {}
        episodes: dict[str, list[Episodes]] = {}
        for part in parts:
            for role, role_transitions in part.transitions.items():
                transitions.setdefault(role, []).append(role_transitions)
            for role, role_episodes in part.episodes.items():
                episodes.setdefault(role, []).append(role_episodes)
        return cls(
            env_steps=sum(part.env_steps for part in parts),
            roles={role: spec for part in parts for role, spec in part.roles.items()},
            transitions={role: Transitions.concatenate(transitions[role]) for role in transitions},
            episodes={role: Episodes.merge(episodes[role]) for role in episodes},
            plays=tuple(report for part in parts for report in part.plays),
            restarts=tuple(restart for part in parts for restart in part.restarts),
            statistics=tuple(statistic for part in parts for statistic in part.statistics),
        )

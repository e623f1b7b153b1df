"""Maps each agent in a group of envs to the policy that controls it."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from podrace.core.errors import EnvError
from podrace.core.matchups import (
    EVERYONE_LEARNS,
    FIXED,
    LIVE,
    GhostResults,
    InferenceCosts,
    MatchReport,
    MatchResults,
    Matchups,
    RoleTeam,
)
from podrace.core.spaces import Array
from podrace.core.steps import Deciding, Ended, Matches
from podrace.rollout.agent_tables import grow_to_fit

LEARNING = -3
"""The policy id of agents that play with the live weights and whose transitions are recorded."""
_NO_AGENT = -4
_POLICY, _OPPONENT, _GROUP = range(3)
"""The columns of a `GhostMapping`'s tables."""

RowsByPolicy = dict[int, Array | None]
"""The indices of the rows that each policy id controls. None stands for all the rows."""


def _group_rows(policy_ids: Array) -> RowsByPolicy:
    distinct = sorted(set(policy_ids.tolist()))
    if len(distinct) == 1:
        return {distinct[0]: None}
    return {policy_id: (policy_ids == policy_id).nonzero()[0] for policy_id in distinct}


class PolicyMapping:
    """Draws a matchup for each match as it begins, and notes how the matches end.

    One draw serves a streak of matches, so that few policies share the group's batch. Each policy's
    inference reads all its weights, and for a wide network that is most of the cost.
    """

    def __init__(self, num_envs: int, first_env: int, rng: np.random.Generator) -> None:
        self._num_envs = num_envs
        self._first_env = first_env
        self._rng = rng
        self._matchups = EVERYONE_LEARNS
        self._current: Array = np.zeros((0, 1), int)
        """The matchup in each env, as a policy id for each team. The first round fills it."""
        self._rest_of_streak: Array = np.zeros((0, 1), int)
        """The matchups that have been drawn for the next matches."""
        self._results: list[MatchResults] = []

    def begin_round(self, matchups: Matchups) -> None:
        """Take a new offer of matchups. A streak ends early if its matchup is not among them."""
        self._matchups = matchups
        self._num_teams = matchups.policy_ids.shape[1]
        self._thresholds = np.cumsum(matchups.probabilities)[:-1] / matchups.probabilities.sum()
        self._team_learns = np.array([team in matchups.learning for team in range(self._num_teams)])
        self._team_decisions = np.zeros(self._num_teams, int)
        streak_is_offered = (matchups.policy_ids[:, None] == self._rest_of_streak[:1]).all(2).any()
        if not streak_is_offered:
            self._rest_of_streak = matchups.policy_ids[:0]
        if not len(self._current):
            self._current = self._draw(self._num_envs)

    def learning_teams(self, role: str) -> frozenset[int]:
        """Return the teams on which this role's live agents are recorded."""
        matchups = self._matchups
        if role in matchups.finished_roles or role in matchups.frozen.get(FIXED, ()):
            return frozenset()
        return matchups.learning

    def rows_by_policy(self, role: str, rows: Deciding | Ended) -> RowsByPolicy:
        frozen = self._matchups.frozen
        is_fixed = role in frozen.get(FIXED, ())
        if self._num_teams == 1:
            if is_fixed:
                return {FIXED: None}
            return {LEARNING if self.learning_teams(role) else LIVE: None}
        if rows.team is None:
            raise EnvError(f"The env has teams, but gave none for the agents of role {role!r}.")
        policy_ids = self._current[rows.env, rows.team]
        if is_fixed:
            can_play_role = [policy_id for policy_id, players in frozen.items() if role in players]
            policy_ids[~np.isin(policy_ids, can_play_role)] = FIXED
        elif self.learning_teams(role):
            policy_ids[(policy_ids == LIVE) & self._team_learns[rows.team]] = LEARNING
        return _group_rows(policy_ids)

    def add_deciding(self, role: str, rows: Deciding) -> None:
        """Note agents that need actions. Call it before `rows_by_policy`."""
        if self._num_teams > 1 and rows.team is not None:
            self._team_decisions += np.bincount(rows.team, minlength=self._num_teams)

    def add_ended(self, role: str, rows: Ended) -> None:
        """Note agents that ended. Here that changes nothing: a team keeps its policy."""

    def abandon(self, envs: Array) -> None:
        self._current[envs] = self._draw(len(envs))

    def finish_matches(self, matches: Matches, tick: int) -> None:
        """Note the results, and draw matchups for the matches that now begin."""
        envs = matches.env
        results = MatchResults(
            env=envs + self._first_env,
            tick=np.full(len(envs), tick),
            policy_ids=self._current[envs],
            returns=matches.returns,
            outcome=matches.outcome,
        )
        self._results.append(results)
        self._current[envs] = self._draw(len(envs))

    def flush(self, version: int, inference_costs: InferenceCosts) -> MatchReport:
        """Return the report of the round that has just ended."""
        results, self._results = self._results, []
        return MatchReport(
            first_env=self._first_env,
            version=version,
            policies_in_use=frozenset(self._current.ravel().tolist()),
            results=MatchResults.join(results) if results else None,
            team_decisions=self._team_decisions,
            effort=inference_costs,
        )

    def _draw(self, count: int) -> Array:
        """Return the matchups of the next `count` matches, starting new streaks as needed."""
        streak = self._matchups.streak or self._num_envs
        missing = max(0, count - len(self._rest_of_streak))
        points = self._rng.random(-(-missing // streak))
        drawn = self._matchups.policy_ids[self._thresholds.searchsorted(points, "right")]
        upcoming = np.concatenate([self._rest_of_streak, np.repeat(drawn, streak, axis=0)])
        self._rest_of_streak = upcoming[count:]
        return upcoming[:count].copy()


class GhostMapping(PolicyMapping):
    """The mapping for an env that holds many matches and does not say which agents share one.

    An agent takes the ghost of its role and team as its episode begins, and keeps it to the end.
    """

    def __init__(self, num_envs: int, first_env: int, rng: np.random.Generator) -> None:
        super().__init__(num_envs, first_env, rng)
        self._ghosts: Mapping[RoleTeam, int] = {}
        self._tables: dict[str, Array] = {}
        """For each role, by env and slot: the agent's policy id, its opponent's, and its group."""
        self._role_team_decisions: Counter[RoleTeam] = Counter()
        self._ghost_results: list[GhostResults] = []

    def begin_round(self, matchups: Matchups) -> None:
        super().begin_round(matchups)
        self._ghosts = matchups.ghosts or {}

    def rows_by_policy(self, role: str, rows: Deciding | Ended) -> RowsByPolicy:
        policy_ids = self._tables[role][rows.env, rows.slot, _POLICY]
        (id_without_ghost,) = super().rows_by_policy(role, rows)
        policy_ids[policy_ids == LIVE] = id_without_ghost
        return _group_rows(policy_ids)

    def add_deciding(self, role: str, rows: Deciding) -> None:
        assert rows.team is not None
        if role not in self._tables:
            self._tables[role] = np.full((self._num_envs, 1, 3), _NO_AGENT)
        table = self._tables[role] = grow_to_fit(self._tables[role], rows.slot, _NO_AGENT)
        self._role_team_decisions.update((role, team) for team in rows.team.tolist())
        is_new = table[rows.env, rows.slot, _POLICY] == _NO_AGENT
        for team in set(rows.team[is_new].tolist()):
            joining = is_new & (rows.team == team)
            policy_id = self._ghosts.get((role, team), LIVE)
            opponents = (ghost for (_, other), ghost in self._ghosts.items() if other != team)
            table[rows.env[joining], rows.slot[joining], :_GROUP] = policy_id, next(opponents, LIVE)
        table[rows.env, rows.slot, _GROUP] = rows.slot if rows.group is None else rows.group

    def add_ended(self, role: str, rows: Ended) -> None:
        """Note the results. An episode that was truncated, or that teammates outlive, has none."""
        assert rows.team is not None
        table = self._tables[role]
        ended = table[rows.env, rows.slot]
        table[rows.env, rows.slot] = _NO_AGENT
        outlived = (table[rows.env, :, _GROUP] == ended[:, _GROUP, None]).any(axis=1)
        has_result = rows.terminated & ~outlived
        for team in sorted(set(rows.team[has_result].tolist())):
            on_team = has_result & (rows.team == team)
            results = GhostResults(
                role_team=(role, team),
                policy_id=ended[on_team, _POLICY],
                opponent_id=ended[on_team, _OPPONENT],
                score=(np.sign(rows.reward[on_team]) + 1) / 2,
            )
            self._ghost_results.append(results)

    def abandon(self, envs: Array) -> None:
        for table in self._tables.values():
            table[envs] = _NO_AGENT

    def flush(self, version: int, inference_costs: InferenceCosts) -> MatchReport:
        in_use = {
            policy_id
            for table in self._tables.values()
            for policy_id in table[..., _POLICY].ravel().tolist()
        }
        decisions, self._role_team_decisions = self._role_team_decisions, Counter()
        results, self._ghost_results = self._ghost_results, []
        report = super().flush(version, inference_costs)
        return report._replace(
            policies_in_use=frozenset(in_use - {_NO_AGENT, LIVE}),
            role_team_decisions=dict(decisions),
            ghost_results=tuple(results),
        )

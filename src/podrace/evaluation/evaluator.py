"""Plays a set number of episodes with fixed weights, and scores them.

The envs are stepped, and their rewards summed, by the same `EnvRunner` as in training. This module
only decides which episodes count.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from podrace.config.schema import EvalConfig
from podrace.core.learner import PolicyVersion
from podrace.core.matchups import FIXED, LIVE, MatchResults, Matchups, PlayersByRole
from podrace.core.seeding import RandomStreams
from podrace.core.spaces import Array, Arrays
from podrace.core.steps import Env, Teams
from podrace.core.transitions import Episodes, Round, Transitions
from podrace.evaluation.results import Evaluation, PlayedEpisodes, score_contest, score_episodes
from podrace.planning.players import Opponent
from podrace.rollout.env_runner import EnvRunner
from podrace.rollout.policy_cache import PolicyCache

STEPS_PER_CHECK = 16
"""How many steps are taken between two checks for finished episodes."""
_OPPONENT = 0
"""The opponent's policy id in a matchup."""
_STILL_RUNNING = np.iinfo(int).max
_NOT_COUNTED = -1

_Agent = tuple[int, int]
"""An env and a slot in it."""


class StepRecorder(Protocol):
    """Is given what the evaluated agents see and do."""

    def note_reset(self) -> None:
        """Is called when the envs are reset, since their ticks then start again."""
        ...

    def add(self, role: str, transitions: Transitions, wanted: Array) -> None:
        """Keep the transitions where `wanted` is true."""
        ...


@dataclass(frozen=True, kw_only=True)
class Evaluator:
    """Evaluates weights on some envs. Episode k always has the same seed."""

    env: Env
    policies: PolicyCache
    settings: EvalConfig
    seed: int
    device: Any = None
    on_frame: Callable[[], None] | None = None
    """Is called before every step, to draw the env."""
    recorders: Sequence[StepRecorder] = ()

    def evaluate(
        self,
        weights: dict[str, Arrays],
        *,
        teams: Teams,
        fixed_players: PlayersByRole,
        opponents: Sequence[Opponent],
        per_agent: bool,
    ) -> Evaluation | None:
        """Play against each opponent from each team, or with no opponents against ourselves.

        With no opponents the first role in `weights` is scored, and the result is None if it never
        appeared. `per_agent` is for an env that holds many matches.
        """
        frozen = {FIXED: fixed_players} if fixed_players else {}
        if opponents:
            return self._evaluate_against(opponents, weights, teams, frozen)
        role = next(iter(weights))
        version = self._version(weights, [LIVE] * max(1, len(teams)), frozen)
        if per_agent:
            played = self._play_each_agent_once(version, role)
        else:
            played = self._play_each_env_once(version, ending_role=None if teams else role)
        return score_episodes([(played, [role])], contests=[])

    def reset(self, first_episode: int = 0) -> EnvRunner:
        """Reset the envs with the seeds of the episodes from this one on. Returns their runner."""
        for recorder in self.recorders:
            recorder.note_reset()
        streams = RandomStreams(self.seed)
        seeds = streams.seeds("evaluation", range(first_episode, first_episode + self.env.num_envs))
        rng = streams.generator("evaluation actions", first_episode)
        greedy = not self.settings.stochastic
        return EnvRunner(self.env, 0, seeds, self.policies, rng, self.device, greedy)

    def _evaluate_against(
        self,
        opponents: Sequence[Opponent],
        weights: dict[str, Arrays],
        teams: Teams,
        frozen: Mapping[int, PlayersByRole],
    ) -> Evaluation | None:
        team_names = list(teams)
        matchups, contests = [], []
        for opponent in opponents:
            for index in opponent.our_teams:
                policy_ids = [LIVE if team == index else _OPPONENT for team in range(len(teams))]
                version = self._version(
                    weights, policy_ids, {_OPPONENT: opponent.players, **frozen}
                )
                played = self._play_each_env_once(version, ending_role=None)
                matchups.append((played, list(teams[team_names[index]])))
                contests.append(score_contest(played, opponent.label, team_names[index], index))
        return score_episodes(matchups, contests)

    def _version(
        self,
        weights: dict[str, Arrays],
        policy_ids: Sequence[int],
        frozen: Mapping[int, PlayersByRole],
    ) -> PolicyVersion:
        # A runner keeps transitions only for the teams that it believes to be learning.
        recorded_teams = range(len(policy_ids) if self.recorders else 0)
        return PolicyVersion(0, weights, Matchups.single(policy_ids, frozen, recorded_teams))

    def _play(self, runner: EnvRunner, version: PolicyVersion, stride: int) -> Iterator[Round]:
        """Yield what happens in each `stride` steps, up to `eval.max_episode_steps` in all."""
        limit = self.settings.max_episode_steps
        for step in range(0, limit, stride):
            if self.on_frame:
                self.on_frame()
            yield runner.collect(version, min(stride, limit - step))

    def _play_each_env_once(
        self, version: PolicyVersion, ending_role: str | None
    ) -> PlayedEpisodes:
        """Count the first episode of each env, reset them all, and repeat until there are enough.

        Counting whichever episodes finish first would favour the short ones. An episode ends when
        an agent of `ending_role` does, or with None when its match does.
        """
        tracker = _FirstEpisodes(ending_role)
        for first in range(0, self.settings.episodes, self.env.num_envs):
            runner = self.reset(first)
            tracker.start_batch(first, self.env.num_envs, wanted=self.settings.episodes - first)
            for collected in self._play(runner, version, 1 if self.on_frame else STEPS_PER_CHECK):
                tracker.add(collected)
                for recorder in self.recorders:
                    for role, steps in collected.transitions.items():
                        counted = steps.next_tick <= tracker.end_ticks[steps.env]
                        recorder.add(role, steps, counted)
                if tracker.all_ended:
                    break
            tracker.end_batch(runner.running_episodes())
        return tracker.result()

    def _play_each_agent_once(self, version: PolicyVersion, role: str) -> PlayedEpisodes:
        """Count the first episode of each agent, reset, and repeat until there are enough."""
        counted: list[Episodes] = []
        unfinished = 0
        while (first := sum(map(len, counted))) < self.settings.episodes:
            runner = self.reset(first)
            # The agents are chosen in the first step in which the role has any.
            waiting: set[_Agent] | None = None
            for _ in range(self.settings.max_episode_steps):
                collected = runner.collect(version, 1)
                ended = collected.episodes.get(role)
                running = runner.running_episodes().get(role)
                if waiting is None and (ended or running):
                    agents = sorted({*_agents_of(ended), *_agents_of(running)})
                    waiting = set(agents[: self.settings.episodes - first])
                self._record_agents(collected, role, waiting or set())
                if waiting and ended:
                    counted.append(_take_waiting(waiting, ended))
                if waiting == set():
                    break
            if waiting is None:
                return PlayedEpisodes({}, matches=None, unfinished=0)
            if waiting and running:
                unfinished += len(waiting)
                counted.append(_take_waiting(waiting, running))
        episodes = Episodes.merge(counted)
        numbered = replace(episodes, env=np.arange(len(episodes)))
        return PlayedEpisodes({role: numbered}, matches=None, unfinished=unfinished)

    def _record_agents(self, collected: Round, scored_role: str, agents: set[_Agent]) -> None:
        """Record these `agents` of the scored role, and every agent of the other roles."""
        for recorder in self.recorders:
            for role, steps in collected.transitions.items():
                wanted = [role != scored_role or agent in agents for agent in _agents_of(steps)]
                recorder.add(role, steps, np.array(wanted))


class _FirstEpisodes:
    """Keeps what happens in each env until its first episode ends, over batches of resets."""

    def __init__(self, ending_role: str | None) -> None:
        self._ending_role = ending_role
        self._episodes: dict[str, list[Episodes]] = {}
        self._matches: list[MatchResults] = []
        self._unfinished = 0
        self._first_episode = 0
        self.end_ticks = np.zeros(0, int)
        """For each env, the tick at which its first episode ended. Later events do not count."""

    @property
    def all_ended(self) -> bool:
        return not (self.end_ticks == _STILL_RUNNING).any()

    def start_batch(self, first_episode: int, num_envs: int, wanted: int) -> None:
        self._first_episode = first_episode
        self.end_ticks = np.where(np.arange(num_envs) < wanted, _STILL_RUNNING, _NOT_COUNTED)

    def add(self, collected: Round) -> None:
        matches = collected.plays[0].results
        ended = matches if self._ending_role is None else collected.episodes.get(self._ending_role)
        if ended is not None:
            np.minimum.at(self.end_ticks, ended.env, ended.tick)
        if matches is not None:
            rows = matches.tick == self.end_ticks[matches.env]
            first_matches = MatchResults._make(column[rows] for column in matches)
            self._matches.append(
                first_matches._replace(env=matches.env[rows] + self._first_episode)
            )
        self._keep(collected.episodes)

    def end_batch(self, running: Mapping[str, Episodes]) -> None:
        """Count the first episodes that are still `running`, with what they have earned so far."""
        cut_off = self.end_ticks == _STILL_RUNNING
        self._unfinished += int(cut_off.sum())
        self.end_ticks[~cut_off] = _NOT_COUNTED
        self._keep(running)

    def result(self) -> PlayedEpisodes:
        return PlayedEpisodes(
            by_role={role: Episodes.merge(parts) for role, parts in self._episodes.items()},
            matches=MatchResults.join(self._matches) if self._matches else None,
            unfinished=self._unfinished,
        )

    def _keep(self, by_role: Mapping[str, Episodes]) -> None:
        for role, episodes in by_role.items():
            if kept := episodes.take(np.flatnonzero(episodes.tick <= self.end_ticks[episodes.env])):
                numbered = replace(kept, env=kept.env + self._first_episode)
                self._episodes.setdefault(role, []).append(numbered)


def _agents_of(rows: Episodes | Transitions | None) -> list[_Agent]:
    return list(zip(rows.env.tolist(), rows.slot.tolist(), strict=True)) if rows else []


def _take_waiting(waiting: set[_Agent], episodes: Episodes) -> Episodes:
    """Return the episodes of the agents in `waiting`, and remove those agents from it."""
    agents = _agents_of(episodes)
    rows = np.flatnonzero([agent in waiting for agent in agents])
    waiting.difference_update(agents)
    return episodes.take(rows)

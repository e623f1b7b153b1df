"""Plays a set number of episodes under one version, learning nothing."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from podrace.config.schema import EvalConfig
from podrace.core.learner import PolicyVersion
from podrace.core.matchups import MatchResults
from podrace.core.seeding import RandomStreams
from podrace.core.spaces import Array
from podrace.core.steps import Env
from podrace.core.transitions import Episodes, Transitions
from podrace.evaluation.demo_recorder import DemoRecorder
from podrace.rollout.env_runner import EnvRunner
from podrace.rollout.policy_cache import PolicyCache

_STRIDE = 16
"""Steps between looks at whether every episode has ended."""
_NEVER = np.iinfo(int).max


class Played(NamedTuple):
    """In place of an env, each row has the number of the episode or match that it is from."""

    episodes: dict[str, Episodes]
    results: MatchResults | None
    unfinished: int


class Evaluator(NamedTuple):
    env: Env
    policies: PolicyCache
    settings: EvalConfig
    seed: int
    device: Any = None
    watch: Callable[[], None] | None = None
    """Called after every reset and step."""
    demo_recorder: DemoRecorder | None = None
    """Is given what the live agents do."""

    def play(self, version: PolicyVersion, until: str | None) -> Played:
        """An episode lasts `until` an agent of that role ends, or with None until its match does.

        Episode k always has the same seed. Each env plays one and then all are reset, since taking
        the first to finish would favour the short ones.
        """
        env, settings, streams = self.env, self.settings, RandomStreams(self.seed)
        stride = 1 if self.watch else _STRIDE
        episodes: dict[str, list[Episodes]] = {}
        results: list[MatchResults] = []
        unfinished = 0
        for first in range(0, settings.episodes, env.num_envs):
            seeds = streams.seeds("evaluation", range(first, first + env.num_envs))
            actor, version = self._begin(seeds, first, version)
            ends = np.where(np.arange(env.num_envs) < settings.episodes - first, _NEVER, -1)

            def keep(found: dict[str, Episodes], first: int = first, ends: Array = ends) -> None:
                for role, theirs in found.items():
                    if own := theirs.take(np.flatnonzero(theirs.tick <= ends[theirs.env])):
                        episodes.setdefault(role, []).append(replace(own, env=own.env + first))

            for tick in range(0, settings.max_episode_steps, stride):
                if self.watch:
                    self.watch()
                played = actor.collect(version, min(stride, settings.max_episode_steps - tick))
                matches = played.plays[0].results
                if (ended := matches if until is None else played.episodes.get(until)) is not None:
                    np.minimum.at(ends, ended.env, ended.tick)
                if matches is not None:
                    rows = matches.tick == ends[matches.env]
                    own = MatchResults(*(column[rows] for column in matches))
                    results.append(own._replace(env=own.env + first))
                keep(played.episodes)
                for role, steps in played.transitions.items():
                    if self.demo_recorder:
                        self.demo_recorder.add(role, steps, steps.next_tick <= ends[steps.env])
                if (ends < _NEVER).all():
                    break
            unfinished += int((ends == _NEVER).sum())
            ends[ends < _NEVER] = -1
            keep(actor.running_episodes())
        merged = {role: Episodes.merge(parts) for role, parts in episodes.items()}
        return Played(merged, MatchResults.join(results) if results else None, unfinished)

    def play_agents(self, version: PolicyVersion, role: str) -> Played:
        """Where one env holds many matches, an episode is one agent's first after a reset."""
        env, settings, streams = self.env, self.settings, RandomStreams(self.seed)
        found: list[Episodes] = []
        unfinished = 0
        while (first := sum(map(len, found))) < settings.episodes:
            seeds = streams.seeds("evaluation", range(first, first + env.num_envs))
            actor, version = self._begin(seeds, first, version)
            waiting: set[tuple[int, int]] | None = None
            for _ in range(settings.max_episode_steps):
                step = actor.collect(version, 1)
                ended, running = step.episodes.get(role), actor.running_episodes().get(role)
                if waiting is None and (ended or running):
                    agents = sorted({*_agents(ended), *_agents(running)})
                    waiting = set(agents[: settings.episodes - first])
                for name, steps in step.transitions.items():
                    if self.demo_recorder:
                        wanted = [name != role or it in (waiting or ()) for it in _agents(steps)]
                        self.demo_recorder.add(name, steps, np.array(wanted))
                if waiting and ended:
                    found.append(_taken_from(waiting, ended))
                if waiting == set():
                    break
            if waiting is None:
                return Played({}, None, 0)
            if waiting and running:
                unfinished += len(waiting)
                found.append(_taken_from(waiting, running))
        played = Episodes.merge(found)
        return Played({role: replace(played, env=np.arange(len(played)))}, None, unfinished)

    def _begin(
        self, seeds: list[int], first: int, version: PolicyVersion
    ) -> tuple[EnvRunner, PolicyVersion]:
        """An actor records only the teams that it takes to be learning."""
        if self.demo_recorder:
            self.demo_recorder.begin()
            teams = frozenset(range(version.matchups.seatings.shape[1]))
            version = version._replace(matchups=version.matchups._replace(learning=teams))
        rng = RandomStreams(self.seed).generator("evaluation actions", first)
        greedy = not self.settings.stochastic
        return EnvRunner(self.env, 0, seeds, self.policies, rng, self.device, greedy), version


def _agents(episodes: Episodes | Transitions | None) -> list[tuple[int, int]]:
    return [*zip(episodes.env.tolist(), episodes.slot.tolist(), strict=True)] if episodes else []


def _taken_from(waiting: set[tuple[int, int]], episodes: Episodes) -> Episodes:
    agents = _agents(episodes)
    rows = np.flatnonzero([agent in waiting for agent in agents])
    waiting.difference_update(agents)
    return episodes.take(rows)

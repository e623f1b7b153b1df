"""Plays a set number of episodes under one version, learning nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from podrace.config.schema import EvalConfig
from podrace.core.learner import Version
from podrace.core.seeding import Streams
from podrace.core.steps import Env
from podrace.core.transitions import Episodes
from podrace.runtime.actor import Actor, Policies

_STRIDE = 16
"""Steps between looks at whether every episode has ended."""


@dataclass(frozen=True)
class Evaluation:
    """Raw returns and lengths, one for each episode."""

    returns: list[float]
    lengths: list[int]
    info: dict[str, float]
    """The mean of each of `metrics.info_keys` that the episodes reported."""
    unfinished: int
    """How many were stopped at `eval.max_episode_steps`. They count with what they had earned."""
    checkpoint: Path | None = None
    """The file that was played, if the weights came from one."""

    @property
    def episodes(self) -> int:
        return len(self.returns)

    @property
    def mean_return(self) -> float:
        return float(np.mean(self.returns))

    @property
    def std_return(self) -> float:
        return float(np.std(self.returns))

    @property
    def mean_length(self) -> float:
        return float(np.mean(self.lengths))

    def statistics(self) -> dict[str, float]:
        names = ("episodes", "mean_return", "std_return", "mean_length", "unfinished")
        info = {f"info/{key}": value for key, value in self.info.items()}
        return {name: getattr(self, name) for name in names} | info


def play(
    env: Env,
    policies: Policies,
    version: Version,
    role: str,
    settings: EvalConfig,
    seed: int,
    device: Any,
    watch: Callable[[], None] | None = None,
) -> Evaluation | None:
    """Episode k always has the same seed. `watch` is called after every reset and step.

    Each env plays one episode and then all are reset, since taking the first episodes to finish
    would favour the short ones. Returns None if the role never appeared.
    """
    streams = Streams(seed)
    stride = 1 if watch else _STRIDE
    played: list[Episodes] = []
    unfinished = 0
    for first in range(0, settings.episodes, env.num_envs):
        seeds = streams.seeds("evaluation", range(first, first + env.num_envs))
        rng = streams.generator("evaluation actions", first) if settings.stochastic else None
        actor = Actor(env, 0, seeds, policies, rng, device)
        wanted = np.arange(env.num_envs) < settings.episodes - first
        found: list[Episodes] = []
        for tick in range(0, settings.max_episode_steps, stride):
            if watch:
                watch()
            collected = actor.collect(version, min(stride, settings.max_episode_steps - tick))
            found += _first_of_each(collected.episodes.get(role), wanted)
            if not wanted.any():
                break
        stopped = _first_of_each(actor.running_episodes(role), wanted)
        unfinished += sum(map(len, stopped))
        if found or stopped:
            wave = Episodes.merge(found + stopped)
            played.append(wave.take(np.argsort(wave.env)))
    if not played:
        return None
    info = Episodes.merge(played).info
    return Evaluation(
        [value for wave in played for value in wave.total_reward.tolist()],
        [value for wave in played for value in wave.length.tolist()],
        {
            key: float(np.nanmean(values))
            for key, values in info.items()
            if np.isfinite(values).any()
        },
        unfinished,
    )


def _first_of_each(episodes: Episodes | None, wanted: np.ndarray) -> list[Episodes]:
    """Take the earliest episode of each wanted env, which is then wanted no more."""
    if episodes is None:
        return []
    envs, rows = np.unique(episodes.env, return_index=True)
    taken = episodes.take(rows[wanted[envs]])
    wanted[envs] = False
    return [taken]

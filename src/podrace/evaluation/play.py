"""Lets a run's agents play on and on, learning nothing."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from podrace.config.layers import Layer
from podrace.config.resolve import resolve
from podrace.core.errors import InputError
from podrace.core.learner import PolicyVersion
from podrace.core.matchups import FIXED, LIVE, Matchups
from podrace.core.seeding import RandomStreams
from podrace.envs.source import EnvSource
from podrace.nets.devices import start_jax
from podrace.planning.players import fixed_players
from podrace.planning.sizing import envs_and_groups
from podrace.rollout.env_runner import EnvRunner
from podrace.rollout.policy_cache import PolicyCache
from podrace.rollout.role_settings import RoleSettings
from podrace.runs.stored import check_fit, open_checkpoint
from podrace.workers.containment import contained
from podrace.workers.in_process import InProcess

_LINE_EVERY_S = 2.0


def play_until_stopped(
    run: Path, layers: Sequence[Layer], greedy: bool, note: Callable[[str], None]
) -> None:
    """The envs have no teams, as Unity's do not. Only an interrupt or an error ends this."""
    with contained() as (interrupts, reaper), ExitStack() as stack:
        checkpoint, file = open_checkpoint(run, "latest")
        resolved = resolve(layers)
        config = resolved.config
        source = EnvSource.find(resolved, checkpoint.progress.get("lessons"))
        envs, streams = (
            range(envs_and_groups(config, source.factory)[0]),
            RandomStreams(config.seed),
        )
        start_jax()
        host = stack.enter_context(closing(InProcess(config.layout, reaper)))
        stack.enter_context(host.running())
        env = stack.enter_context(closing(source.open(host.new_heartbeat(), envs, config.seed)))
        policies = PolicyCache(RoleSettings(config, {}, {}), config.seed)
        rng = streams.generator("evaluation actions")
        actor = EnvRunner(env, 0, streams.seeds("evaluation", envs), policies, rng, None, greedy)
        check_fit(resolved, checkpoint, env.roles)
        fixed = fixed_players(resolved, env.roles, checkpoint)
        weights = {role: saved.state.weights for role, saved in checkpoint.roles.items()}
        version = PolicyVersion(0, weights, Matchups.single([LIVE], {FIXED: fixed}))
        note(f"Playing {file}. Ctrl-C stops.")
        returns: dict[str, list[float]] = {}
        due = 0.0
        while True:
            if absent := env.roles.keys() - weights.keys() - fixed.keys():
                raise InputError(f"{file} has no weights for {min(absent)!r}.")
            for role, episodes in actor.collect(version, 16).episodes.items():
                returns.setdefault(role, []).extend(episodes.total_reward.tolist())
            with interrupts.held():
                pass  # This raises a signal that a finaliser swallowed.
            if returns and time.monotonic() >= due:
                for role, latest in returns.items():
                    note(f"{role}: mean return {np.mean(latest):,.5g} in {len(latest):,} episodes.")
                returns, due = {}, time.monotonic() + _LINE_EVERY_S

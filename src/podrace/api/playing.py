"""Lets a run's agents play on and on, learning nothing."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from podrace.api.containment import contained
from podrace.api.players import fixed_players
from podrace.api.sizing import envs_and_groups
from podrace.api.stored import check_fit, open_checkpoint
from podrace.config.layers import Layer
from podrace.config.resolve import resolve
from podrace.core.errors import InputError
from podrace.core.learner import Version
from podrace.core.lineup import FIXED, LIVE, Lineup
from podrace.core.seeding import Streams
from podrace.envs.hosts import InProcess
from podrace.envs.source import EnvSource
from podrace.runtime.actor import Actor
from podrace.runtime.devices import start_jax
from podrace.runtime.policies import Policies
from podrace.runtime.roster import Roster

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
        envs, streams = range(envs_and_groups(config, source.factory)[0]), Streams(config.seed)
        start_jax()
        host = stack.enter_context(closing(InProcess(config.layout, reaper)))
        stack.enter_context(host.running())
        env = stack.enter_context(closing(source.open(host.new_pulse(), envs, config.seed)))
        policies = Policies(Roster(config, {}, {}), config.seed)
        rng = streams.generator("evaluation actions")
        actor = Actor(env, 0, streams.seeds("evaluation", envs), policies, rng, None, greedy)
        check_fit(resolved, checkpoint, env.roles)
        fixed = fixed_players(resolved, env.roles, checkpoint)
        weights = {role: saved.state.weights for role, saved in checkpoint.roles.items()}
        version = Version(0, weights, Lineup.single([LIVE], {FIXED: fixed}))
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

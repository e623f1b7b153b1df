"""The env runner for envs written in JAX: a rollout is one `scan`, and goes to the host."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from podrace.config.policy_state import state_size
from podrace.core.actions import draw_noise
from podrace.core.learner import PolicyVersion
from podrace.core.spaces import Array, Arrays
from podrace.core.spans import span
from podrace.core.steps import SOLE_ROLE, take
from podrace.core.transitions import Episodes, Round, Transitions
from podrace.envs.jax_envs.adapter import JaxEnvAdapter
from podrace.nets.compiled import Compiled
from podrace.nets.inference import Inference
from podrace.rollout.held_noise import HeldNoise, Noise
from podrace.rollout.jax_rollout import (
    RunningEnvs,
    Steps,
    begin,
    by_env_then_time,
    play,
    raise_if_bad,
    with_held_noise,
)
from podrace.rollout.job import RolloutJob
from podrace.rollout.policy_cache import PolicyCache


class JaxEnvRunner:
    """Steps several groups of JAX envs and runs their inference, in one compiled program.

    It has the seeds and noise that `EnvRunner`s would have, so its rounds equal theirs to within
    rounding. The env and the inference cannot be timed apart, and both count as `env`.
    """

    def __init__(
        self,
        env: JaxEnvAdapter,
        groups: Sequence[range],
        job: RolloutJob,
        policies: PolicyCache,
        device: jax.Device | None,
    ) -> None:
        self._env = env
        self._spec = env.roles[SOLE_ROLE]
        self._length = job.length
        self._policies = policies
        self._device = device
        self._env_ids = range(groups[0].start, groups[-1].stop)
        self._group_rngs = {group: job.action_rng(group) for group in groups}
        self._team_view = job.role_settings.team_view(SOLE_ROLE, self._spec)
        traits = job.role_settings.traits(SOLE_ROLE)
        self._records_noise = traits.records_noise(self._spec.continuous)
        self._held_noise: dict[range, HeldNoise] = {}
        if traits.holds_noise(self._spec.continuous):
            self._held_noise = {
                group: HeldNoise(self._spec, traits, len(group)) for group in groups
            }
        self._compiled_rollout: Compiled | None = None
        self._tick = 0
        num_envs = len(self._env_ids)
        self._running_returns = np.zeros(num_envs)
        self._running_lengths = np.zeros(num_envs, int)

        seeds = np.array(job.streams.seeds("env", self._env_ids), np.uint32)
        size = state_size(job.role_settings.network(SOLE_ROLE), self._spec)
        self._envs = Compiled(partial(begin, env, size))(None, jax.device_put(seeds, device))

    def collect(self, version: PolicyVersion) -> Round:
        """Take the job's `length` steps in every env."""
        policy = self._policies.live(SOLE_ROLE, self._spec, version, self._device)
        assert isinstance(policy, Inference)
        if self._compiled_rollout is None:
            self._compiled_rollout = Compiled(
                partial(self._rollout, policy), physics=self._env.traits.is_physics
            )
        with span("inference"):
            held = self._draw_held_noise() if self._held_noise else None
            noise = self._draw_noise() if held is None else held.total
        with span("env"):
            self._envs, steps = jax.block_until_ready(
                self._compiled_rollout(None, policy.leaves, self._envs, noise)
            )
        with span("transfer"):
            steps = jax.tree.map(np.asarray, steps)
        with span("record"):
            if held is not None and self._records_noise:
                steps = with_held_noise(steps, Noise(*map(by_env_then_time, held)))
            return self._make_round(steps, version.number)

    def _draw_noise(self) -> Array:
        """Return a round's action noise, by time and env."""
        parts = []
        for group, rng in self._group_rngs.items():
            noise = draw_noise(self._spec, self._length * len(group), rng)
            parts.append(noise.reshape(self._length, len(group), noise.shape[1]))
        return np.concatenate(parts, axis=1)

    def _draw_held_noise(self) -> Noise:
        """Return a round's held noise, with each array by time and env."""
        by_group = []
        for group, rng in self._group_rngs.items():
            envs = np.arange(len(group))
            slots = np.zeros_like(envs)
            steps = [self._held_noise[group].draw(envs, slots, rng) for _ in range(self._length)]
            by_group.append(jax.tree.map(lambda *parts: np.stack(parts), *steps))
        return jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *by_group)

    def _rollout(
        self, policy: Inference, weights: Any, envs: RunningEnvs, noise: jax.Array
    ) -> tuple[RunningEnvs, Steps]:
        envs, steps = play(self._env, policy, weights, envs, noise)
        return envs, jax.tree.map(by_env_then_time, steps)

    def _make_round(self, steps: Steps, version: int) -> Round:
        env = np.repeat(np.array(self._env_ids, np.int32), self._length)
        tick = np.tile(np.arange(self._tick, self._tick + self._length), len(self._env_ids))
        raise_if_bad(self._spec, steps, env, tick)
        self._tick += self._length

        cut = steps.terminated | steps.truncated | (tick == self._tick - 1)
        cut_rows = np.flatnonzero(cut)
        obs = steps.obs
        cut_obs = take(steps.next_obs, cut_rows)
        if self._team_view:  # A critic that asks for teammates is told that there are none.
            obs = obs | self._team_view.empty(len(env))
            cut_obs = cut_obs | self._team_view.empty(len(cut_rows))
        transitions = Transitions(
            env=env,
            slot=np.zeros_like(env),
            tick=tick,
            next_tick=tick + 1,
            version=np.full(len(env), version),
            obs=obs,
            action=steps.action,
            log_prob=steps.log_prob,
            reward=steps.reward.astype(float),
            terminated=steps.terminated,
            truncated=steps.truncated & ~steps.terminated,
            cut=cut,
            cut_obs=cut_obs,
        )
        episodes = self._sum_episodes(transitions, cut_rows, steps.info)
        return Round(
            env_steps=len(env),
            roles={SOLE_ROLE: self._spec},
            transitions={SOLE_ROLE: transitions},
            episodes={SOLE_ROLE: Episodes.merge([episodes])} if episodes else {},
        )

    def _sum_episodes(self, transitions: Transitions, cut_rows: Array, info: Arrays) -> Episodes:
        """Return the episodes that ended, and keep the sums of those that go on.

        The rows are already in order, so this is cheaper than `EpisodeTracker`, which sorts them.
        """
        first_rows = np.append(0, cut_rows[:-1] + 1)
        returns = np.add.reduceat(transitions.reward, first_rows)
        lengths = cut_rows + 1 - first_rows
        begins_round = first_rows % self._length == 0
        returns[begins_round] += self._running_returns
        lengths[begins_round] += self._running_lengths

        ended = transitions.terminated[cut_rows] | transitions.truncated[cut_rows]
        ends_round = (cut_rows + 1) % self._length == 0
        self._running_returns = (returns * ~ended)[ends_round]
        self._running_lengths = (lengths * ~ended)[ends_round]

        rows = cut_rows[ended]
        return Episodes(
            env=transitions.env[rows],
            slot=transitions.slot[rows],
            tick=transitions.next_tick[rows],
            total_reward=returns[ended],
            length=lengths[ended],
            info={key: values[rows].astype(float) for key, values in info.items()},
        )

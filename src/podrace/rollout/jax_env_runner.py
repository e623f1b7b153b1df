"""An actor for envs written in JAX: a whole round is one `scan` (Anakin; Hessel et al. 2021)."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from podrace.core.learner import PolicyVersion
from podrace.core.spaces import MEMORY, Array
from podrace.core.spans import span
from podrace.core.steps import SOLE_ROLE, take
from podrace.core.transitions import Episodes, Round, Transitions
from podrace.core.validation import find_fault, find_non_finite
from podrace.envs.jax_envs.adapter import JaxEnvs
from podrace.nets.compiled import Compiled
from podrace.nets.distributions import draw_noise
from podrace.nets.inference import Inference
from podrace.rollout.env_runner import bad_data
from podrace.rollout.job import RolloutJob
from podrace.rollout.policy_cache import PolicyCache


class JaxEnvRunner:
    """It uses the host actors' seeds and noise, so its rounds are theirs to within rounding.

    The env and the inference cannot be timed apart, and both count as `env`.
    """

    def __init__(
        self,
        env: JaxEnvs,
        groups: Sequence[range],
        job: RolloutJob,
        policies: PolicyCache,
        device: Any,
    ) -> None:
        self._env, self._spec, self._length = env, env.roles[SOLE_ROLE], job.length
        self._policies, self._device = policies, device
        self._envs = range(groups[0].start, groups[-1].stop)
        self._noise = [(len(group), job.action_noise(group)) for group in groups]
        self._team = job.role_settings.team_view(SOLE_ROLE, self._spec)
        self._play: Compiled | None = None
        self._tick = 0
        self._total_reward, self._steps = np.zeros(len(self._envs)), np.zeros(len(self._envs), int)
        seeds = jax.device_put(np.array(job.streams.seeds("env", self._envs), np.uint32), device)
        worlds, obs = Compiled(env.begin)(None, seeds)
        if size := job.role_settings.network(SOLE_ROLE).state_size:
            obs[MEMORY] = jax.device_put(np.zeros((len(self._envs), size), np.float32), device)
        self._carry = worlds, obs

    def collect(self, version: PolicyVersion) -> Round:
        policy = self._policies.live(SOLE_ROLE, self._spec, version, self._device)
        self._play = self._play or Compiled(partial(self._trace, policy))
        with span("inference"):
            draws = [draw_noise(self._spec, self._length * rows, rng) for rows, rng in self._noise]
            noise = np.concatenate([d.reshape(self._length, -1, d.shape[1]) for d in draws], axis=1)
        with span("env"):
            self._carry, played = jax.block_until_ready(
                self._play(None, policy.leaves, self._carry, noise)
            )
        with span("transfer"):
            played = jax.tree.map(np.asarray, played)
        with span("record"):
            return self._record(version.number, *played)

    def _trace(self, policy: Inference, leaves: Any, carry: Any, noise: jax.Array) -> Any:
        def step(carry: Any, noise: jax.Array) -> Any:
            worlds, obs = carry
            action, log_prob, state = policy.trace_decision(leaves, obs, noise)
            worlds, result = self._env.advance(
                worlds, policy.decode(action, jax.dtypes.canonicalize_dtype)
            )
            following, final = result.obs, result.final_obs
            if MEMORY in obs:
                done = result.terminated | result.truncated
                following = following | {MEMORY: jnp.where(done[:, None], 0.0, state)}
                final = final | {MEMORY: state}
            outcome = result.reward, result.terminated, result.truncated, result.info
            return (worlds, following), (obs, action, log_prob, final, *outcome)

        carry, by_time = jax.lax.scan(step, carry, noise)
        return carry, jax.tree.map(lambda x: x.swapaxes(0, 1).reshape(-1, *x.shape[2:]), by_time)

    def _record(
        self,
        version: int,
        obs: Any,
        action: Array,
        log_prob: Array,
        final: Any,
        reward: Array,
        terminated: Array,
        truncated: Array,
        info: Any,
    ) -> Round:
        env = np.repeat(np.array(self._envs, np.int32), self._length)
        tick = np.tile(np.arange(self._tick, self._tick + self._length), len(self._envs))
        faults = [
            (find_fault(self._spec, obs, deciding=True), 0),
            (find_fault(self._spec, final, deciding=False), 1),
            (find_non_finite(reward, "the reward"), 1),
            (find_non_finite(action, "the policy's action"), 1),
        ]
        for fault, later in faults:
            if fault:
                raise bad_data(fault, env[fault.row], tick[fault.row] + later)

        self._tick += self._length
        done, slot, reward = terminated | truncated, np.zeros_like(env), reward.astype(float)
        cut = done | (tick == self._tick - 1)
        last = np.flatnonzero(cut)
        first = np.append(0, last[:-1] + 1)
        total_reward, length = np.add.reduceat(reward, first), last + 1 - first
        opening, closing = first % self._length == 0, (last + 1) % self._length == 0
        total_reward[opening] += self._total_reward
        length[opening] += self._steps
        ended = done[last]
        self._total_reward, self._steps = (
            (total_reward * ~ended)[closing],
            (length * ~ended)[closing],
        )

        rows = last[ended]
        cut_obs = take(final, last)
        if self._team:  # A critic that asks for teammates is told that there are none.
            obs, cut_obs = obs | self._team.empty(len(env)), cut_obs | self._team.empty(len(last))
        numbers = {key: values[rows].astype(float) for key, values in info.items()}
        episodes = Episodes(
            env[rows], slot[rows], tick[rows] + 1, total_reward[ended], length[ended], numbers
        )
        transitions = Transitions(
            env=env,
            slot=slot,
            tick=tick,
            next_tick=tick + 1,
            version=np.full(len(env), version),
            obs=obs,
            action=action,
            log_prob=log_prob,
            reward=reward,
            terminated=terminated,
            truncated=truncated & ~terminated,
            cut=cut,
            cut_obs=cut_obs,
        )
        finished = {SOLE_ROLE: Episodes.merge([episodes])} if len(rows) else {}
        return Round(len(env), {SOLE_ROLE: self._spec}, {SOLE_ROLE: transitions}, finished)

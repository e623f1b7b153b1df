"""Combines the instances that a factory made into one guarded `Env`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium

from podrace.core.heartbeat import Heartbeat
from podrace.core.offsets import Offsets
from podrace.core.restarts import RestartBudget
from podrace.core.steps import SOLE_ROLE, Env
from podrace.envs.concatenated import ConcatenatedEnvs
from podrace.envs.env_types import is_single_env
from podrace.envs.games.adapter import GameAdapter
from podrace.envs.games.agent_groups import AgentMapping
from podrace.envs.games.game import Game
from podrace.envs.guard import GuardedEnv
from podrace.envs.gym_single import GymEnvAdapter
from podrace.envs.gym_vector import VectorEnvAdapter
from podrace.envs.parameters import EnvParameters
from podrace.envs.restarter import EnvRestarter, RestartingEnv


@dataclass(frozen=True, kw_only=True)
class EnvAssembler:
    """Puts the right adapter around instances, with a restarter and a guard."""

    first_env: int
    """The index of the first env in the whole run."""
    heartbeat: Heartbeat
    budget: RestartBudget
    make_instance: Callable[[int], Any]
    """Makes a replacement for a failed instance, given the index of its first env."""
    env_parameters: EnvParameters
    info_keys: Sequence[str]
    naming: AgentMapping
    max_episode_steps: int | None
    offsets: Offsets

    def assemble(self, instances: list[Any]) -> Env:
        """Return the instances as one Env. They must all be of one type."""
        heartbeat, first = self.heartbeat, self.first_env
        adapter: Env
        if isinstance(instances[0], Game):
            restarter = self._restarter(first, 1)
            limit = self.max_episode_steps
            adapter = GameAdapter(
                instances,
                self.naming,
                self.info_keys,
                limit,
                heartbeat,
                first,
                restarter,
                self.offsets,
            )
        elif is_single_env(instances[0]):
            restarter = self._restarter(first, 1)
            offsets = self.offsets.get(SOLE_ROLE)
            adapter = GymEnvAdapter(instances, self.info_keys, heartbeat, first, restarter, offsets)
        else:
            return self._concatenate(instances)
        return GuardedEnv(adapter, heartbeat, first, 1, self.env_parameters.configure)

    def _concatenate(self, instances: list[Any]) -> Env:
        batches: list[Env] = []
        for index, batch in enumerate(map(self._adapt_vector_env, instances)):
            first = self.first_env + index * batch.num_envs
            if self.budget.limit.restarts:
                batch = RestartingEnv(batch, self._restarter(first, batch.num_envs))
            batches.append(GuardedEnv(batch, self.heartbeat, first, batch.num_envs))
        return batches[0] if len(batches) == 1 else ConcatenatedEnvs(batches)

    def _restarter(self, first_env: int, envs_per_instance: int) -> EnvRestarter:
        return EnvRestarter(self._remake, self.budget, self.heartbeat, first_env, envs_per_instance)

    def _remake(self, first_env: int) -> Any:
        return self._adapt_vector_env(self.make_instance(first_env))

    def _adapt_vector_env(self, instance: Any) -> Any:
        if isinstance(instance, gymnasium.vector.VectorEnv):
            return VectorEnvAdapter(instance, self.info_keys, self.offsets.get(SOLE_ROLE))
        return instance

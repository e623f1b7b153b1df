"""Puts the right adapter around an env that is written in JAX."""

from collections.abc import Sequence
from typing import Any

from podrace.envs.env_types import is_brax_env, is_pgx_env
from podrace.envs.games.agent_groups import AgentMapping
from podrace.envs.jax_envs.adapter import JaxEnvAdapter
from podrace.envs.jax_envs.brax_convention import BraxEnv
from podrace.envs.jax_envs.pgx_games import PgxEnv, PgxGames


def adapt(
    env: Any,
    num_envs: int,
    *,
    info_keys: Sequence[str],
    mapping: AgentMapping,
    max_episode_steps: int | None,
    device: Any,
) -> JaxEnvAdapter | PgxGames:
    """When the host steps the envs, they compute on `device`, or else on JAX's default one."""
    if is_brax_env(env):
        env = BraxEnv(env)
    elif is_pgx_env(env):
        env = PgxEnv(env)
        if env.players > 1:
            return PgxGames(env, num_envs, mapping, max_episode_steps, device)
    return JaxEnvAdapter(env, num_envs, info_keys, max_episode_steps, device)

"""The facts about an env from which its learner is chosen. Its name is not among them."""

from typing import NamedTuple

from podrace.config.auto import StepCost
from podrace.config.images import find_images
from podrace.config.schema import Config, NetworkConfig
from podrace.core.actions import known_bounds
from podrace.core.goals import has_goals
from podrace.envs.factories.base import EnvFactory
from podrace.envs.probe import Probe

_LOW_COST_S = 1e-3
_HIGH_COST_S = 6e-3


class Task(NamedTuple):
    step_cost: StepCost
    has_choices: bool
    continuous: int
    """The number of continuous actions."""
    is_bounded: bool
    """Whether each of them has both bounds."""
    has_images: bool
    has_goals: bool
    observation_bytes: int
    episode_limit: int | None
    roles: int
    agents: int
    """How many decide at once in an env."""
    has_teammates: bool
    has_rivals: bool
    many_matches: bool
    fixed_envs: int | None
    """The number of envs, if the target decides it."""
    is_written_in_jax: bool


def describe_task(config: Config, probe: Probe, factory: EnvFactory) -> Task:
    specs = probe.roles.values()
    agents = max(1, sum(probe.agents_per_env.values()))
    step_cost = config.auto.step_cost if config.auto else "auto"
    team_sizes = [sum(members.values()) for members in probe.teams.values()]
    team_sizes += (probe.group_sizes or {}).values()
    has_fixed_envs = factory.many_matches or factory.only_instance or probe.width > 1
    return Task(
        step_cost=_classify_cost(probe, agents) if step_cost == "auto" else step_cost,
        has_choices=any(spec.choices for spec in specs),
        continuous=max((spec.continuous for spec in specs), default=0),
        is_bounded=all(
            bound.all() for spec in specs for leaf in spec.action for bound in known_bounds(leaf)
        ),
        has_images=any(
            find_images(spec, NetworkConfig())
            for role, spec in probe.roles.items()
            if role not in probe.code_grids
        ),
        has_goals=any(map(has_goals, specs)) and probe.goal_problem is None,
        observation_bytes=max((spec.observation_bytes for spec in specs), default=0),
        episode_limit=config.env.max_episode_steps or probe.episode_limit or factory.episode_limit,
        roles=len(specs),
        agents=agents,
        has_teammates=max(team_sizes, default=1) > 1,
        has_rivals=len(probe.teams) > 1 or config.has_ghosts,
        many_matches=factory.many_matches,
        fixed_envs=probe.width if has_fixed_envs and not _is_sized(factory) else None,
        is_written_in_jax=probe.jax_traits is not None,
    )


def _is_sized(factory: EnvFactory) -> bool:
    return factory.sized and not (factory.many_matches or factory.only_instance)


def _classify_cost(probe: Probe, agents: int) -> StepCost:
    """The CPU's part is as on the reference core, so that a busy machine makes the same choice."""
    step_s = probe.step_cpu_s / max(1.0, probe.slowness) + probe.step_wait_s
    decision_s = step_s / probe.width / agents
    if decision_s < _LOW_COST_S:
        return "low"
    return "medium" if decision_s < _HIGH_COST_S else "high"

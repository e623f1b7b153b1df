"""How many envs and groups a run has, how long its rounds are, and whether it fits in memory."""

from collections.abc import Iterable
from typing import NamedTuple

from podrace.config.algorithms import traits_of
from podrace.config.layers import merge
from podrace.config.resolve import ResolvedConfig
from podrace.config.schema import Config, default_groups
from podrace.core import machine
from podrace.core.errors import format_bytes
from podrace.core.spaces import RoleSpec
from podrace.diagnosis.footprint import Footprint, estimate_footprint
from podrace.envs.factories.base import EnvFactory
from podrace.envs.probe import Probe
from podrace.envs.source import EnvSource

_EXTERNAL_ENVS_PER_GROUP = 8
_SHORTEST_ROUND = 4
_USUAL_STEPS = {False: 200_000, True: 100_000}
"""For a run that stops itself, by whether its learner replays."""
_LARGE_BOX = 200_000
_MANY_CHOICES = 10_000
_SMALLEST_MEASURABLE_BYTES = 4e6
"""The probe cannot tell a smaller env's memory from the allocator's noise."""


class RolloutSize(NamedTuple):
    """The size of a round, on all hosts together."""

    envs: int
    groups: int
    instances: int
    """How many objects hold the envs. One may be a single env or a vector env."""
    length: int

    def applied_to(self, config: Config) -> Config:
        sizes = {"envs": self.envs, "groups": self.groups, "length": self.length}
        return config.model_copy(update={"rollout": config.rollout.model_copy(update=sizes)})


class _MemoryUse(NamedTuple):
    """One part of a run that takes memory, with the words for an error message."""

    size_bytes: float
    setting: str
    name: str
    to_lower: str


def ceil_div(numerator: int, denominator: int) -> int:
    """Divide and round up. Unlike `math.ceil`, this is exact for integers of any size."""
    return -(-numerator // denominator)


def envs_and_groups(config: Config, factory: EnvFactory, width: int = 1) -> tuple[int, int]:
    """Return the numbers of envs and of groups, given that each instance holds `width` envs."""
    rollout = config.rollout
    default_envs = traits_of(config.algorithm).default_envs
    if width > 1 or factory.many_matches or factory.only_instance:
        default_envs = width
    envs = default_envs if rollout.envs == "auto" else rollout.envs
    if rollout.groups != "auto":
        return envs, rollout.groups
    if factory.outside:
        # External programs step in parallel within a group, so they need few groups.
        groups = ceil_div(envs, _EXTERNAL_ENVS_PER_GROUP)
    else:
        groups = min(default_groups(envs), envs // width)
    hosts = config.layout.learners
    return envs, ceil_div(groups, hosts) * hosts


def evaluation_envs(config: Config, factory: EnvFactory) -> int:
    has_one = factory.many_matches or factory.only_instance
    return 1 if has_one else min(config.eval.envs, config.eval.episodes)


def check_disk(config: Config, factory: EnvFactory) -> None:
    """Refuse a run whose envs' files will not fit on this host. A cluster has other disks."""
    if config.layout.cluster:
        return
    envs = ceil_div(envs_and_groups(config, factory)[0], config.layout.learners)
    if config.eval.every_steps:
        factory.check_room_for(envs + evaluation_envs(config, factory), "rollout.envs or eval.envs")
    else:
        factory.check_room_for(envs, "rollout.envs")


def rollout_size(resolved: ResolvedConfig, source: EnvSource, probe: Probe) -> RolloutSize:
    """Fill in the sizes that are `auto`, and refuse those that the env's instances cannot give."""
    width = 1 if source.sized else probe.width
    envs, groups = envs_and_groups(resolved.config, source.factory, width)
    if source.factory.only_instance and envs != width:
        raise resolved.error(
            "rollout.envs",
            f"rollout.envs must be {width}, because {source.factory.in_process_only}. For more, "
            "pass a function that makes one env.",
        )
    if envs % width:
        raise resolved.error(
            "rollout.envs",
            f"rollout.envs must be a multiple of the {width} envs in each vector env; it is "
            f"{envs}. Or give the function that makes it a num_envs parameter.",
        )
    most_groups = envs // width
    if groups > most_groups:
        raise resolved.error(
            "rollout.groups",
            f"rollout.groups must be from 1 to the {most_groups} env instances; it is {groups}.",
        )
    return RolloutSize(
        envs=envs,
        groups=groups,
        instances=groups if source.sized else most_groups,
        length=_round_length(resolved, envs, probe, source.factory),
    )


def planned_steps(config: Config, probe: Probe) -> int:
    """Estimate how many env steps the run will take. A target is assumed to be met half way."""
    last_step, budgets = config.stop.last_step, []
    if config.auto and config.stop.steps is None:
        last_step = _USUAL_STEPS[traits_of(config.algorithm).replays]
    for role in probe.roles:
        if not config.role(role).fixed:
            limit = config.algorithm_of(role).max_transitions
            budgets.append(limit // probe.agents_per_env.get(role, 1) if limit else last_step)
    allowed = min(last_step, max(budgets, default=last_step))
    return allowed // 2 if config.stop.targets else allowed


def host_footprint(config: Config, size: RolloutSize, probe: Probe) -> Footprint:
    """Estimate the arithmetic and the memory of one learner host."""
    from podrace.nets.sizes import network_size  # It needs JAX, which loads during the probe.

    envs = ceil_div(size.envs, config.layout.learners)
    return estimate_footprint(config, envs, probe.roles, probe.agents_per_env, network_size)


def env_bytes(size: RolloutSize, probe: Probe) -> int:
    """Estimate the memory of all the envs."""
    measurable = probe.instance_bytes > _SMALLEST_MEASURABLE_BYTES
    return size.instances * probe.instance_bytes if measurable else 0


def check_memory(
    resolved: ResolvedConfig, needs: Footprint, envs_bytes: float, specs: Iterable[RoleSpec] = ()
) -> float:
    """Refuse a run that does not fit in the free memory. Returns the bytes that are left over."""
    replay_settings = "algorithm.replay_size, which ML-Agents' files call buffer_size"
    rollout_settings = "rollout.envs or rollout.length"
    uses = [
        _MemoryUse(needs.rollout_bytes, "rollout.length", "the rollout", rollout_settings),
        _MemoryUse(envs_bytes, "rollout.envs", "the envs", "rollout.envs"),
        _MemoryUse(needs.network_bytes, "network.hidden", "the networks", "network.hidden"),
        _MemoryUse(needs.replay_bytes, "algorithm.replay_size", "the replay", replay_settings),
    ]
    needed = sum(use.size_bytes for use in uses)
    free = machine.available_memory()
    if needed > free:
        largest = max(uses, key=lambda use: use.size_bytes)
        amounts = f"{format_bytes(needed)} of memory, mostly for {largest.name}"
        shortage = f"this run needs about {amounts}, and {format_bytes(free)} is free"
        if largest.setting != "rollout.envs" and (cause := _describe_large_space(specs)):
            raise resolved.error(
                "env",
                f"{cause}. So {shortage}. Make the space smaller, or lower {largest.to_lower}.",
            )
        raise resolved.error(largest.setting, f"{shortage}. Lower {largest.to_lower}.")
    return free - needed


def _describe_large_space(specs: Iterable[RoleSpec]) -> str | None:
    for spec in specs:
        for name, space in (("observation", spec.observation), ("action", spec.action)):
            for leaf in space:
                if leaf.width > (_LARGE_BOX if leaf.kind == "box" else _MANY_CHOICES):
                    return (
                        f"the env's {name} space is very large: {leaf} needs {leaf.width:,} units"
                    )
    return None


def _round_length(resolved: ResolvedConfig, envs: int, probe: Probe, factory: EnvFactory) -> int:
    """Unless the user set it, shorten a round that would overfill some role's `batch_size`.

    If the env is an object that cannot be multiplied, a longer round makes up for the missing envs.
    """
    config = resolved.config
    length = config.rollout.length
    if factory.only_instance and "length" not in merge(resolved.layers).get("rollout", {}):
        length *= max(1, traits_of(config.algorithm).default_envs // envs)
    if "length" in config.rollout.model_fields_set:
        return length
    for role in probe.roles:
        batch_size = traits_of(config.algorithm_of(role)).batch_size
        if batch_size and not config.role(role).fixed:
            steps_to_fill = ceil_div(batch_size, envs * probe.agents_per_env.get(role, 1))
            length = min(length, max(_SHORTEST_ROUND, steps_to_fill))
    return length

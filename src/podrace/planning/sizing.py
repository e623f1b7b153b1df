"""How many envs and groups a run has, how long its rounds are, and whether it fits in memory."""

from podrace.config.resolve import ResolvedConfig
from podrace.config.schema import DEFAULT_ENVS, Config, default_groups
from podrace.core import machine
from podrace.core.errors import format_bytes
from podrace.diagnosis.footprint import Footprint
from podrace.envs.factories import EnvFactory
from podrace.envs.probe import Probe
from podrace.envs.source import EnvSource

_PROGRAMS_IN_A_GROUP = 8
_SHORTEST_ROUND = 4
_REPLAY_SETTINGS = "algorithm.replay_size, which ML-Agents' files call buffer_size"


def envs_and_groups(config: Config, factory: EnvFactory, width: int = 1) -> tuple[int, int]:
    """`width` envs come in each instance. Outside programs step at once only within a group."""
    rollout = config.rollout
    usual = width if width > 1 or factory.crowded else DEFAULT_ENVS
    envs = usual if rollout.envs == "auto" else rollout.envs
    groups = min(default_groups(envs), envs // width)
    if factory.outside:
        groups = -(-envs // _PROGRAMS_IN_A_GROUP)
    groups += -groups % config.layout.learners
    return envs, groups if rollout.groups == "auto" else rollout.groups


def evaluation_envs(config: Config, factory: EnvFactory) -> int:
    return 1 if factory.crowded else min(config.eval.envs, config.eval.episodes)


def sizes(resolved: ResolvedConfig, source: EnvSource, probe: Probe) -> tuple[int, int, int]:
    """Return the numbers of envs, groups and instances."""
    width = 1 if source.sized else probe.width
    envs, groups = envs_and_groups(resolved.config, source.factory, width)
    if envs % width:
        raise resolved.error(
            "rollout.envs",
            f"rollout.envs must be a multiple of the {width} envs in each vector env; it is "
            f"{envs}. Or give the function that makes it a num_envs parameter.",
        )
    most = envs // width
    if groups > most:
        raise resolved.error(
            "rollout.groups",
            f"rollout.groups must be from 1 to the {most} env instances; it is {groups}.",
        )
    return envs, groups, groups if source.sized else most


def round_length(config: Config, envs: int, probe: Probe) -> int:
    """By default a round is cut short where it would overfill a role's own `batch_size`."""
    if "length" in config.rollout.model_fields_set:
        return config.rollout.length
    filling = (
        max(_SHORTEST_ROUND, -(-size // (envs * probe.crowds.get(role, 1))))
        for role in probe.roles
        if (size := getattr(config.algorithm_of(role), "batch_size", None))
        and not config.role(role).fixed
    )
    return min([config.rollout.length, *filling])


def planned_steps(config: Config, probe: Probe) -> int:
    """Return about how many env steps the run will take. A target is taken to come half way."""
    learning = [role for role in probe.roles if not config.role(role).fixed]
    budgets = [
        most // probe.crowds.get(role, 1)
        if (most := config.algorithm_of(role).max_transitions)
        else config.stop.last_step
        for role in learning
    ]
    allowed = min(config.stop.last_step, max(budgets, default=config.stop.last_step))
    return allowed // 2 if config.stop.targets else allowed


def refuse_if_too_big(resolved: ResolvedConfig, needs: Footprint, envs_bytes: float) -> float:
    """Return the memory that is left over."""
    parts = {
        "rollout.length": (needs.rollout_bytes, "the rollout", "rollout.envs or rollout.length"),
        "rollout.envs": (envs_bytes, "the envs", "rollout.envs"),
        "network.hidden": (needs.network_bytes, "the networks", "network.hidden"),
        "algorithm.replay_size": (needs.replay_bytes, "the replay", _REPLAY_SETTINGS),
    }
    needed, free = sum(size for size, _, _ in parts.values()), machine.available_memory()
    if needed > free:
        setting = max(parts, key=lambda name: parts[name][0])
        raise resolved.error(
            setting,
            f"this run needs about {format_bytes(needed)} of memory, mostly for "
            f"{parts[setting][1]}, and {format_bytes(free)} is free. Lower {parts[setting][2]}.",
        )
    return free - needed

"""What `explain` must know beside the spans. It is stored, so explaining imports no user's code."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from podrace.config.schema import Config, NetworkConfig
from podrace.core.spaces import RoleSpec
from podrace.diagnosis.cost import Layout, Machine, Name, Workload
from podrace.diagnosis.footprint import NetworkSize, network_size
from podrace.unity.options import UNITY, UnityOptions

_NARROWEST = 64
NATIVE_TWINS = {
    "CartPole-v1": "jax",
    "Pendulum-v1": "jax",
    **dict.fromkeys(("Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"), "envpool"),
    **dict.fromkeys(("LunarLander-v3", "BipedalWalker-v3"), "envpool"),
    **{f"{it}-v5": "envpool" for it in ("Ant", "HalfCheetah", "Hopper", "Humanoid", "Walker2d")},
}


class DeviceUse(NamedTuple):
    actors_on_cpu: bool
    learners_on_cpu: bool
    learners: int
    shared: bool
    """Whether actors and learners have a device in common."""
    available: int


class RoleWork(NamedTuple):
    prefix: str
    """Of the settings that are this role's."""
    network: NetworkSize
    narrower: NetworkSize | None
    epochs: int
    minibatch_size: int
    """0 where the algorithm has none."""
    batch_size: int
    updates_per_transition: float = 0.0
    """0 where the algorithm has no replay."""
    actor_every: int = 1


class UnityFacts(NamedTuple):
    editor: bool
    time_scale: float
    num_areas: int
    from_ml_agents: bool
    """Whether the run's settings came from an ML-Agents file, in whose terms to advise."""
    behaviors: list[str]
    """Those that it lists. Others have its `default_settings`."""


class RunFacts(NamedTuple):
    work: Workload
    machine: Machine
    layout: Layout
    placements: list[Name]
    """Those that this run could have had."""
    devices: DeviceUse
    first_round: int
    """Since the last start or resume, which is all that these facts hold for."""
    first_step: int
    roles: dict[str, RoleWork]
    """Those that learn."""
    timeout: bool
    first_ready: bool
    max_lag: int
    eval_every_steps: int | None
    native_env: str | None
    unity: UnityFacts | None = None

    def to_json(self) -> dict[str, Any]:
        return _plain(self)

    @staticmethod
    def from_json(data: Any) -> "RunFacts":
        return TypeAdapter(RunFacts).validate_python(data)


def from_settings(
    config: Config, specs: Mapping[str, RoleSpec], crowds: Mapping[str, int]
) -> dict[str, Any]:
    """Return the facts that the config gives, once its number of envs is filled in."""
    rollout, env, roles = config.rollout, config.env, {}
    for role, spec in specs.items():
        network, algorithm = config.network_of(role), config.algorithm_of(role)
        seen = sum(crowds.values()) if algorithm.TEAM else 1
        narrower = _narrower(network)
        usual_batch = int(rollout.envs) * rollout.length * crowds.get(role, 1)
        roles[role] = RoleWork(
            f"roles.{role}." if len(specs) > 1 or role in config.roles else "",
            network_size(network, spec, seen),
            network_size(narrower, spec, seen) if narrower else None,
            getattr(algorithm, "epochs", None) or 1,
            getattr(algorithm, "minibatch_size", None) or 0,
            getattr(algorithm, "batch_size", None) or usual_batch,
            getattr(algorithm, "updates_per_transition", 0.0),
            getattr(algorithm, "actor_every", 1),
        )
    plain = isinstance(env.id, str) and not (env.kwargs or env.wrappers or env.max_episode_steps)
    twin = NATIVE_TWINS.get(env.label) if plain else None
    return {
        "roles": {role: work for role, work in roles.items() if not config.role(role).fixed},
        "timeout": rollout.weights_timeout_s is not None,
        "first_ready": rollout.first_ready,
        "max_lag": rollout.max_lag,
        "eval_every_steps": config.eval.every_steps,
        "native_env": twin and f"{twin}:{env.label}",
        "unity": _unity(config) if env.is_unity else None,
    }


def _unity(config: Config) -> UnityFacts:
    given = {
        key: config.env.kwargs[key]
        for key in config.env.kwargs.keys() & {"time_scale", "num_areas"}
    }
    options, theirs = UnityOptions(**given), config.network.style == "mlagents"
    return UnityFacts(
        config.env.id == UNITY, options.time_scale, options.num_areas, theirs, [*config.roles]
    )


def _narrower(network: NetworkConfig) -> NetworkConfig | None:
    def narrow(widths: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(min(width, max(_NARROWEST, width // 4)) for width in widths)

    critic = network.critic_hidden and narrow(network.critic_hidden)
    changed = network.model_copy(update={"hidden": narrow(network.hidden), "critic_hidden": critic})
    return None if network.custom or changed == network else changed


def _plain(value: Any) -> Any:
    value = value._asdict() if hasattr(value, "_asdict") else value
    return {key: _plain(it) for key, it in value.items()} if isinstance(value, dict) else value

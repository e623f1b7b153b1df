"""What `explain` must know about a run besides its spans.

The facts are stored as `workload` in summary.json, so explaining a run imports no user's code.
The records' field names are the stored keys.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from podrace.config import targets
from podrace.config.algorithms import traits_of
from podrace.config.schema import Config, EnvConfig, NetworkConfig
from podrace.core.spaces import RoleSpec
from podrace.diagnosis.cost_model import Layout, Machine, PlacementName, Workload
from podrace.diagnosis.footprint import NetworkSize, NetworkSizer

_MIN_SUGGESTED_WIDTH = 64
NATIVE_VERSIONS = {
    "CartPole-v1": "jax",
    "Pendulum-v1": "jax",
    "Acrobot-v1": "envpool",
    "MountainCar-v0": "envpool",
    "MountainCarContinuous-v0": "envpool",
    "LunarLander-v3": "envpool",
    "BipedalWalker-v3": "envpool",
    "Ant-v5": "envpool",
    "HalfCheetah-v5": "envpool",
    "Hopper-v5": "envpool",
    "Humanoid-v5": "envpool",
    "Walker2d-v5": "envpool",
}
"""The Gymnasium envs that have a faster implementation, with the prefix that selects it."""


class DeviceUse(NamedTuple):
    """How a run divides the devices between inference and learning."""

    actors_on_cpu: bool
    learners_on_cpu: bool
    learners: int
    shared: bool
    """Whether inference and learning have a device in common."""
    available: int


class RoleWorkload(NamedTuple):
    """The settings that decide how much one role's learning costs."""

    prefix: str
    """What comes before this role's settings in a `--set` flag, such as "roles.red."."""
    network: NetworkSize
    narrower: NetworkSize | None
    """The narrower network that the advice may suggest, if there is one."""
    epochs: int
    minibatch_size: int
    """0 if the algorithm has no minibatches."""
    batch_size: int
    updates_per_transition: float = 0.0
    """0 if the algorithm has no replay buffer."""
    actor_every: int | None = 1


class SimulatorFacts(NamedTuple):
    """What a simulator's advisor has collected from the config."""

    kind_name: str
    """The name of its `TargetKind`."""
    values: dict[str, Any]

    @property
    def kind(self) -> targets.TargetKind:
        return next(kind for kind in targets.KINDS if kind.name == self.kind_name)


class RunFacts(NamedTuple):
    """A run's plan, as far as it bears on speed. It holds since the last start or resume."""

    work: Workload
    machine: Machine
    layout: Layout
    placements: list[PlacementName]
    """The placements that this run could have used."""
    devices: DeviceUse
    first_round: int
    """The first round since the last start or resume."""
    first_step: int
    roles: dict[str, RoleWorkload]
    """The roles that learn."""
    timeout: bool
    """Whether `rollout.weights_timeout_s` is set."""
    first_ready: bool
    max_lag: int
    eval_every_steps: int | None
    native_env: str | None
    """The id of a faster implementation of the same env, if one is known."""
    simulator: SimulatorFacts | None = None
    rounds_per_call: int = 0
    """If whole rounds run on the device, how many of them one call runs."""
    bfloat16_speedup: float = 1.0
    """Of the kernels' matrix products, as timed at the start. It is 1 if there is none to gain."""

    @property
    def on_device(self) -> bool:
        return self.rounds_per_call > 0

    def to_json(self) -> dict[str, Any]:
        """Return the stored form. Each simulator that has an advisor has its own key in it."""
        data = _records_to_dicts(self)
        del data["simulator"]
        data |= dict.fromkeys(_simulators_by_key())
        if self.simulator:
            data[self.simulator.kind_name.lower()] = self.simulator.values
        return data

    @staticmethod
    def from_json(data: Any) -> "RunFacts":
        """Read the stored form. Raises ValueError or TypeError if it is damaged."""
        fields = dict(data)
        for key, kind in _simulators_by_key().items():
            values = fields.pop(key, None)
            if kind.advisor and values is not None:
                values = kind.advisor.load().validate_facts(values)
                fields["simulator"] = SimulatorFacts(kind.name, values)
        return TypeAdapter(RunFacts).validate_python(fields)


def facts_from_config(
    config: Config,
    specs: Mapping[str, RoleSpec],
    agents_per_env: Mapping[str, int],
    network_size: NetworkSizer,
) -> dict[str, Any]:
    """Return the fields of `RunFacts` that come from the config, whose env count must be set."""
    roles = {
        role: _role_workload(config, role, specs, agents_per_env, network_size)
        for role in specs
        if not config.role(role).fixed
    }
    return {
        "roles": roles,
        "timeout": config.rollout.weights_timeout_s is not None,
        "first_ready": config.rollout.first_ready,
        "max_lag": config.rollout.max_lag,
        "eval_every_steps": config.eval.every_steps,
        "native_env": _native_version(config.env),
        "simulator": _simulator_facts(config),
    }


def _role_workload(
    config: Config,
    role: str,
    specs: Mapping[str, RoleSpec],
    agents_per_env: Mapping[str, int],
    network_size: NetworkSizer,
) -> RoleWorkload:
    traits = traits_of(config.algorithm_of(role))
    network = config.network_of(role)
    narrower = _narrower_network(network)
    observed_agents = sum(agents_per_env.values()) if traits.team else 1
    round_size = int(config.rollout.envs) * config.rollout.length * agents_per_env.get(role, 1)
    return RoleWorkload(
        prefix=f"roles.{role}." if len(specs) > 1 or role in config.roles else "",
        network=network_size(network, specs[role], observed_agents),
        narrower=network_size(narrower, specs[role], observed_agents) if narrower else None,
        epochs=traits.epochs,
        minibatch_size=traits.minibatch_size or 0,
        batch_size=traits.batch_size or round_size,
        updates_per_transition=traits.updates_per_transition,
        actor_every=traits.actor_every,
    )


def _narrower_network(network: NetworkConfig) -> NetworkConfig | None:
    """Return the network at a quarter of its width, unless it is custom or narrow already."""

    def narrow(widths: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(min(width, max(_MIN_SUGGESTED_WIDTH, width // 4)) for width in widths)

    critic = network.critic_hidden and narrow(network.critic_hidden)
    changed = network.model_copy(update={"hidden": narrow(network.hidden), "critic_hidden": critic})
    return None if network.custom or changed == network else changed


def _native_version(env: EnvConfig) -> str | None:
    is_customised = env.kwargs or env.wrappers or env.max_episode_steps
    if not isinstance(env.id, str) or is_customised or env.label not in NATIVE_VERSIONS:
        return None
    return f"{NATIVE_VERSIONS[env.label]}:{env.label}"


def _simulator_facts(config: Config) -> SimulatorFacts | None:
    kind = targets.kind_of(config.env.id)
    if kind.advisor is None:
        return None
    return SimulatorFacts(kind.name, kind.advisor.load().collect_facts(config))


def _simulators_by_key() -> dict[str, targets.TargetKind]:
    return {kind.name.lower(): kind for kind in targets.KINDS if kind.advisor}


def _records_to_dicts(value: Any) -> Any:
    """Turn nested NamedTuples into dicts, because `json` would write them as lists."""
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _records_to_dicts(inner) for key, inner in value.items()}
    return value

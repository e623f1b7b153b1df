"""Refuses runs that cannot be split between several learner hosts."""

from podrace.config import targets
from podrace.config.algorithms import ALGORITHMS, traits_of
from podrace.config.resolve import ResolvedConfig
from podrace.config.schema import Config
from podrace.envs.probe import Probe

ONE_ROLE_ONLY = "several learner hosts can train only an env with one role, and no self-play."


def check_multi_host_settings(resolved: ResolvedConfig) -> None:
    """Raise if the env or an algorithm can use only one host. This needs no probe of the env."""
    from podrace.algorithms.registry import works_across_hosts

    config = resolved.config
    kind = targets.kind_of(config.env.id)
    if not kind.multi_host:
        raise resolved.error("layout.learners", f"{ONE_ROLE_ONLY} {kind.name} is not among them.")
    for role in ("", *config.roles):
        algorithm = config.algorithm_of(role)
        if not works_across_hosts(algorithm):
            raise resolved.error(
                "layout.learners",
                f"{algorithm.name} learns on one host. These can use more: "
                f"{', '.join(_multi_host_algorithms())}.",
            )


def check_equal_shares(
    resolved: ResolvedConfig, config: Config, probe: Probe, devices: int
) -> None:
    """Raise unless every host can take an equal share of the envs and of each minibatch.

    `config` has its rollout settings filled in. `devices` is how many each host learns on.
    """
    from podrace.algorithms.batching import Minibatches  # This imports JAX.

    if len(probe.roles) != 1 or len(probe.teams) > 1:
        raise resolved.error("layout.learners", ONE_ROLE_ONLY)
    hosts = config.layout.learners
    envs = int(config.rollout.envs)
    groups = int(config.rollout.groups)
    if groups % hosts or envs % groups:
        raise resolved.error(
            "layout.learners",
            f"{hosts} hosts need equal shares: make rollout.groups ({groups}) a multiple of "
            f"{hosts}, and rollout.envs ({envs}) a multiple of that.",
        )
    (role,) = probe.roles
    batch_size = global_batch_size(config, probe)
    minibatch_size = traits_of(config.algorithm_of(role)).minibatch_size or batch_size
    network = config.network_of(role)
    sequence_length = network.sequence_length if network.memory else 1
    plan = Minibatches.plan(batch_size, minibatch_size, sequence_length, hosts * devices)
    if plan.padded_size != batch_size:
        raise resolved.error(
            "layout.learners",
            f"{hosts} hosts need equal shares: make the batch ({batch_size:,}) a multiple of the "
            f"minibatch ({min(batch_size, minibatch_size):,}), and that of "
            f"{plan.devices * plan.window}.",
        )


def global_batch_size(config: Config, probe: Probe) -> int:
    """Return the number of transitions in one update, on all hosts together."""
    (role,) = probe.roles
    round_size = (
        int(config.rollout.envs) * config.rollout.length * probe.agents_per_env.get(role, 1)
    )
    return traits_of(config.algorithm_of(role)).batch_size or round_size


def _multi_host_algorithms() -> list[str]:
    """Return the built-in algorithms that can use several hosts, with those for teams last."""
    traits = {
        name: traits_of(algorithm.settings(name=name)) for name, algorithm in ALGORITHMS.items()
    }
    names = [name for name in traits if traits[name].multi_host]
    return sorted(names, key=lambda name: traits[name].team is not None)

"""What a learner is given when it is made, and how one is found by name."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from podrace.config.algorithms import ALGORITHMS, AlgorithmConfig, traits_of
from podrace.core.demonstrations import Demonstrations
from podrace.core.references import load_reference
from podrace.core.seeding import RandomStreams
from podrace.nets.device_mesh import DeviceMesh
from podrace.nets.model import ModelSpec


class LearnerSetup(NamedTuple):
    blueprint: ModelSpec
    settings: Any
    """The `algorithm` section, as the class's `Settings`."""
    envs: int
    rollout_length: int
    streams: RandomStreams
    devices: Sequence[Any]
    """The JAX devices to learn on."""
    env_steps: int
    """The run's whole budget."""
    agents: int = 1
    """How many of the role's agents decide at once in an env."""
    noise_scale_every: int | Literal["auto"] | None = None
    demos: Mapping[str, Demonstrations] = {}
    """What `gail` and `cloning` name, already fitted to the role's spaces."""
    across_hosts: DeviceMesh | None = None
    """The devices of every learner host, if there are several."""


def learner_class(settings: AlgorithmConfig) -> Any:
    """Return the class that makes a `Learner` from a `LearnerSetup`. A user's may be any class."""
    built_in = ALGORITHMS.get(settings.name)
    return load_reference(built_in.learner if built_in else settings.name)


def learner_metric_names(settings: AlgorithmConfig) -> Sequence[str]:
    """Return the metrics that stop and save rules may use. A user's learner need not list any."""
    list_names = getattr(learner_class(settings), "metric_names", None)
    return list_names() if list_names else ()


def works_across_hosts(settings: AlgorithmConfig) -> bool:
    """Return whether the algorithm can learn on several hosts.

    The settings alone cannot tell. A user's plain learner may reuse PPO's settings, and yet not
    average its gradients over the hosts.
    """
    if not traits_of(settings).multi_host:
        return False
    return getattr(learner_class(settings), "_AVERAGES_OVER_HOSTS", False)

"""What a learner is given when it is made, and how one is found by name."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from podrace.config.algorithms import AlgorithmConfig
from podrace.core.demonstrations import Demonstrations
from podrace.core.references import load_reference
from podrace.core.seeding import RandomStreams
from podrace.nets.device_mesh import DeviceMesh
from podrace.nets.model import ModelSpec

_BUILT_IN = {
    "ppo": "podrace.algorithms.ppo:PPO",
    "mappo": "podrace.algorithms.teams:MAPPO",
    "poca": "podrace.algorithms.teams:POCA",
    "impala": "podrace.algorithms.impala:Impala",
    "a2c": "podrace.algorithms.a2c:A2C",
    "pg": "podrace.algorithms.pg:PolicyGradient",
    "sac": "podrace.algorithms.sac.learner:SAC",
}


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
    """Return the class that makes a `Learner` from a `LearnerSetup`.

    It may have `Settings`, a subclass of `AlgorithmConfig`, and a class method `metric_names`,
    which lists what `learn` reports so that stop and save rules may use it.
    """
    return load_reference(_BUILT_IN.get(settings.name, settings.name))

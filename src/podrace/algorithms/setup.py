"""What a learner is given when it is made, and how one is found by name."""

from typing import Any, NamedTuple

from podrace.config.schema import AlgorithmConfig
from podrace.core.references import load_reference
from podrace.core.seeding import Streams
from podrace.nets.model import Blueprint

_BUILT_IN = {"ppo": "podrace.algorithms.ppo:PPO"}


class LearnerSetup(NamedTuple):
    blueprint: Blueprint
    settings: Any
    """The `algorithm` section, as the class's `Settings`."""
    envs: int
    rollout_length: int
    streams: Streams


def learner_class(settings: AlgorithmConfig) -> Any:
    """Return the class that makes a `Learner` from a `LearnerSetup`.

    It may have `Settings`, a subclass of `AlgorithmConfig`, and `METRICS`, the names that `learn`
    reports, which stop and save rules may then use.
    """
    return load_reference(_BUILT_IN.get(settings.name, settings.name))

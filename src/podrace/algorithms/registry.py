"""Finds the learner that an `algorithm` section names, whether built in or a user's own."""

from collections.abc import Sequence
from typing import Any

from podrace.algorithms.on_policy import OnPolicy
from podrace.config.algorithms import ALGORITHMS, AlgorithmConfig, traits_of
from podrace.core.references import load_reference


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
    learner = learner_class(settings)
    return isinstance(learner, type) and issubclass(learner, OnPolicy)

"""The arithmetic and the memory that a config asks for, known before any network exists."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from podrace.config.schema import Config
from podrace.core.spaces import RoleSpec

_BOOKKEEPING_BYTES = 200
"""For each transition: its reward, flags and origin, in every copy, and its place in each epoch."""
_COPIES = 4
"""Of each observation, at the peak: as recorded, sorted, merged, and on the device."""


class Footprint(NamedTuple):
    inference_flops: float
    learning_flops: float
    rollout_bytes: float
    network_bytes: float


def footprint(config: Config, envs: int, specs: Iterable[RoleSpec]) -> Footprint:
    """Estimate for one decision of each role in each env step. No roles give a lower bound."""
    network, rollout = config.network, config.rollout
    critic_hidden = network.hidden if network.critic_hidden is None else network.critic_hidden
    actor = critic = 0
    transition_bytes = _BOOKKEEPING_BYTES
    for spec in specs:
        outputs = sum(spec.choices) + spec.continuous
        actor += _weights(spec.features, *network.hidden, outputs)
        critic += 0 if network.shared_critic else _weights(spec.features, *critic_hidden, 1)
        widest = max(0, *network.hidden, *critic_hidden)
        transition_bytes += (_COPIES + rollout.lag) * spec.observation_bytes
        transition_bytes += 4 * (3 * spec.features + 2 * widest + 2 * outputs)
    transitions = max(envs * rollout.length, getattr(config.algorithm, "batch_size", None) or 0)
    passes = 1 + 3 * getattr(config.algorithm, "epochs", 1)
    return Footprint(
        2 * actor,
        2 * (actor + critic) * passes,
        transitions * transition_bytes,
        40 * (actor + critic),
    )


def _weights(*widths: int) -> int:
    return sum(a * b for a, b in pairwise(widths))

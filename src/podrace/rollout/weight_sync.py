"""Sends policy versions to a worker, without the weights that the worker already has."""

from collections.abc import Callable, Mapping
from typing import Any

from podrace.core.learner import PolicyVersion


class WeightSync:
    """One end of a connection: the sender packs every version, and the receiver unpacks each.

    Weights that are the same object as in the last version are sent as None. So a snapshot, or a
    role that is not learning, is sent only once.
    """

    def __init__(self) -> None:
        self._last = PolicyVersion(0, {})

    def pack(self, version: PolicyVersion) -> PolicyVersion:
        last, self._last = self._last, version
        return _map_weights(lambda new, old: None if new is old else new, version, last)

    def unpack(self, packed: PolicyVersion) -> PolicyVersion:
        self._last = _map_weights(lambda new, old: old if new is None else new, packed, self._last)
        return self._last


def _map_weights(
    function: Callable[[Any, Any], Any], version: PolicyVersion, last: PolicyVersion
) -> PolicyVersion:
    """Replace each role's weights and each frozen policy by `function(new, old)`."""

    def map_values(new: Mapping[Any, Any], old: Mapping[Any, Any]) -> dict[Any, Any]:
        return {key: function(value, old.get(key)) for key, value in new.items()}

    frozen = map_values(version.matchups.frozen, last.matchups.frozen)
    return version._replace(
        weights=map_values(version.weights, last.weights),
        matchups=version.matchups._replace(frozen=frozen),
    )

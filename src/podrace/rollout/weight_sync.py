"""Sends versions to a worker, without the weights that it already has."""

from collections.abc import Mapping
from typing import Any

from podrace.core.learner import PolicyVersion


class WeightSync:
    """One at each end. A snapshot, or a role that is not learning, travels only once."""

    def __init__(self) -> None:
        self._last = PolicyVersion(0, {})

    def pack(self, version: PolicyVersion) -> PolicyVersion:
        last, self._last = self._last, version
        return _combine(version, last, lambda new, old: None if new is old else new)

    def unpack(self, packed: PolicyVersion) -> PolicyVersion:
        self._last = _combine(packed, self._last, lambda new, old: old if new is None else new)
        return self._last


def _combine(version: PolicyVersion, last: PolicyVersion, pick: Any) -> PolicyVersion:
    def each(new: Mapping[Any, Any], old: Mapping[Any, Any]) -> dict[Any, Any]:
        return {key: pick(value, old.get(key)) for key, value in new.items()}

    matchups = version.matchups._replace(frozen=each(version.matchups.frozen, last.matchups.frozen))
    return version._replace(weights=each(version.weights, last.weights), matchups=matchups)

"""Puts each set of weights into Ray's object store once, however many actors need it."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from podrace.core.learner import PolicyVersion
from podrace.distributed.code_bundle import BundleLocation, PathPickler


class _Entry(NamedTuple):
    weights: Any
    """Kept alive, so that no other object can get its id."""
    reference: Any
    last_version: int
    """The newest version that these weights were sent with."""


class WeightStore:
    """Splits policy versions into a small outline and references to stored weights."""

    def __init__(self, put: Callable[[Any], Any], pickler: PathPickler, max_lag: int) -> None:
        """`put` is `ray.put`. Weights are released once no actor can be that far behind."""
        self._put = put
        self._pickler = pickler
        self._max_lag = max_lag
        self._entries: dict[int, _Entry] = {}
        """By the id of the weights."""
        self._lock = threading.Lock()

    def split(self, version: PolicyVersion) -> tuple[bytes, list[Any]]:
        """Return the version's pickled outline, and a reference for each set of weights in it.

        `version` comes from `WeightSync.pack`, so it has None for weights that the actor has. In
        the outline, all other weights are replaced by True.
        """
        to_store = []

        def take_out(weights: Any) -> bool:
            to_store.append(weights)
            return True

        outline = _map_weights(take_out, version)
        with self._lock:
            references = [self._reference(weights, version.number) for weights in to_store]
            oldest = version.number - self._max_lag - 1
            self._entries = {
                key: entry for key, entry in self._entries.items() if entry.last_version >= oldest
            }
        return self._pickler.dumps(outline), references

    def _reference(self, weights: Any, version: int) -> Any:
        entry = self._entries.get(id(weights))
        if entry is None:
            reference = self._put(np.frombuffer(self._pickler.dumps(weights), np.uint8))
            entry = _Entry(weights, reference, last_version=version)
        self._entries[id(weights)] = entry._replace(last_version=max(entry.last_version, version))
        return entry.reference


def assemble(outline: bytes, stored: Sequence[Any], location: BundleLocation) -> PolicyVersion:
    """Undo `WeightStore.split`, given the objects that its references point to."""
    weights = map(location.loads, stored)
    return _map_weights(lambda _: next(weights), location.loads(outline))


def _map_weights(function: Callable[[Any], Any], version: PolicyVersion) -> PolicyVersion:
    """Apply a function to the learners' weights and then to the frozen ones, skipping None."""

    def map_values(mapping: Mapping[Any, Any]) -> dict[Any, Any]:
        return {key: None if value is None else function(value) for key, value in mapping.items()}

    weights = map_values(version.weights)
    frozen = map_values(version.matchups.frozen)
    return version._replace(weights=weights, matchups=version.matchups._replace(frozen=frozen))

"""Puts each set of weights into the object store once, however many actors are to have it."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from podrace.core.learner import PolicyVersion
from podrace.distributed.code_bundle import Home, Labels


class WeightStore:
    def __init__(self, put: Callable[[Any], Any], labels: Labels, most_lag: int) -> None:
        self._put, self._labels, self._most_lag = put, labels, most_lag
        self._stored: dict[int, tuple[Any, Any, int]] = {}
        """By its id: a piece, its reference, and the last version that it was sent with."""
        self._lock = threading.Lock()

    def parcel(self, packed: PolicyVersion) -> tuple[Any, ...]:
        """Return a `Courier`'s version as an outline, and then a reference to each piece."""
        parts = packed.weights, packed.matchups.frozen
        pieces = [piece for part in parts for piece in part.values() if piece is not None]
        weights, frozen = ({k: v is not None or None for k, v in it.items()} for it in parts)
        outline = packed._replace(weights=weights, matchups=packed.matchups._replace(frozen=frozen))  # type: ignore[arg-type]
        with self._lock:
            references = [self._reference(piece, packed.number) for piece in pieces]
            oldest = packed.number - self._most_lag - 1
            self._stored = {key: it for key, it in self._stored.items() if it[2] >= oldest}
        return self._labels.dumps(outline), *references

    def _reference(self, piece: Any, number: int) -> Any:
        if id(piece) in self._stored:
            _, reference, last = self._stored[id(piece)]
        else:
            reference, last = self._put(np.frombuffer(self._labels.dumps(piece), np.uint8)), number
        self._stored[id(piece)] = piece, reference, max(last, number)
        return reference


def assemble(outline: bytes, pieces: Sequence[Any], home: Home) -> PolicyVersion:
    """Undo `parcel`, given the pieces themselves."""
    version, loaded = home.loads(outline), map(home.loads, pieces)
    parts = version.weights, version.matchups.frozen
    weights, frozen = ({key: sent and next(loaded) for key, sent in it.items()} for it in parts)
    return version._replace(weights=weights, matchups=version.matchups._replace(frozen=frozen))

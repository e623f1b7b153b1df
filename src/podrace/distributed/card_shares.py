"""Divides a machine's graphics cards between the learner hosts that run on it."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from podrace.core.cards import query_cards


class VisibleCards(NamedTuple):
    """What one host can see. Two hosts compete for cards if these are equal."""

    identifiers: tuple[str, ...]
    selection: str | None
    """The value of CUDA_VISIBLE_DEVICES."""

    @classmethod
    def here(cls) -> "VisibleCards":
        return cls(tuple(query_cards("uuid")), os.environ.get("CUDA_VISIBLE_DEVICES"))

    @property
    def usable(self) -> int:
        if self.selection is None or not self.identifiers:
            return len(self.identifiers)
        return sum(part.strip() not in ("", "-1") for part in self.selection.split(","))


def own_cards(by_host: Sequence[VisibleCards], rank: int) -> list[int] | None:
    """Return the indices of this host's share of its cards, or None if it needs no share."""
    visible = by_host[rank]
    rivals = [host for host, cards in enumerate(by_host) if cards == visible]
    if len(rivals) == 1 or not visible.usable or os.environ.get("JAX_LOCAL_DEVICE_IDS"):
        return None
    each = max(1, visible.usable // len(rivals))
    first = rivals.index(rank) * each % visible.usable
    return list(range(first, first + each))

"""The mark of a broken reset: first episodes are normal, and later ones earn nothing."""

from collections.abc import Sequence

import numpy as np

CAUSE = (
    "Suspect the reset: it may leave the simulator's state, its clock or a done flag as the last "
    "episode left them."
)


def look_broken(first: Sequence[float], later: Sequence[float]) -> bool:
    """A cost may fall fast because it is being learned, so it is held to a stricter bound."""
    typical = float(np.median(first))
    nearly_zero = abs(typical) * (0.1 if typical > 0 else 0.02)
    normal = np.mean(np.abs(first) > nearly_zero) >= 0.9
    empty = np.mean(np.abs(later) <= nearly_zero) >= (0.9 if len(first) >= 3 else 1.0)
    return bool(typical and normal and empty)


def describe(first: Sequence[float], later: Sequence[float]) -> str:
    return (
        f"An env's first episode returns about {np.median(first):,.3g}, and its later ones about "
        f"{np.median(later):,.3g}."
    )

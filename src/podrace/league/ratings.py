"""Ratings, fitted to a whole payoff table at once, and what would make them misleading.

The model is Bradley and Terry's, with a draw as half a win and an advantage for each seat. The
prior is that a side's strength takes a random step at each generation, as in Whole-History Rating
(Coulom 2008). The order of the matches does not matter, and those against the first snapshot, which
never leaves the pool, keep a cycle from climbing without end.
"""

import graphlib
import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from podrace.league.payoffs import Pairing, Payoff, Payoffs

ELO = 400 / math.log(10)
"""Points for each unit of log odds."""
_STEP = 200 / ELO
_SEAT = 1000 / ELO
_CLEAR_MARGIN = 0.1


class Rating(NamedTuple):
    elo: float
    error: float
    """Half the width of its 95% interval."""


def fit(
    cells: Iterable[tuple[Pairing, Payoff]],
    lines: Sequence[Sequence[int]],
    settled: Mapping[int, float],
) -> dict[int, Rating]:
    """`lines` are each side's contestants, oldest first, and `settled` are ratings held as given.

    The first of a line is at 0, unless it is settled.
    """
    held = {line[0]: 0.0 for line in lines if line} | dict(settled)
    pairs, payoffs = zip(*cells, strict=True)
    contestants = [number for line in lines for number in line]
    place = {number: index for index, number in enumerate(contestants)}
    seats = len(place)
    size = seats + max(pair.other_team for pair in pairs) + 1
    # Each match's log odds are the sum of four unknowns, with these signs.
    terms = np.array(
        [[place[p.contestant], seats + p.team, place[p.other], seats + p.other_team] for p in pairs]
    )
    signs = np.array([1.0, 1.0, -1.0, -1.0])
    matches, points = np.array([(payoff.matches, payoff.points) for payoff in payoffs]).T

    prior = np.diag(np.where(np.arange(size) < seats, 0.0, _SEAT**-2))
    for line in lines:
        for step in pairwise(place[number] for number in line):
            prior[np.ix_(step, step)] += np.array([[1, -1], [-1, 1]]) * _STEP**-2
    strength, free = np.zeros(size), np.ones(size, bool)
    for number in held.keys() & place.keys():
        strength[place[number]], free[place[number]] = held[number] / ELO, False

    def cost(strength: np.ndarray) -> float:
        odds = strength[terms] @ signs
        return matches @ np.logaddexp(0, odds) - points @ odds + strength @ prior @ strength / 2

    for _ in range(100):
        chance = 0.5 + np.tanh(strength[terms] @ signs / 2) / 2
        slope, curvature = prior @ strength, prior.copy()
        np.add.at(slope, terms, np.outer(matches * chance - points, signs))
        weights = (matches * chance * (1 - chance))[:, None, None] * np.outer(signs, signs)
        np.add.at(curvature, (terms[:, :, None], terms[:, None]), weights)
        curvature = curvature[np.ix_(free, free)]
        move = np.zeros(size)
        move[free] = np.linalg.solve(curvature, slope[free])
        while np.abs(move).max() > 1e-4 and cost(strength - move) > cost(strength):
            move /= 2
        strength -= move
        if np.abs(move).max() <= 1e-4:
            break
    error = np.zeros(size)
    error[free] = 1.96 * np.sqrt(np.diag(np.linalg.inv(curvature)))
    return {n: Rating(float(ELO * strength[i]), float(ELO * error[i])) for n, i in place.items()}


def find_cycle(cells: Iterable[tuple[Pairing, Payoff]], symmetric: set[int]) -> list[int]:
    """Return contestants of which each clearly beats the next, and the last the first.

    Two that are both `symmetric` could swap seats, so they are judged only if they have.
    """
    seatings: dict[tuple[int, int], list[tuple[bool, float, float]]] = {}
    for (_, first, _, second), payoff in cells:
        if first != second:
            lead = (payoff.points / payoff.matches - 0.5) * (1 if first < second else -1)
            pair = min(first, second), max(first, second)
            seatings.setdefault(pair, []).append((first < second, lead, payoff.matches))
    beaten_by: dict[int, list[int]] = {}
    for pair, seen in seatings.items():
        orders, leads, matches = map(np.array, zip(*seen, strict=True))
        if set(pair) <= symmetric and len(set(orders)) < 2:
            continue
        lead, error = leads.mean(), 0.5 * math.sqrt((1 / matches).sum()) / len(seen)
        if abs(lead) >= max(_CLEAR_MARGIN, 3 * error):
            winner, loser = pair if lead > 0 else pair[::-1]
            beaten_by.setdefault(loser, []).append(winner)
    try:
        graphlib.TopologicalSorter(beaten_by).prepare()
    except graphlib.CycleError as cycle:
        return list(cycle.args[1][:-1])
    return []


def why_meaningless(payoffs: Payoffs, teams: Sequence[str]) -> str | None:
    """Say why no rating can be given, if none can."""
    cells, judge = list(payoffs), "If there is a winner, give it as info['outcome']."
    if not cells:
        return "No match has finished."
    if payoffs.cooperative:
        return f"The teams' returns rise and fall together, as in a cooperative game. {judge}"
    matches, wins, draws = np.sum([payoff[:3] for _, payoff in cells], axis=0)
    if draws == matches:
        return f"Every match has been a draw. {judge}"
    if len(teams) == 2 and not draws and wins in (0, matches):
        return f"Team {teams[0 if wins else 1]!r} has come out ahead in every match. {judge}"
    if (
        len({(p.contestant, p.other) for p, _ in cells})
        == len({p.contestant for p, _ in cells})
        == len({p.other for p, _ in cells})
    ):
        return "No generation has met an opponent that another has met, so none can be compared."
    return None

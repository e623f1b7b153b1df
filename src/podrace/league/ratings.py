"""Fits ratings to a whole payoff table at once, and detects what would make them misleading.

The model is Bradley and Terry's, with a draw as half a win and an advantage for each team's
position. The prior is that a side's strength takes a random step at each generation, as in
Whole-History Rating (Coulom 2008). The order of the matches does not matter. The first snapshot
never leaves the pool, so matches against it stop a cycle of strategies from climbing forever.
"""

import graphlib
import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from podrace.core.spaces import Array
from podrace.league.payoffs import Pairing, Payoff, Payoffs

_ELO_PER_LOG_ODDS = 400 / math.log(10)
_GENERATION_STEP_STD = 200 / _ELO_PER_LOG_ODDS
_TEAM_ADVANTAGE_STD = 1000 / _ELO_PER_LOG_ODDS
_MAX_NEWTON_STEPS = 100
_TOLERANCE = 1e-4
_CLEAR_LEAD = 0.1
"""One policy clearly beats another only if its mean score is at least this far above 0.5."""


class Rating(NamedTuple):
    """A policy's strength on the Elo scale."""

    elo: float
    error: float
    """Half the width of its 95% interval."""


class _Posterior:
    """The negative log posterior of the unknowns, which are in units of log odds.

    The unknowns are each policy's strength, and then each team's advantage.
    """

    _SIGNS = np.array([1.0, 1.0, -1.0, -1.0])
    """A pairing's log odds are the sum of its four unknowns, with these signs."""

    def __init__(
        self, cells: Iterable[tuple[Pairing, Payoff]], lineages: Sequence[Sequence[int]]
    ) -> None:
        pairings, payoffs = zip(*cells, strict=True)
        policy_ids = [policy_id for lineage in lineages for policy_id in lineage]
        self.index_of = {policy_id: index for index, policy_id in enumerate(policy_ids)}
        num_policies = len(policy_ids)
        self.size = num_policies + max(pairing.other_team for pairing in pairings) + 1
        self._terms = np.array(
            [
                [
                    self.index_of[pairing.policy_id],
                    num_policies + pairing.team,
                    self.index_of[pairing.other_policy_id],
                    num_policies + pairing.other_team,
                ]
                for pairing in pairings
            ]
        )
        totals = np.array([(payoff.matches, payoff.points) for payoff in payoffs])
        self._matches, self._points = totals.T

        is_policy = np.arange(self.size) < num_policies
        self._prior_precision = np.diag(np.where(is_policy, 0.0, _TEAM_ADVANTAGE_STD**-2))
        step_precision = np.array([[1, -1], [-1, 1]]) * _GENERATION_STEP_STD**-2
        for lineage in lineages:
            for step in pairwise(self.index_of[policy_id] for policy_id in lineage):
                self._prior_precision[np.ix_(step, step)] += step_precision

    def cost(self, unknowns: Array) -> float:
        log_odds = unknowns[self._terms] @ self._SIGNS
        data_cost = self._matches @ np.logaddexp(0, log_odds) - self._points @ log_odds
        return data_cost + unknowns @ self._prior_precision @ unknowns / 2

    def gradient_and_hessian(self, unknowns: Array) -> tuple[Array, Array]:
        terms, signs = self._terms, self._SIGNS
        win_chance = 0.5 + np.tanh(unknowns[terms] @ signs / 2) / 2
        gradient = self._prior_precision @ unknowns
        np.add.at(gradient, terms, np.outer(self._matches * win_chance - self._points, signs))
        hessian = self._prior_precision.copy()
        variance = self._matches * win_chance * (1 - win_chance)
        blocks = variance[:, None, None] * np.outer(signs, signs)
        np.add.at(hessian, (terms[:, :, None], terms[:, None]), blocks)
        return gradient, hessian


def fit(
    cells: Iterable[tuple[Pairing, Payoff]],
    lineages: Sequence[Sequence[int]],
    pinned: Mapping[int, float],
) -> dict[int, Rating]:
    """Return each policy's most probable rating, found by Newton's method.

    `lineages` are each side's policy ids, oldest first. The `pinned` ratings are held as given.
    The first policy of a lineage is held at 0, unless it is pinned.
    """
    posterior = _Posterior(cells, lineages)
    held = {lineage[0]: 0.0 for lineage in lineages if lineage} | dict(pinned)
    unknowns = np.zeros(posterior.size)
    free = np.ones(posterior.size, bool)
    for policy_id in held.keys() & posterior.index_of.keys():
        index = posterior.index_of[policy_id]
        unknowns[index] = held[policy_id] / _ELO_PER_LOG_ODDS
        free[index] = False

    for _ in range(_MAX_NEWTON_STEPS):
        gradient, hessian = posterior.gradient_and_hessian(unknowns)
        hessian = hessian[np.ix_(free, free)]
        step = np.zeros(posterior.size)
        step[free] = np.linalg.solve(hessian, gradient[free])
        cost = posterior.cost(unknowns)
        while np.abs(step).max() > _TOLERANCE and posterior.cost(unknowns - step) > cost:
            step /= 2
        unknowns -= step
        if np.abs(step).max() <= _TOLERANCE:
            break

    error = np.zeros(posterior.size)
    error[free] = 1.96 * np.sqrt(np.diag(np.linalg.inv(hessian)))
    return {
        policy_id: Rating(
            elo=float(_ELO_PER_LOG_ODDS * unknowns[index]),
            error=float(_ELO_PER_LOG_ODDS * error[index]),
        )
        for policy_id, index in posterior.index_of.items()
    }


def find_cycle(cells: Iterable[tuple[Pairing, Payoff]], symmetric: set[int]) -> list[int]:
    """Return policy ids of which each clearly beats the next, and the last beats the first.

    The `symmetric` policies can play more than one team. Two of them are compared only if they
    have played in both orders, so that a team's advantage is not taken for strength.
    """
    results_by_pair: dict[tuple[int, int], list[tuple[bool, float, float]]] = {}
    for pairing, payoff in cells:
        first, second = pairing.policy_id, pairing.other_policy_id
        if first != second:
            lead_of_lower = (payoff.points / payoff.matches - 0.5) * (1 if first < second else -1)
            results = results_by_pair.setdefault((min(first, second), max(first, second)), [])
            results.append((first < second, lead_of_lower, payoff.matches))

    beaten_by: dict[int, list[int]] = {}
    for (lower, higher), results in results_by_pair.items():
        orders, leads, matches = map(np.array, zip(*results, strict=True))
        if {lower, higher} <= symmetric and len(set(orders)) < 2:
            continue
        lead = leads.mean()
        standard_error = 0.5 * math.sqrt((1 / matches).sum()) / len(results)
        if abs(lead) >= max(_CLEAR_LEAD, 3 * standard_error):
            winner, loser = (lower, higher) if lead > 0 else (higher, lower)
            beaten_by.setdefault(loser, []).append(winner)
    try:
        graphlib.TopologicalSorter(beaten_by).prepare()
    except graphlib.CycleError as error:
        return list(error.args[1][:-1])  # The error lists the first node again at the end.
    return []


def why_unrated(payoffs: Payoffs, teams: Sequence[str]) -> str | None:
    """Return the reason why ratings would mean nothing, or None if they can be given."""
    cells = list(payoffs)
    advice = "If there is a winner, give it as info['outcome']."
    if not cells:
        return "No match has finished."
    if payoffs.cooperative:
        return f"The teams' returns rise and fall together, as in a cooperative game. {advice}"
    total = Payoff._make(np.sum([payoff for _, payoff in cells], axis=0))
    if total.draws == total.matches:
        return f"Every match has been a draw. {advice}"
    if len(teams) == 2 and not total.draws and total.wins in (0, total.matches):
        winner = teams[0] if total.wins else teams[1]
        return f"Team {winner!r} has come out ahead in every match. {advice}"
    pairs = {(pairing.policy_id, pairing.other_policy_id) for pairing, _ in cells}
    if len(pairs) == len({first for first, _ in pairs}) == len({second for _, second in pairs}):
        return "No generation has met an opponent that another has met, so none can be compared."
    return None

import itertools
import json

import numpy as np
import pytest
import scipy.optimize
import scipy.special

from podrace.league import ratings, standings
from podrace.league.payoffs import Payoffs
from podrace.league.sides import Sides
from podrace.league.standings import Standings
from tests.league.helpers import TEAMS, match_results


def rated(matches):
    """Return the standings after these matches, with fitted ratings."""
    table = Standings(Sides(TEAMS, ()), list(TEAMS))
    for results in matches:
        table.add(results, live_ids=[])
    table.refit()
    return table


def tournament(rng, elos, first_team_advantage=100, matches=60, shift=0.0):
    for pair in itertools.permutations(range(len(elos)), 2):
        chance = 1 / (1 + 10 ** ((elos[pair[1]] - elos[pair[0]] - first_team_advantage) / 400))
        won = rng.random(matches) < chance
        yield match_results(pair, np.stack([won, ~won], axis=1) + shift)


def test_an_outcome_compares_the_sides_unless_the_env_gives_one():
    assert match_results([0, 1], [[-1, -5], [3, 3], [2, 9]]).score(0, 1).tolist() == [1, 0.5, 0]
    assert match_results([0, 1], [[-1, -5]], [0, 1]).score(0, 1).tolist() == [0]


def test_a_constant_added_to_both_sides_changes_no_rating():
    low, high = (
        rated(tournament(np.random.default_rng(0), [0, 150, 300], shift=shift)).ratings
        for shift in (-50.1, 1000.3)
    )
    assert low == high
    assert low[2].elo > low[1].elo > 0


def test_the_fit_is_the_posterior_mode_that_scipy_finds():
    matches = list(tournament(np.random.default_rng(1), [0, 300, 200, 700], matches=15))

    def cost(unknowns):
        elo = np.append(0, unknowns[:3])
        advantage = unknowns[3:]
        total = ((np.diff(elo) / 200) ** 2).sum() / 2 + ((advantage / 1000) ** 2).sum() / 2
        for results in matches:
            first, second = results.policy_ids[0]
            odds = (elo[first] + advantage[0] - elo[second] - advantage[1]) * np.log(10) / 400
            total -= scipy.special.log_expit(np.where(results.returns[:, 0], odds, -odds)).sum()
        return total

    expected = scipy.optimize.minimize(cost, np.zeros(5), method="Powell", tol=1e-10).x[:3]
    assert [rating.elo for rating in rated(matches).ratings.values()] == pytest.approx(
        [0, *expected], abs=0.5
    )


def test_the_intervals_hold_the_true_ratings_about_95_times_in_100():
    rng = np.random.default_rng(2)
    covered = []
    for _ in range(150):
        elos = np.append(0, np.cumsum(rng.normal(0, 200, 2)))
        table = rated(tournament(rng, elos))
        covered += [abs(table.ratings[i].elo - elos[i]) < table.ratings[i].error for i in (1, 2)]
        assert not table.cycle
    assert 0.91 < np.mean(covered) < 0.985


def test_going_round_a_cycle_is_flagged_and_gains_no_rating():
    matches = []
    for new in range(1, 60):
        for old in {0, *range(max(0, new - 4), new)}:  # As in a pool of five.
            lead = (new - old + 1) % 3 - 1  # Rock, paper, scissors, and rock again.
            matches += [match_results([new, old], [[lead, -lead]] * 20)]
            matches += [match_results([old, new], [[-lead, lead]] * 20)]

    table = rated(matches)

    assert max(abs(rating.elo) for rating in table.ratings.values()) < 600
    assert len(table.cycle) >= 3
    assert all((a - b) % 3 == 1 for a, b in itertools.pairwise([*table.cycle, table.cycle[0]]))


def test_a_teams_advantage_is_not_taken_for_a_cycle():
    pairs = [(0, 1), (1, 2), (2, 0), (1, 0)]
    assert rated(match_results(pair, [[1, 0]] * 90 + [[0, 1]] * 10) for pair in pairs).cycle == []


@pytest.mark.parametrize(
    ("returns", "reason"),
    [
        ([[i, i + 0.1 * (-1) ** i] for i in range(30)], "cooperative"),
        ([[0, 0]] * 30, "draw"),
        ([[1, 500 + (-1) ** i * i] for i in range(30)], "'second' has come out ahead in every"),
    ],
)
def test_a_rating_that_would_mean_nothing_is_not_given(returns, reason):
    table = rated(match_results(pair, returns) for pair in [(0, 1), (1, 0), (2, 0)])
    assert table.ratings == {}
    assert reason in table.note


def test_generations_that_played_only_themselves_are_not_rated():
    table = rated(match_results([n, n], [[1, 0], [0, 1]]) for n in range(5))
    assert "none can be compared" in table.note


def test_the_envs_own_outcome_makes_a_game_of_equal_returns_competitive():
    payoffs = Payoffs()
    for pair, outcome in [((0, 1), (0, 1)), ((2, 1), (1, 0))]:
        payoffs.add(match_results(pair, [[i, i] for i in range(30)], outcome))
    assert payoffs.competitive
    assert ratings.why_unrated(payoffs, list(TEAMS)) is None


def test_a_long_history_stays_small_and_keeps_its_scale(monkeypatch):
    monkeypatch.setattr(standings, "MAX_FITTED_GENERATIONS", 5)
    table = rated([])
    sizes = []
    for new in range(1, 40):
        table.add(match_results([new, new - 1], [[1, 0]] * 640 + [[0, 1]] * 360), [new])
        table.add(match_results([new - 1, new], [[0, 1]] * 640 + [[1, 0]] * 360), [new])
        table.next_generation(in_pool=[new])
        table = Standings(Sides(TEAMS, ()), list(TEAMS), json.loads(json.dumps(table.to_json())))
        sizes.append(len(table.payoff_rows()))
    assert sizes[-1] == sizes[10]
    assert table.newest_rating(0).elo == pytest.approx(39 * 100, rel=0.01)


def test_the_work_of_fitting_grows_no_faster_than_the_generations(monkeypatch):
    table = rated([])
    fitted = []

    def counting_fit(cells, lineages, pinned):
        fitted.append(len(lineages[0]))
        return dict.fromkeys(lineages[0], ratings.Rating(0.0, 0.0))

    monkeypatch.setattr(ratings, "fit", counting_fit)
    work = {}
    for new in range(1, 201):
        table.add(match_results([new, new - 1], [[1, 0]] * 3 + [[0, 1]] * 2), [new])
        table.add(match_results([new - 1, new], [[0, 1]] * 3 + [[1, 0]] * 2), [new])
        table.next_generation(in_pool=[new])
        work[new] = sum(fitted)
    assert work[200] < 5 * work[50]  # A fit at every generation would make it 15 times.
    assert max(table.ratings) > 190

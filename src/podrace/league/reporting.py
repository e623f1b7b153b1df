"""What a league tells the metrics, the summary and league.json."""

from typing import Any

from podrace.league.matchmaking import League


def role_statistics(league: League) -> dict[str, dict[str, float]]:
    """A role that is on several sides is reported for the first."""
    by_role: dict[str, dict[str, float]] = {}
    lengths = league.turns.projections()
    for index, side in enumerate(league.sides):
        row: dict[str, float] = {"snapshots": len(league.pool.members[index])}
        if rating := league.standings.newest(index):
            row |= {"rating": rating.elo, "rating_error": rating.error}
        if league.turns.alternate:
            row["in_turn"] = int(bool(league.learning.intersection(side.teams)))
        if (team := league.teams[side.teams[0]]) in lengths:
            row["turn_env_steps"] = lengths[team]
        by_role = dict.fromkeys(side.roles, row) | by_role
    return by_role


def alarms(league: League) -> list[tuple[str, str]]:
    found = [("uneven_turns", league.turns.imbalance())]
    if cycle := [league.sides.name_of(number) for number in league.standings.cycle]:
        beaten = ", which beats ".join([*cycle[1:], cycle[0]])
        message = (
            f"Play goes in a circle: {cycle[0]} beats {beaten}. One rating cannot describe that. "
            "A larger self_play.pool or algorithm.magnet_coef may stop it."
        )
        found.append(("cycle", message))
    return [(kind, message) for kind, message in found if message]


def summary(league: League) -> dict[str, Any]:
    turns, name = league.turns, league.sides.name_of
    turn = {"team": league.teams[turns.team], "steps": turns.taken, "finished": turns.finished}
    return {
        "teams": league.teams,
        "turn": turn if turns.alternate else None,
        "pool": [name(number) for line in league.pool.members for number in line],
        "active": [*map(name, league.bench.active)],
        "unrated_because": league.standings.note,
        "cycle": [*map(name, league.standings.cycle)],
    }


def tables(league: League) -> dict[str, Any]:
    ratings = [
        {
            "contestant": league.sides.name_of(number),
            "rating": rating.elo,
            "interval": [rating.elo - rating.error, rating.elo + rating.error],
        }
        for number, rating in league.standings.ratings.items()
    ]
    return summary(league) | {"ratings": ratings, "payoffs": league.standings.table()}

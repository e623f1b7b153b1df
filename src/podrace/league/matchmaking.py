from podrace.league.league import League  # noqa: F401
from podrace.league.matchmaker import OneTeam  # noqa: F401

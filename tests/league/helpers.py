"""What the league's tests share."""

import numpy as np

from podrace.core.matchups import MatchResults

TEAMS = {"first": {"player": 1}, "second": {"player": 1}}


def match_results(policy_ids, returns, outcome=np.nan):
    """Return a match for each row of `returns`, all with the same policies and outcome."""
    returns = np.array(returns, float)
    zeros = np.zeros(len(returns), int)
    return MatchResults(
        env=zeros,
        tick=zeros,
        policy_ids=np.broadcast_to(policy_ids, returns.shape),
        returns=returns,
        outcome=np.broadcast_to(outcome, returns.shape),
    )

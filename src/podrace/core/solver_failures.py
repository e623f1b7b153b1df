"""How an env says that an episode ended because its solver failed."""

import numpy as np

from podrace.core.spaces import Arrays

SOLVER_FAILED = "solver_failed"
"""A key in the `info` of an episode's last step."""


def count_solver_failures(info: Arrays) -> int:
    """Count the failures in the `info` of some episodes, where NaN means that one did not say."""
    return int(np.count_nonzero(info[SOLVER_FAILED] > 0)) if SOLVER_FAILED in info else 0

"""The public names for writing an env adapter."""

from podrace.core.spaces import MASK, RoleSpec
from podrace.core.steps import (
    SOLE_ROLE,
    Actions,
    Deciding,
    Ended,
    Env,
    Matches,
    Report,
    Statistic,
    Step,
)
from podrace.envs.gym_conversion import convert_space

__all__ = [
    "MASK",
    "SOLE_ROLE",
    "Actions",
    "Deciding",
    "Ended",
    "Env",
    "Matches",
    "Report",
    "RoleSpec",
    "Statistic",
    "Step",
    "role_spec",
]


def role_spec(observation_space: object, action_space: object, *, masked: bool = False) -> RoleSpec:
    """Describe a role by its Gymnasium spaces. If `masked`, observations also hold `MASK`."""
    observation = convert_space(observation_space, "observation")
    return RoleSpec(observation, convert_space(action_space, "action"), masked)

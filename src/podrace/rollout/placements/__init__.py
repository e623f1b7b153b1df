"""Placements decide where a job's envs step and its inference runs. All give the same rounds."""

from collections.abc import Callable

from podrace.rollout.placements.base import Placement, PlacementContext
from podrace.rollout.placements.in_process import CompiledPlacement, InlinePlacement
from podrace.rollout.placements.worker_processes import (
    CentralPlacement,
    LocalPlacement,
    WorkerPlacement,
)

__all__ = ["PLACEMENTS", "CentralPlacement", "Placement", "PlacementContext", "WorkerPlacement"]

PLACEMENTS: dict[str, Callable[[PlacementContext], Placement]] = {
    "inline": InlinePlacement,
    "compiled": CompiledPlacement,
    "local": LocalPlacement,
    "central": CentralPlacement,
}
"""By the name that a plan's layout gives."""

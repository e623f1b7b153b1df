"""Read a trainer's actions and check them against the records they answer."""

from typing import Any

import numpy as np

from standin.errors import ProtocolError
from standin.model import RUNNING, Actions, Behavior, Records


def read_actions(step: Any, reports: list[Records], check_masks: bool) -> dict[Behavior, Actions]:
    """Return the actions in a `StepInput`. There must be one for each decision in `reports`."""
    decisions: dict[Behavior, list[Records]] = {}
    for records in reports:
        if records.ending == RUNNING:
            decisions.setdefault(records.behavior, []).append(records)
    sent = {entry.key: entry.value.actions for entry in step.behaviors}
    actions = {}
    for behavior, blocks in decisions.items():
        rows = sent.pop(behavior.name, ())
        expected = sum(len(records.ids) for records in blocks)
        if len(rows) != expected:
            raise ProtocolError(f"{behavior.name} got {len(rows)} actions for {expected} decisions")
        actions[behavior] = _unpack(behavior, rows)
        if check_masks and blocks[0].forbidden is not None:
            _check_masks(behavior, blocks, actions[behavior].discrete)
    for name, rows in sent.items():
        if rows:
            raise ProtocolError(f"{name} got {len(rows)} actions for 0 decisions")
    return actions


def _unpack(behavior: Behavior, rows: Any) -> Actions:
    expected = behavior.continuous, len(behavior.branches)
    all_continuous: list[float] = []
    all_discrete: list[int] = []
    for row in rows:
        continuous, discrete = row.continuous[:], row.discrete[:]
        if (len(continuous), len(discrete)) != expected:
            raise ProtocolError(
                f"{behavior.name} got {len(continuous)} continuous and {len(discrete)} discrete "
                f"values in an action, not {expected[0]} and {expected[1]}"
            )
        all_continuous += continuous
        all_discrete += discrete
    actions = Actions(
        np.array(all_continuous, float).reshape(len(rows), expected[0]),
        np.array(all_discrete, int).reshape(len(rows), expected[1]),
    )
    if all_continuous and not np.isfinite(actions.continuous).all():
        raise ProtocolError(f"{behavior.name} got a continuous action that is not finite")
    if all_discrete and (min(all_discrete) < 0 or (actions.discrete >= behavior.branches).any()):
        raise ProtocolError(f"{behavior.name} got a choice outside branches {behavior.branches}")
    return actions


def _check_masks(behavior: Behavior, blocks: list[Records], discrete: np.ndarray) -> None:
    forbidden = np.concatenate([records.forbidden for records in blocks])
    offsets = np.cumsum((0, *behavior.branches[:-1]))
    masked = forbidden[np.arange(len(discrete))[:, None], discrete + offsets]
    if masked.any():
        row, branch = np.argwhere(masked)[0]
        agent_id = np.concatenate([records.ids for records in blocks])[row]
        raise ProtocolError(
            f"{behavior.name} agent {agent_id} got masked choice {discrete[row, branch]} "
            f"in branch {branch}"
        )

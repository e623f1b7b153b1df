"""Several batches of envs, presented as one."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from podrace.core.lessons import Samplers
from podrace.core.spaces import RoleSpec
from podrace.core.steps import (
    Actions,
    Agents,
    Deciding,
    Ended,
    Env,
    Matches,
    Report,
    Step,
    Teams,
    concatenate_arrays,
    concatenate_info,
    configure,
    take,
    teams_of,
)


class Stitcher:
    """Joins the parts' steps in env order, and deals the answering actions back to them."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self._starts = [0, *accumulate(sizes)]
        self._asked: list[dict[str, int]] = []

    def deal_seeds(self, seeds: Sequence[int]) -> list[Sequence[int]]:
        return [seeds[a:b] for a, b in zip(self._starts, self._starts[1:], strict=False)]

    def deal_actions(self, actions: Actions) -> list[Actions]:
        if len(self._asked) == 1:
            return [actions]
        dealt, used = [], dict.fromkeys(actions, 0)
        for asked in self._asked:
            part = {}
            for role, rows in asked.items():
                part[role] = take(actions[role], slice(used[role], used[role] + rows))
                used[role] += rows
            dealt.append(part)
        return dealt

    def join(self, steps: Sequence[Step]) -> Step:
        self._asked = [
            {role: len(r.deciding.env) for role, r in step.reports.items() if _any(r.deciding)}  # type: ignore[union-attr]
            for step in steps
        ]
        if len(steps) == 1:
            return steps[0]
        reports = {}
        for role in sorted({role for step in steps for role in step.reports}):
            found = [step.reports.get(role, _NOTHING) for step in steps]
            reports[role] = Report(
                self._join([report.ended for report in found]),
                self._join([report.deciding for report in found]),
            )
        ended = [
            step.matches._replace(env=step.matches.env + start)
            for start, step in zip(self._starts, steps, strict=False)
            if step.matches is not None
        ]
        matches = Matches(*map(np.concatenate, zip(*ended, strict=True))) if ended else None
        restarts = tuple(
            restart._replace(env=restart.env + start)
            for start, step in zip(self._starts, steps, strict=False)
            for restart in step.restarts
        )
        statistics = tuple(statistic for step in steps for statistic in step.statistics)
        return Step(reports, sum(step.env_steps for step in steps), matches, restarts, statistics)

    def _join(self, parts: Sequence[Agents | None]) -> Agents | None:
        starts = [start for start, part in zip(self._starts, parts, strict=False) if _any(part)]
        found = [part for part in parts if part is not None and _any(part)]
        if not found:
            return None
        sizes = [len(part.env) for part in found]
        columns: dict[str, Any] = {}
        for name, values in zip(found[0]._fields, zip(*found, strict=True), strict=True):
            if name == "obs":
                columns[name] = concatenate_arrays(values)
            elif name == "info":
                columns[name] = concatenate_info(list(zip(values, sizes, strict=True)))
            elif any(column is not None for column in values):
                given = zip(values, sizes, strict=True)
                filled = [np.zeros(size, np.int32) if v is None else v for v, size in given]
                columns[name] = np.concatenate(filled)
        columns["env"] += np.repeat(starts, sizes).astype(columns["env"].dtype)
        return type(found[0])(**columns)


_NOTHING = Report(None, None)


def _any(rows: Deciding | Ended | None) -> bool:
    return rows is not None and len(rows.env) > 0


class ConcatenatedEnvs:
    """Steps its parts one after another."""

    def __init__(self, parts: Sequence[Env]) -> None:
        self.num_envs = sum(part.num_envs for part in parts)
        self._parts = parts
        self._stitcher = Stitcher([part.num_envs for part in parts])

    @property
    def roles(self) -> dict[str, RoleSpec]:
        return {role: spec for part in self._parts for role, spec in part.roles.items()}

    @property
    def teams(self) -> Teams:
        return teams_of(self._parts[0])

    def reset(self, seeds: Sequence[int]) -> Step:
        dealt = zip(self._parts, self._stitcher.deal_seeds(seeds), strict=True)
        return self._stitcher.join([part.reset(own) for part, own in dealt])

    def step(self, actions: Actions) -> Step:
        dealt = zip(self._parts, self._stitcher.deal_actions(actions), strict=True)
        return self._stitcher.join([part.step(own) for part, own in dealt])

    def configure(self, samplers: Samplers) -> None:
        for part in self._parts:
            configure(part, samplers)

    def close(self) -> None:
        for part in self._parts:
            part.close()

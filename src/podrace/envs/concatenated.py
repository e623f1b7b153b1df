"""Presents several batches of envs as one batch."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from podrace.core.spaces import RoleSpec
from podrace.core.steps import (
    Actions,
    Agents,
    Env,
    Matches,
    Report,
    Samplers,
    Step,
    Teams,
    concatenate_arrays,
    concatenate_info,
    configure,
    take,
    teams_of,
)

_EMPTY_REPORT = Report(None, None)


class StepMerger:
    """Merges the steps of several batches in env order, and splits the actions among them again."""

    def __init__(self, batch_sizes: Sequence[int]) -> None:
        boundaries = [0, *accumulate(batch_sizes)]
        self._first_envs = boundaries[:-1]
        self._env_slices = [slice(start, stop) for start, stop in pairwise(boundaries)]
        self._num_deciding: list[dict[str, int]] = []
        """For each batch, how many agents of each role are waiting for an action."""

    def split_seeds(self, seeds: Sequence[int]) -> list[Sequence[int]]:
        """Return each batch's seeds."""
        return [seeds[envs] for envs in self._env_slices]

    def split_actions(self, actions: Actions) -> list[Actions]:
        """Return each batch's part of the actions that answer the last merged step."""
        if len(self._num_deciding) == 1:
            return [actions]
        all_batches = []
        next_row = dict.fromkeys(actions, 0)
        for num_deciding in self._num_deciding:
            batch_actions = {}
            for role, num_agents in num_deciding.items():
                start = next_row[role]
                next_row[role] = start + num_agents
                batch_actions[role] = take(actions[role], slice(start, start + num_agents))
            all_batches.append(batch_actions)
        return all_batches

    def join(self, steps: Sequence[Step]) -> Step:
        """Merge one step of each batch, and number the envs across the batches."""
        self._num_deciding = [
            {
                role: len(deciding.env)
                for role, (_, deciding) in step.reports.items()
                if deciding is not None and len(deciding.env)
            }
            for step in steps
        ]
        if len(steps) == 1:
            return steps[0]
        reports = {}
        for role in sorted({role for step in steps for role in step.reports}):
            role_reports = [step.reports.get(role, _EMPTY_REPORT) for step in steps]
            reports[role] = Report(
                self._merge_agents([report.ended for report in role_reports]),
                self._merge_agents([report.deciding for report in role_reports]),
            )
        matches = [
            step.matches._replace(env=step.matches.env + first_env)
            for first_env, step in zip(self._first_envs, steps, strict=True)
            if step.matches is not None
        ]
        restarts = tuple(
            restart._replace(env=restart.env + first_env)
            for first_env, step in zip(self._first_envs, steps, strict=True)
            for restart in step.restarts
        )
        return Step(
            reports=reports,
            env_steps=sum(step.env_steps for step in steps),
            matches=_concatenate_matches(matches) if matches else None,
            restarts=restarts,
            statistics=tuple(statistic for step in steps for statistic in step.statistics),
        )

    def _merge_agents(self, batches: Sequence[Agents | None]) -> Agents | None:
        first_envs = []
        parts: list[Agents] = []
        for first_env, agents in zip(self._first_envs, batches, strict=True):
            if agents is not None and len(agents.env):
                first_envs.append(first_env)
                parts.append(agents)
        if not parts:
            return None
        sizes = [len(part.env) for part in parts]
        merged: dict[str, Any] = {}
        for name, columns in zip(parts[0]._fields, zip(*parts, strict=True), strict=True):
            if name == "obs":
                merged[name] = concatenate_arrays(columns)
            elif name == "info":
                merged[name] = concatenate_info(list(zip(columns, sizes, strict=True)))
            elif any(column is not None for column in columns):
                merged[name] = np.concatenate(
                    [
                        np.zeros(size, np.int32) if column is None else column
                        for column, size in zip(columns, sizes, strict=True)
                    ]
                )
        merged["env"] += np.repeat(first_envs, sizes).astype(merged["env"].dtype)
        return type(parts[0])(**merged)


def _concatenate_matches(parts: Sequence[Matches]) -> Matches:
    return Matches(
        env=np.concatenate([part.env for part in parts]),
        returns=np.concatenate([part.returns for part in parts]),
        outcome=np.concatenate([part.outcome for part in parts]),
    )


class ConcatenatedEnvs:
    """An `Env` that steps several batches of envs one after another."""

    def __init__(self, batches: Sequence[Env]) -> None:
        self.num_envs = sum(batch.num_envs for batch in batches)
        self._batches = batches
        self._merger = StepMerger([batch.num_envs for batch in batches])

    @property
    def roles(self) -> dict[str, RoleSpec]:
        return {role: spec for batch in self._batches for role, spec in batch.roles.items()}

    @property
    def teams(self) -> Teams:
        return teams_of(self._batches[0])

    def reset(self, seeds: Sequence[int]) -> Step:
        pairs = zip(self._batches, self._merger.split_seeds(seeds), strict=True)
        return self._merger.join([batch.reset(batch_seeds) for batch, batch_seeds in pairs])

    def step(self, actions: Actions) -> Step:
        pairs = zip(self._batches, self._merger.split_actions(actions), strict=True)
        return self._merger.join([batch.step(batch_actions) for batch, batch_actions in pairs])

    def configure(self, samplers: Samplers) -> None:
        for batch in self._batches:
            configure(batch, samplers)

    def close(self) -> None:
        for batch in self._batches:
            batch.close()

"""Snapshots. They live in files, so only those that are playing take up memory."""

import warnings
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any
from urllib.parse import quote

from podrace.config.schema import Config
from podrace.config.yaml_writer import section_data
from podrace.core.learner import LearnerState, RoleStates
from podrace.core.matchups import Contestant, FrozenPolicy
from podrace.league.sides import Sides
from podrace.runs import checkpoints
from podrace.runs.checkpoints import Checkpoint, SavedRole
from podrace.runs.files import writing

FOLDER = "snapshots"


def write(
    path: Path, config: Config, cast: Iterable[str], env_steps: int, roles: RoleStates
) -> None:
    saved = {
        role: SavedRole(
            roles.specs[role],
            LearnerState(roles.weights[role], {}),
            section_data(config.network_of(role)),
        )
        for role in cast
    }
    with writing(path.parent):
        path.parent.mkdir(exist_ok=True)
    checkpoints.write(path, Checkpoint(env_steps, saved, {}))


def read(path: Path, config: Config) -> Contestant | None:
    """A snapshot whose file is lost or damaged is to leave the pool, with a warning."""
    try:
        roles = checkpoints.read(path).roles
    except checkpoints.Damaged as error:
        warnings.warn(f"{error} It is left out of the pool.", stacklevel=2)
        return None
    return {
        r: FrozenPolicy(it.spec, config.network_of(r), it.state.weights) for r, it in roles.items()
    }


class SnapshotPool:
    """Each side keeps its first snapshot, and its newest ones."""

    def __init__(self, run: Path, config: Config, sides: Sides, saved: Any = None) -> None:
        self._folder, self._config, self._sides = run / FOLDER, config, sides
        self.members: list[list[int]] = [list(line) for line in saved or [[] for _ in sides]]
        self._needed = self._all()

    def path(self, number: int) -> Path:
        return self._folder / f"{quote(self._sides.name_of(number), safe='+')}.safetensors"

    def add(self, number: int, env_steps: int, roles: RoleStates) -> None:
        side, config = self._sides.side_of(number), self._config
        write(self.path(number), config, self._sides[side].roles, env_steps, roles)
        line = self.members[side]
        line.append(number)
        del line[1 : max(1, len(line) + 1 - config.self_play.pool)]

    def read(self, number: int) -> Contestant | None:
        if (contestant := read(self.path(number), self._config)) is None:
            line = self.members[self._sides.side_of(number)]
            line[:] = [member for member in line if member != number]
        return contestant

    def prune(self, playing: Collection[int]) -> None:
        """Call after each checkpoint. Files stay until the one before it needs them no more."""
        needed, self._needed = self._needed, self._all() | set(playing)
        kept = {self.path(number) for number in needed | self._needed}
        for side, line in zip(self._sides, self.members, strict=True):
            ours = f"{quote(side.name, safe='+')}-[0-9][0-9][0-9][0-9]*.safetensors"
            for path in set(self._folder.glob(ours)) - kept if line else ():
                path.unlink(missing_ok=True)

    def _all(self) -> set[int]:
        return {number for line in self.members for number in line}

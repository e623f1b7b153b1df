"""Snapshots of past weights. They are kept in files, so only those that play take up memory."""

import warnings
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from urllib.parse import quote

from podrace.config.schema import Config
from podrace.config.yaml_writer import section_data
from podrace.core.learner import LearnerState, RoleStates
from podrace.core.matchups import FrozenPolicy, PlayersByRole
from podrace.league.sides import Sides
from podrace.runs import checkpoints
from podrace.runs.arrays import DamagedFileError
from podrace.runs.checkpoints import Checkpoint, SavedRole
from podrace.runs.files import discard, writing

FOLDER = "snapshots"


def write_snapshot(
    path: Path, config: Config, role_names: Iterable[str], env_steps: int, roles: RoleStates
) -> None:
    """Save the named roles' acting weights, in the format of a checkpoint."""
    saved_roles = {
        role: SavedRole(
            roles.specs[role],
            LearnerState(roles.weights[role], {}),
            section_data(config.network_of(role)),
        )
        for role in role_names
    }
    with writing(path.parent):
        path.parent.mkdir(exist_ok=True)
    checkpoints.write(path, Checkpoint(env_steps, saved_roles, {}))


def read_snapshot(path: Path, config: Config) -> PlayersByRole | None:
    """Load a snapshot. If its file is lost or damaged, warn and return None."""
    try:
        saved_roles = checkpoints.read(path).roles
    except DamagedFileError as error:
        warnings.warn(f"{error} It is left out of the pool.", stacklevel=2)
        return None
    return {
        role: FrozenPolicy(saved.spec, config.network_of(role), saved.state.weights)
        for role, saved in saved_roles.items()
    }


class SnapshotPool:
    """A league's saved snapshots. Each side keeps its first one and its newest ones."""

    def __init__(
        self, run: Path, config: Config, sides: Sides, saved: Sequence[Sequence[int]] | None = None
    ) -> None:
        self._folder = run / FOLDER
        self._config = config
        self._sides = sides
        self.members = [list(members) for members in saved or [[] for _ in sides]]
        """Each side's policy ids, oldest first."""
        self._needed_by_checkpoint = set(self.policy_ids)

    @property
    def policy_ids(self) -> list[int]:
        """The members of all sides."""
        return [policy_id for members in self.members for policy_id in members]

    def add(self, policy_id: int, env_steps: int, roles: RoleStates) -> None:
        """Save a snapshot. If its side then has too many, the second oldest leaves the pool."""
        side = self._sides.side_of(policy_id)
        role_names = self._sides[side].roles
        write_snapshot(self._path(policy_id), self._config, role_names, env_steps, roles)
        members = self.members[side]
        members.append(policy_id)
        surplus = max(0, len(members) - self._config.self_play.pool)
        del members[1 : 1 + surplus]

    def read(self, policy_id: int) -> PlayersByRole | None:
        """Load a snapshot. One that cannot be read leaves the pool, and None is returned."""
        players = read_snapshot(self._path(policy_id), self._config)
        if players is None:
            side = self._sides.side_of(policy_id)
            self.members[side] = [member for member in self.members[side] if member != policy_id]
        return players

    def prune(self, playing: Collection[int]) -> None:
        """Delete the files that neither the checkpoint just saved nor the one before it needs."""
        needed_before = self._needed_by_checkpoint
        self._needed_by_checkpoint = {*self.policy_ids, *playing}
        kept = {self._path(policy_id) for policy_id in needed_before | self._needed_by_checkpoint}
        for side, members in zip(self._sides, self.members, strict=True):
            if not members:
                continue
            pattern = f"{quote(side.name, safe='+')}-[0-9][0-9][0-9][0-9]*.safetensors"
            for path in set(self._folder.glob(pattern)) - kept:
                discard(path)

    def _path(self, policy_id: int) -> Path:
        return self._folder / f"{quote(self._sides.name_of(policy_id), safe='+')}.safetensors"

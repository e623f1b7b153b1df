"""Checkpoints, and the set of them that a run keeps.

Each is one safetensors file, with what is not an array as JSON in its header. Reading one runs no
code.
"""

import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from podrace.core.errors import InputError, shell_quote, suggest
from podrace.core.learner import LearnerState, digest
from podrace.core.spaces import RoleSpec
from podrace.runs.arrays import DamagedFileError, arrays_under, read_arrays, write_arrays
from podrace.runs.files import discard, retry_while_locked, write_atomically, writing

Kind = Literal["step", "best", "rule", "good"]
"""Why a checkpoint is kept: it is recent, it scored best, a rule asked, or an alarm names it."""

FOLDER = "checkpoints"
_FILE_NAME = re.compile(r"(?P<kind>step|best|rule|good)-(?P<env_steps>\d+)\.safetensors")


class SavedRole(NamedTuple):
    """One role's part of a checkpoint."""

    spec: RoleSpec
    state: LearnerState
    network: dict[str, Any]
    """Its network settings, as JSON data."""


@dataclass(frozen=True)
class Checkpoint:
    """A run's state at one step. It is enough to act; to resume also needs the run's config."""

    env_steps: int
    roles: dict[str, SavedRole]
    progress: dict[str, Any]
    """The run's counters and statistics."""

    @property
    def weights_sha256(self) -> str:
        return digest({name: role.state.weights for name, role in self.roles.items()})

    @property
    def specs(self) -> dict[str, RoleSpec]:
        return {role: saved.spec for role, saved in self.roles.items()}

    def role(self, name: str | None) -> str:
        """Return `name` if it is one of the roles. None stands for the only role."""
        if name is None and len(self.roles) == 1:
            return next(iter(self.roles))
        if name is None or name not in self.roles:
            raise InputError(
                f"Choose one of this run's roles, with role= or --role: {', '.join(self.roles)}."
                + suggest(name or "", self.roles)
            )
        return name


def write(path: Path, checkpoint: Checkpoint) -> None:
    arrays = {
        f"{index}/{part}/{name}": values
        for index, role in enumerate(checkpoint.roles.values())
        for part, part_arrays in role.state._asdict().items()
        for name, values in part_arrays.items()
    }
    roles = {
        name: role.spec.to_json() | {"network": role.network}
        for name, role in checkpoint.roles.items()
    }
    header = {"env_steps": checkpoint.env_steps, "roles": roles, "progress": checkpoint.progress}
    write_arrays(path, header, arrays)


def read(path: Path) -> Checkpoint:
    header, arrays = read_arrays(path, "checkpoint")
    roles = {
        name: SavedRole(
            spec=RoleSpec.from_json(role),
            state=LearnerState(
                weights=arrays_under(f"{index}/weights/", arrays),
                training=arrays_under(f"{index}/training/", arrays),
            ),
            network=role["network"],
        )
        for index, (name, role) in enumerate(header["roles"].items())
    }
    return Checkpoint(header["env_steps"], roles, header["progress"])


class CheckpointFile(NamedTuple):
    """A checkpoint file, as its name describes it."""

    env_steps: int
    kind: str
    path: Path


class CheckpointManager:
    """The checkpoint files of one run."""

    def __init__(self, run: Path) -> None:
        self._run = run
        self._folder = run / FOLDER

    def entries(self, kind: Kind | None = None) -> list[CheckpointFile]:
        """List the checkpoints, oldest first. At equal steps, the "step" one comes last."""
        entries = []
        for path in self._folder.glob("*"):
            match = _FILE_NAME.fullmatch(path.name)
            if match and kind in (None, match["kind"]):
                entries.append(CheckpointFile(int(match["env_steps"]), match["kind"], path))
        return sorted(entries)

    def add(self, kind: Kind, checkpoint: Checkpoint, keep: int) -> Path:
        """Write a checkpoint, and only then drop all but the newest `keep` of its kind."""
        with writing(self._folder):
            self._folder.mkdir(exist_ok=True)
        path = self._folder / f"{kind}-{checkpoint.env_steps:012d}.safetensors"
        write(path, checkpoint)
        others = [entry for entry in self.entries(kind) if entry.path != path]
        for entry in others[: max(0, len(others) - keep + 1)]:
            discard(entry.path)  # If it stays, the next save tries again.
        return path

    def set_aside_after(self, resumed: Path) -> None:
        """Rename the checkpoints after `resumed`, which `get` skipped because they are damaged.

        Otherwise they would count towards `keep`, and undamaged ones would be deleted.
        """
        paths = [entry.path for entry in self.entries()]
        for path in paths[paths.index(resumed) + 1 :]:
            with writing(path):
                retry_while_locked(path.replace, path.with_name(f"{path.name}.damaged"))

    def keep_last_before(self, env_steps: int) -> Path | None:
        """Make a permanent copy of a checkpoint from `env_steps` or before, and return its path.

        It is the "best" one if that is early enough, and else the newest.
        """
        early = [entry for entry in self.entries() if entry.env_steps <= env_steps]
        if not early:
            return None
        entry = max(early, key=lambda entry: (entry.kind == "best", entry.env_steps))
        path = self._folder / f"good-{entry.env_steps:012d}.safetensors"
        write_atomically(path, entry.path.read_bytes())
        return path

    def get(self, which: str | int) -> tuple[Checkpoint, Path]:
        """Read "latest", "best" or a step. If that is damaged, warn and try the one before it."""
        oldest, *newer = self._matching(which)
        for entry in reversed(newer):
            try:
                return read(entry.path), entry.path
            except DamagedFileError as error:
                warnings.warn(f"{error} Trying the one before it.", stacklevel=2)
        return read(oldest.path), oldest.path

    def _matching(self, which: str | int) -> list[CheckpointFile]:
        """Return the entries that `which` may mean, oldest first. There is at least one."""
        entries = self.entries("best" if which == "best" else None)
        if not entries:
            missing = "best checkpoint" if which == "best" else "checkpoint"
            advice = (
                f" If it was killed, `podrace resume {shell_quote(self._run)}` starts it again."
            )
            raise InputError(f"{self._run} has no {missing} yet.{'' if self.entries() else advice}")
        if which in ("latest", "best"):
            return entries
        step = str(which).lstrip("0") or "0"  # It may be copied from a file's name.
        at_step = [entry for entry in entries if str(entry.env_steps) == step]
        if not at_step:
            steps = sorted({entry.env_steps for entry in entries})
            raise InputError(
                f"{self._run} has no checkpoint {which!r}. Choose latest, best or one of the "
                f"steps {', '.join(map(str, steps))}."
            )
        return at_step

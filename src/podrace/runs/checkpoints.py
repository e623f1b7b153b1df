"""Checkpoints: one safetensors file each, with the rest as JSON in its header. None runs code."""

import contextlib
import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from podrace.core.errors import InputError, suggest
from podrace.core.learner import LearnerState, digest
from podrace.core.spaces import RoleSpec
from podrace.runs.arrays import Damaged as Damaged
from podrace.runs.arrays import read_arrays, under, write_arrays
from podrace.runs.files import patiently, write_atomically, writing

Kind = Literal["step", "best", "rule", "good"]
"""Why a checkpoint is kept: it is recent, it scored best, a rule asked, or an alarm names it."""

FOLDER = "checkpoints"
_NAME = re.compile(r"(step|best|rule|good)-(\d+)\.safetensors")


class SavedRole(NamedTuple):
    spec: RoleSpec
    state: LearnerState
    network: dict[str, Any]


@dataclass(frozen=True)
class Checkpoint:
    """Enough to act, with nothing else at hand, and with the run's config, to resume."""

    env_steps: int
    roles: dict[str, SavedRole]
    progress: dict[str, Any]
    """The run's counters and statistics."""

    @property
    def weights_sha256(self) -> str:
        return digest({name: role.state.weights for name, role in self.roles.items()})

    def role(self, name: str | None) -> str:
        """Check a role's name, or supply it where there is only one."""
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
        for part, named in role.state._asdict().items()
        for name, values in named.items()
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
            RoleSpec.from_json(role),
            LearnerState(under(f"{i}/weights/", arrays), under(f"{i}/training/", arrays)),
            role["network"],
        )
        for i, (name, role) in enumerate(header["roles"].items())
    }
    return Checkpoint(header["env_steps"], roles, header["progress"])


class Entry(NamedTuple):
    env_steps: int
    kind: str
    path: Path


class CheckpointManager:
    """The checkpoints of one run."""

    def __init__(self, run: Path) -> None:
        self._run, self._folder = run, run / FOLDER

    def entries(self, kind: Kind | None = None) -> list[Entry]:
        """Return them oldest first. At equal steps, the "step" one comes last."""
        matches = ((_NAME.fullmatch(path.name), path) for path in self._folder.glob("*"))
        found = sorted(Entry(int(match[2]), match[1], path) for match, path in matches if match)
        return [entry for entry in found if kind in (None, entry.kind)]

    def add(self, kind: Kind, checkpoint: Checkpoint, keep: int) -> Path:
        """Write a checkpoint, and only then drop all but the newest `keep` of its kind."""
        with writing(self._folder):
            self._folder.mkdir(exist_ok=True)
        path = self._folder / f"{kind}-{checkpoint.env_steps:012d}.safetensors"
        write(path, checkpoint)
        others = [entry for entry in self.entries(kind) if entry.path != path]
        for entry in others[: max(0, len(others) - keep + 1)]:
            with contextlib.suppress(OSError):  # Windows keeps an open one, until the next time.
                entry.path.unlink()
        return path

    def set_aside_after(self, resumed: Path) -> None:
        """Rename those that `get` passed over, or they would push whole ones off the shelf."""
        paths = [entry.path for entry in self.entries()]
        for path in paths[paths.index(resumed) + 1 :]:
            with writing(path):
                patiently(path.replace, path.with_name(f"{path.name}.damaged"))

    def keep_last_before(self, env_steps: int) -> Path | None:
        """Set aside for good the best checkpoint that is no later, or else the newest."""
        early = [entry for entry in self.entries() if entry.env_steps <= env_steps]
        if not early:
            return None
        entry = max(early, key=lambda entry: (entry.kind == "best", entry.env_steps))
        path = self._folder / f"good-{entry.env_steps:012d}.safetensors"
        write_atomically(path, entry.path.read_bytes())
        return path

    def get(self, which: str | int) -> tuple[Checkpoint, Path]:
        """Read "latest", "best" or a step. A damaged one gives way to the next, with a warning."""
        entries = self.entries("best" if which == "best" else None)
        if not entries:
            raise InputError(f"{self._run} has no {'best ' * (which == 'best')}checkpoint yet.")
        if which not in ("latest", "best"):
            steps = sorted({entry.env_steps for entry in entries})
            entries = [
                entry
                for entry in entries
                if str(entry.env_steps) == str(which).lstrip("0").rjust(1, "0")
            ]
            if not entries:
                raise InputError(
                    f"{self._run} has no checkpoint {which!r}. Choose latest, best or one of the "
                    f"steps {', '.join(map(str, steps))}."
                )
        for entry in reversed(entries[1:]):
            try:
                return read(entry.path), entry.path
            except Damaged as error:
                warnings.warn(f"{error} Trying the one before it.", stacklevel=2)
        return read(entries[0].path), entries[0].path

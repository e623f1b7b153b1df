"""An FMU's zip file. All its members are checked before any is unpacked."""

import io
import lzma
import math
import re
import shutil
import stat
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from podrace.core.errors import InputError, format_bytes, suggest

_MAX_FILES = 100_000
_MAX_FOLDER_DEPTH = 100
_BLOCK_BYTES = 4096
_DAMAGE_ERRORS = zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError


class Archive:
    """An FMU's bytes, in memory.

    A run therefore has the same model on every machine, even if the file is exported again.
    """

    def __init__(self, path: Path, max_mb: int) -> None:
        self.path = path
        self._max_mb = max_mb
        self._data, members = self._load()
        self._check_members(members)
        self.files = [_path_of(member) for member in members if not _is_folder(member)]
        blocks = sum(math.ceil(member.file_size / _BLOCK_BYTES) for member in members)
        self.disk_bytes = blocks * _BLOCK_BYTES
        """About how much of a disk one unpacked copy takes."""

    def open(self) -> io.BytesIO:
        return io.BytesIO(self._data)

    def unpack(self, folder: Path) -> None:
        try:
            with zipfile.ZipFile(self.open()) as archive:
                for member in archive.infolist():
                    _extract(archive, member, folder / _path_of(member))
        except _DAMAGE_ERRORS as error:
            raise InputError(f"{self.path} is damaged ({error}). Export it again.") from None

    def _load(self) -> tuple[bytes, list[zipfile.ZipInfo]]:
        path = self.path
        try:
            self._check_size(path.stat().st_size)
            data = path.read_bytes()
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                return data, archive.infolist()
        except FileNotFoundError:
            others = (other.name for other in path.parent.glob("*.fmu"))
            raise InputError(f"There is no FMU {path}.{suggest(path.name, others)}") from None
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from None
        except InputError:
            raise
        except _DAMAGE_ERRORS:
            raise InputError(
                f"{path} is not an FMU: it is not a zip file, or only part of one. Export it again."
            ) from None

    def _check_members(self, members: list[zipfile.ZipInfo]) -> None:
        for member in members:
            path = _path_of(member)
            if path.is_absolute() or ".." in path.parts or re.match(r"\w:", str(path)):
                raise InputError(
                    f"{self.path} would unpack {member.filename!r} outside its folder."
                )
            if len(path.parent.parts) > _MAX_FOLDER_DEPTH:
                raise InputError(
                    f"{self.path} has folders that are nested more than {_MAX_FOLDER_DEPTH} deep."
                )
        if len(members) > _MAX_FILES:
            raise InputError(f"{self.path} holds more than {_MAX_FILES:,} files.")
        # zipfile reads no further than the size that a member declares.
        self._check_size(sum(member.file_size for member in members))

    def _check_size(self, size: int) -> None:
        if size > self._max_mb * 10**6:
            raise InputError(
                f"{self.path} unpacks to {format_bytes(size)}, past the limit of "
                f"{self._max_mb:,} MB. If you trust it, raise env.kwargs.max_unpacked_mb."
            )


def _extract(archive: zipfile.ZipFile, member: zipfile.ZipInfo, target: Path) -> None:
    """Write a member for this user alone. Of its own permissions, keep only "executable"."""
    if _is_folder(member):
        target.mkdir(mode=0o700, parents=True, exist_ok=True)
        return
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with archive.open(member) as source, target.open("wb") as file:
        shutil.copyfileobj(source, file)
    unix_mode = member.external_attr >> 16
    target.chmod(0o600 | (unix_mode & stat.S_IXUSR))


def _path_of(member: zipfile.ZipInfo) -> PurePosixPath:
    """Some zip tools on Windows write backslashes."""
    return PurePosixPath(member.filename.replace("\\", "/"))


def _is_folder(member: zipfile.ZipInfo) -> bool:
    return member.filename.endswith(("/", "\\"))

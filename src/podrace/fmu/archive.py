"""An FMU's zip file, which is checked whole before any of it is unpacked."""

import io
import lzma
import re
import shutil
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from podrace.core.errors import InputError, format_bytes, suggest

_MOST_FILES = 100_000
_DAMAGE = zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError


class Archive:
    """It holds the file's bytes, so a run keeps its model on any machine, and through an export."""

    def __init__(self, path: Path, most_mb: int) -> None:
        self.path = path
        try:
            self._refuse_size(path.stat().st_size, most_mb)
            self._data = path.read_bytes()
            with zipfile.ZipFile(self.open()) as archive:
                members = archive.infolist()
        except FileNotFoundError:
            others = (it.name for it in path.parent.glob("*.fmu"))
            raise InputError(f"There is no FMU {path}.{suggest(path.name, others)}") from None
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from None
        except InputError:
            raise
        except _DAMAGE:
            raise InputError(
                f"{path} is not an FMU: it is not a zip file, or only part of one. Export it again."
            ) from None
        for member in members:
            place = _place(member)
            if place.is_absolute() or ".." in place.parts or re.match(r"\w:", str(place)):
                raise InputError(f"{path} would unpack {member.filename!r} outside its folder.")
        if len(members) > _MOST_FILES:
            raise InputError(f"{path} holds more than {_MOST_FILES:,} files.")
        # zipfile reads no further than the size that a member declares.
        self._refuse_size(sum(member.file_size for member in members), most_mb)
        self.files = [_place(member) for member in members if not _is_folder(member)]

    def open(self) -> io.BytesIO:
        return io.BytesIO(self._data)

    def unpack(self, folder: Path) -> None:
        try:
            with zipfile.ZipFile(self.open()) as archive:
                for member in archive.infolist():
                    target = folder / _place(member)
                    (target if _is_folder(member) else target.parent).mkdir(0o700, True, True)
                    if not _is_folder(member):
                        with archive.open(member) as source, target.open("wb") as file:
                            shutil.copyfileobj(source, file)
                        target.chmod(0o600 | (member.external_attr >> 16) & 0o100)
        except _DAMAGE as error:
            raise InputError(f"{self.path} is damaged ({error}). Export it again.") from None

    def _refuse_size(self, size: int, most_mb: int) -> None:
        if size > most_mb * 10**6:
            raise InputError(
                f"{self.path} unpacks to {format_bytes(size)}, past the limit of {most_mb:,} MB. "
                "If you trust it, raise env.kwargs.max_unpacked_mb."
            )


def _place(member: zipfile.ZipInfo) -> PurePosixPath:
    """Some of Windows' zip tools write backslashes."""
    return PurePosixPath(member.filename.replace("\\", "/"))


def _is_folder(member: zipfile.ZipInfo) -> bool:
    return member.filename.endswith(("/", "\\"))

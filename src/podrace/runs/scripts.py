"""What a run keeps of the script that trained it: script.json."""

import hashlib
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pydantic

from podrace.config.yaml_writer import NOT_STORED
from podrace.core.command_line import is_podrace_command
from podrace.core.errors import InputError
from podrace.core.global_values import Reads, users_file
from podrace.runs.files import writing
from podrace.runs.folder import SCRIPT, read_json, write_json

_SECRET_NAME = re.compile(r"(?i)(^|[-_.])(\w*key|token|secret|passw(or)?d|credentials?|auth)$")
_PASSWORD_IN_URL = re.compile(r"(?<=://)[^/@\s]+(?=@)")


class Digests(pydantic.BaseModel):
    """Digests of what one function or class depended on, by the name of each file."""

    sources: dict[str, str]
    values: dict[str, dict[str, str]]

    @classmethod
    def of(cls, reads: Reads) -> "Digests":
        sources = {file.name: _digest_of_source(file) for file in sorted(reads.files)}
        values: dict[str, dict[str, str]] = {}
        for value in reads.values:
            values.setdefault(value.file.name, {})[value.name] = value.digest
        return cls(sources=sources, values=values)


class ScriptRecord(pydantic.BaseModel):
    """If no script started the run, it has only `by_command`."""

    by_command: bool = False
    """Whether a podrace command started the run, so that its code saw no arguments."""
    argv: list[str] = []
    folder: str | None = None
    """The folder that the script was started in."""
    code: dict[str, Digests] = {}
    """By reference."""

    @classmethod
    def of_this_process(cls) -> "ScriptRecord":
        """Return the running script's command line and folder, with no `code` yet."""
        script = users_file(vars(sys.modules["__main__"]))
        if script is None:
            return cls(by_command=is_podrace_command())
        # The script may have changed its working folder, which the shell's variable has not.
        folders = [Path.cwd(), Path(os.environ.get("PWD", ".")).absolute()]
        named_from = (folder for folder in folders if (folder / sys.argv[0]).resolve() == script)
        return cls(
            argv=[str(script), *_without_secrets(sys.argv[1:])],
            folder=str(next(named_from, folders[0])),
        )

    @classmethod
    def read(cls, run: Path) -> "ScriptRecord | None":
        path = run / SCRIPT
        try:
            return cls.model_validate(read_json(path)) if path.exists() else None
        except pydantic.ValidationError:
            raise InputError(f"{path} is damaged. Restore it, or delete it.") from None

    def write(self, run: Path) -> None:
        with writing(run / SCRIPT):
            write_json(run / SCRIPT, self.model_dump())


def _digest_of_source(file: Path) -> str:
    with suppress(OSError):
        return hashlib.sha256(b"\n".join(file.read_bytes().splitlines())).hexdigest()[:16]
    return ""


def _without_secrets(arguments: list[Any]) -> Iterator[str]:
    """Replace the values of flags such as `--api-key`, and the passwords in URLs."""
    follows_secret_flag = False
    for argument in map(str, arguments):
        name, equals, _ = argument.partition("=")
        is_secret = _SECRET_NAME.search(name) is not None
        if follows_secret_flag and not argument.startswith("--"):
            yield NOT_STORED
        elif is_secret and equals:
            yield f"{name}={NOT_STORED}"
        else:
            yield _PASSWORD_IN_URL.sub(NOT_STORED, argument)
        follows_secret_flag = is_secret and name.startswith("-") and not equals

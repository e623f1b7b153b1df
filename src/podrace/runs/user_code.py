"""Imports the code that a stored run names as it was in training, or says why that fails.

A function in a script is more than its name: it reads variables that came from the script's
command line, or that its main block set.
"""

import ast
import functools
import os
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from operator import attrgetter
from pathlib import Path
from typing import Any, NoReturn

from podrace.config.layers import Layer, merge
from podrace.config.yaml_writer import NOT_STORED
from podrace.core.command_line import command_line
from podrace.core.errors import InputError, shell_quote
from podrace.core.global_values import ENVIRONMENT, Reads, find_reads, trainers_values, users_file
from podrace.core.references import (
    import_location,
    in_running_script,
    is_loaded,
    is_running_script,
    reference_to,
    split_reference,
)
from podrace.core.user_files import imported_afresh
from podrace.runs.scripts import Digests, ScriptRecord

_REFERENCE = re.compile(r"(.+\.py|[\w.]+):[\w./-]+")
_protected_runs: list[Path] = []


class UserCode(ExitStack):
    """The user's code that some settings name. Enter it before they are resolved.

    Inside the block, the process has the command line and folder of the script that trained `run`.
    """

    def __init__(self, run: Path | None, layers: Sequence[Layer], changes: Sequence[Layer]) -> None:
        """`layers` are all the settings. Code that the `changes` name is taken as it is now."""
        super().__init__()
        self._run = run
        self._targets = dict(_code_in(merge(layers)))
        self._named_anew = dict(_code_in(merge(changes))).keys()
        self._stored = ScriptRecord.read(run) if run else None
        self._record = ScriptRecord.of_this_process()
        self._argv_of_old_run: _WatchedArguments | None = None
        self._in_use: set[Path | None] = set()

    def __enter__(self) -> "UserCode":
        has_stored_code = bool(self._targets.keys() - self._named_anew)
        if self._stored is not None and self._needs_script(self._stored):
            self._replay(self._stored)
        elif self._stored is not None and self._stored.by_command and has_stored_code:
            self._record = self._stored
            self.enter_context(command_line(sys.argv[:1]))
        elif self._stored is None and self._scripts_of_old_run():
            self._argv_of_old_run = _WatchedArguments(sys.argv[:1])
            self._import_again(self._scripts_of_old_run(), self._argv_of_old_run)
        return self

    def check(self) -> None:
        """Raise InputError if the code reads other values than it did in training.

        Call this once the env's code is imported, and before any env is made.
        """
        self.callback(trainers_values.clear)
        stored = self._stored.code if self._stored else {}
        for reference in self._targets:
            if reference in stored and reference not in self._named_anew:
                self._compare(reference, stored[reference])
                self._record.code[reference] = stored[reference]
            elif self._record.argv and is_loaded(reference) and _is_users(reference):
                reads = self._reads(reference)
                self._record.code[reference] = Digests.of(reads)
                trainers_values.extend(reads.values)
        if self._argv_of_old_run is not None:
            for reference in self._scripts_of_old_run():
                self._check_old_run(reference, self._argv_of_old_run)

    def save(self, run: Path) -> None:
        """Write what `check` found. Without any code of the user's, no command line is kept."""
        if self._record.code:
            self._record.write(run)
        elif self._stored or any(map(_file_of, self._targets)):
            ScriptRecord(by_command=self._record.by_command).write(run)

    def _needs_script(self, stored: ScriptRecord) -> bool:
        """A file that the user names again is the same script, even if it has moved."""
        names = {Path(split_reference(reference)[0]).name for reference in stored.code}
        return any(
            Path(split_reference(reference)[0]).name in names
            for reference, target in self._targets.items()
            if isinstance(target, str)
            and not (reference in self._named_anew and is_running_script(reference))
        )

    def _replay(self, stored: ScriptRecord) -> None:
        is_same_script = self._record.argv[:1] == stored.argv[:1]
        argv = sys.argv if self._record.argv == stored.argv else list(stored.argv)
        if not is_same_script:
            if any(NOT_STORED in argument for argument in stored.argv):
                warnings.warn(
                    f"{stored.argv[0]} gets {NOT_STORED!r} in place of a secret on its command "
                    "line. If the env needs that, take it from an environment variable.",
                    stacklevel=2,
                )
            with suppress(OSError):
                os.chdir(stored.folder or ".")
        self._record = ScriptRecord(argv=stored.argv, folder=stored.folder)
        self._import_again(list(self._targets), argv)

    def _import_again(self, references: list[str], argv: list[str]) -> None:
        modules = list(sys.modules.values())
        self._in_use = {users_file(getattr(module, "__dict__", {})) for module in modules}
        self.enter_context(command_line(argv))
        for file in {file for reference in references if (file := _file_of(reference))}:
            self.enter_context(imported_afresh(file))
        if self._run is not None:
            self.enter_context(_protected(self._run))

    def _reads(self, reference: str) -> Reads:
        target = in_running_script(reference)
        if not isinstance(self._targets[reference], str):
            target = self._targets[reference]
        elif isinstance(target, str) and not is_running_script(reference):
            location, attribute = split_reference(reference)
            module = import_location(location)
            with suppress(AttributeError):  # It may be an id that the module registers.
                target = attrgetter(attribute)(module)
        return find_reads(target)

    def _compare(self, reference: str, before: Digests) -> None:
        """Only warn of an edited module, an environment variable, or what may be an env's state."""
        reads = self._reads(reference)
        now = Digests.of(reads)
        edited = [name for name, text in now.sources.items() if before.sources.get(name) != text]
        script = Path(self._record.argv[0]).name if self._record.argv else None
        may_vary = {
            (value.file.name, value.name)
            for value in reads.values
            if (value.is_mutable and value.file in self._in_use)
            or value.name.startswith(ENVIRONMENT)
        }
        changed = [
            (file, name)
            for file, values in before.values.items()
            for name, digest in values.items()
            if now.values.get(file, {}).get(name) != digest
            and (
                not edited
                or name in now.values.get(file, {})
                or name.partition(".")[0] in reads.names
            )
        ]
        # A script that is running has changed the values itself, perhaps on purpose.
        for file, name in [] if is_running_script(reference) else changed:
            if (file, name) not in may_vary and (file == script or not edited):
                self._refuse(reference, f"{name} in {file} is not what it was in training")
        if doubts := edited or [name for _, name in changed]:
            warnings.warn(
                f"{', '.join(doubts)} changed after this run began, so {reference} may differ "
                "from the one that was trained.",
                stacklevel=2,
            )

    def _scripts_of_old_run(self) -> list[str]:
        """Return the references to scripts that call podrace, in a run that has no record."""
        return [
            reference
            for reference in (self._targets.keys() - self._named_anew if self._run else ())
            if (file := _file_of(reference))
            and file.is_file()
            and re.search(rb"(import|from) .*\bpodrace\b(?!\.extend)", file.read_bytes())
            and not is_running_script(reference)
        ]

    def _check_old_run(self, reference: str, arguments: "_WatchedArguments") -> None:
        file = Path(split_reference(reference)[0])
        reads = self._reads(reference)
        if set_in_main := reads.names & _set_by_main_block(file):
            self._refuse(reference, f"only the main block of {file.name} sets {min(set_in_main)}")
        if reads.parses_arguments or arguments.was_read:
            self._refuse(
                reference, f"{file.name} reads a command line, which this run did not keep"
            )

    def _refuse(self, reference: str, cause: str) -> NoReturn:
        name = split_reference(reference)[1]
        raise InputError(
            f"{reference} would not be the one that was trained: {cause}. podrace imports a script "
            "without its main block, and only up to its first call to podrace. Evaluate or resume "
            f"in the script itself, and pass {name} again, as in env={name}. To take it as it is "
            f"now, name it again, as in --set env={shell_quote(reference)}. In new runs, pass such "
            "values in env.kwargs, which are stored."
        )


class _WatchedArguments(list[str]):
    """A `sys.argv` that notices when more than the program's name is taken from it."""

    was_read = False

    def __getitem__(self, index: Any) -> Any:
        self.was_read |= index != 0
        return super().__getitem__(index)

    def __len__(self) -> int:
        self.was_read |= users_file(sys._getframe(1).f_globals) is not None
        return super().__len__()

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.copy(),)


def _code_in(value: Any) -> Iterator[tuple[str, Any]]:
    """Yield each reference in some settings, and the text or the object that stands for it."""
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _code_in(item)
    elif isinstance(value, str):
        if _REFERENCE.fullmatch(value):
            yield str(value), value
    elif callable(value) and (reference := reference_to(value)):
        yield reference, value


def _file_of(reference: str) -> Path | None:
    location = split_reference(reference)[0]
    return Path(location) if location.endswith(".py") else None


def _is_users(reference: str) -> bool:
    if is_running_script(reference) or _file_of(reference):
        return True
    return users_file(vars(sys.modules[split_reference(reference)[0]])) is not None


def _set_by_main_block(file: Path) -> set[str]:
    """Return the globals that a file assigns under its main guard, or declares in a function."""
    names = set()
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Global):
            names.update(node.names)
        elif isinstance(node, ast.If) and "__main__" in ast.unparse(node.test):
            for part in ast.walk(node):
                if isinstance(getattr(part, "ctx", None), ast.Store):
                    names.add(re.split(r"\W", ast.unparse(part))[0])
    return names


@contextmanager
def _protected(run: Path) -> Iterator[None]:
    """Keep a script that begins by clearing its run folder from doing so when it is imported."""
    _watch_for_deletion()
    _protected_runs.append(run.resolve())
    try:
        yield
    finally:
        _protected_runs.pop()


@functools.cache
def _watch_for_deletion() -> None:
    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "shutil.rmtree" and _protected_runs:
            folder = Path(os.fsdecode(arguments[0])).resolve()
            if any(run.is_relative_to(folder) for run in _protected_runs):
                raise InputError(
                    f"The run's script was imported for its env, and tried to delete {folder}. "
                    'Nothing was deleted. Put that line under `if __name__ == "__main__":`.'
                )

    sys.addaudithook(on_event)

"""Finds, reads and checks the demonstrations that a run's settings name."""

from collections.abc import Collection, Mapping
from pathlib import Path

from podrace.config.images import find_images
from podrace.config.resolve import ResolvedConfig
from podrace.config.schema import NetworkConfig
from podrace.config.signals import demo_paths, signals_of
from podrace.core.demonstrations import Demonstrations
from podrace.core.errors import ContractError, InputError, import_extra, suggest
from podrace.core.spaces import RoleSpec
from podrace.runs import recordings

_SUFFIXES = ".demo", ".safetensors"


class DemoLibrary:
    """A role that appears later has its files checked now, and its spaces when it comes."""

    def __init__(
        self, resolved: ResolvedConfig, specs: Mapping[str, RoleSpec], fixed: Collection[str]
    ) -> None:
        self._resolved, config = resolved, resolved.config
        self._read: dict[tuple[str, str], Demonstrations] = {}
        for role in dict.fromkeys([*specs, *config.roles]):
            if role in fixed:
                continue
            self._of(role, specs.get(role))
            for name, signal in signals_of(config.algorithm_of(role)).items():
                try:
                    if role in specs:
                        find_images(specs[role], NetworkConfig(**dict(signal.network)))
                except InputError as error:
                    raise self._error(role, f"{name}.network", error) from None

    def take(self, role: str, spec: RoleSpec) -> dict[str, Demonstrations]:
        """Return what each of the role's sections names, for its learner to keep."""
        found = self._of(role, spec)
        self._read = {key: it for key, it in self._read.items() if key[0] != role}
        return found

    def _of(self, role: str, spec: RoleSpec | None) -> dict[str, Demonstrations]:
        found = {}
        for section, path in demo_paths(self._resolved.config.algorithm_of(role)).items():
            if (role, path) not in self._read:
                try:
                    parts = [self._one(file, role, spec) for file in _files(Path(path))]
                except InputError as error:
                    raise self._error(role, f"{section}.demos", error) from None
                if spec is None:
                    continue
                self._read[role, path] = Demonstrations.concatenate(parts)
            found[section] = self._read[role, path]
        return found

    def _one(self, file: Path, role: str, spec: RoleSpec | None) -> Demonstrations:
        try:
            with file.open("rb") as opened:
                start = opened.read(16)
                ours = recordings.is_recording(start) or file.suffix.lower() == _SUFFIXES[1]
                data = b"" if ours else start + opened.read()
            if ours:
                demos = _of_role(recordings.read(file), role, file)
            else:
                planar = bool(self._resolved.config.env.kwargs.get("planar_floats"))
                reader = import_extra("podrace.unity.demos", "unity")
                demos = reader.read_demo(data, spec, planar)
            demos.check()
        except (OSError, ContractError) as error:
            problem = getattr(error, "strerror", error)
            raise InputError(f"{file} cannot be read: {problem}.") from None
        try:
            return demos if spec is None else demos.fitted(spec, by_shape=not ours)
        except ContractError as error:
            raise InputError(f"{file} does not fit role {role!r}: {error}.") from None

    def _error(self, role: str, setting: str, error: InputError) -> InputError:
        config, section = self._resolved.config, setting.partition(".")[0]
        own = getattr(config.algorithm_of(role), section) != getattr(
            config.algorithm, section, None
        )
        return self._resolved.error(f"{f'roles.{role}.' * own}algorithm.{setting}", str(error))


def _files(path: Path) -> list[Path]:
    """In a folder, hidden files are passed over: macOS leaves one beside each file it copies."""
    try:
        if not path.is_dir():
            if path.exists():
                return [path]
            near = suggest(path.name, (it.name for it in path.parent.glob("*")))
            raise InputError(f"there are no demonstrations at {path}.{near}")
        files = [
            it for it in path.iterdir() if it.suffix.lower() in _SUFFIXES and it.name[0] != "."
        ]
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', error)}.") from None
    if not files:
        raise InputError(f"the folder {path} has no {' or '.join(_SUFFIXES)} files.")
    return sorted(files)


def _of_role(roles: Mapping[str, Demonstrations], role: str, file: Path) -> Demonstrations:
    if len(roles) > 1 and role not in roles:
        raise InputError(f"{file} has nothing for role {role!r}. It has: {', '.join(roles)}.")
    return roles.get(role) or next(iter(roles.values()))

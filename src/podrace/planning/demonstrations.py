"""Finds, reads and checks the demonstrations that a run's settings name."""

from collections.abc import Collection, Mapping
from pathlib import Path

from podrace.config import targets
from podrace.config.algorithms import traits_of
from podrace.config.images import find_images
from podrace.config.resolve import ResolvedConfig
from podrace.config.schema import NetworkConfig
from podrace.core.demonstrations import Demonstrations
from podrace.core.errors import ContractError, InputError, suggest
from podrace.core.spaces import RoleSpec
from podrace.runs import recordings

_RECORDING_SUFFIX = ".safetensors"
_SUFFIXES = (*(demo_format.suffix for demo_format in targets.DEMO_FORMATS), _RECORDING_SUFFIX)
_HEADER_BYTES = 16
"""This much of a file shows whether it is one of podrace's own recordings."""


class DemoLibrary:
    """The demonstrations of each learning role, held until its learner takes them.

    For a role that has not appeared yet, the files are checked now and the spaces when it appears.
    """

    def __init__(
        self, resolved: ResolvedConfig, specs: Mapping[str, RoleSpec], fixed_roles: Collection[str]
    ) -> None:
        self._resolved = resolved
        self._by_role_and_path: dict[str, dict[str, Demonstrations]] = {}
        for role in dict.fromkeys([*specs, *resolved.config.roles]):
            if role not in fixed_roles:
                self._load(role, specs.get(role))
                if role in specs:
                    self._check_signal_networks(role, specs[role])

    def take(self, role: str, spec: RoleSpec) -> dict[str, Demonstrations]:
        """Return a role's demonstrations by the section that names them, and let go of them."""
        by_section = self._load(role, spec)
        del self._by_role_and_path[role]
        return by_section

    def _load(self, role: str, spec: RoleSpec | None) -> dict[str, Demonstrations]:
        """Read each path once. Without a `spec`, only check the files and return nothing."""
        by_path = self._by_role_and_path.setdefault(role, {})
        by_section = {}
        for section, path in traits_of(self._resolved.config.algorithm_of(role)).demo_paths.items():
            if path not in by_path:
                try:
                    parts = [self._read(file, role, spec) for file in _demo_files(Path(path))]
                except InputError as error:
                    raise self._setting_error(role, section, "demos", error) from None
                if spec is None:
                    continue
                by_path[path] = Demonstrations.concatenate(parts)
            by_section[section] = by_path[path]
        return by_section

    def _read(self, file: Path, role: str, spec: RoleSpec | None) -> Demonstrations:
        try:
            with file.open("rb") as opened:
                header = opened.read(_HEADER_BYTES)
                is_recording = (
                    recordings.is_recording(header) or file.suffix.lower() == _RECORDING_SUFFIX
                )
                data = b"" if is_recording else header + opened.read()
            if is_recording:
                demos = _choose_role(recordings.read(file), role, file)
            else:
                read = targets.demo_format_of(file).read.load()
                demos = read(data, spec, self._resolved.config.env.kwargs)
            demos.check()
        except OSError as error:
            raise InputError(f"{file} cannot be read: {error.strerror}.") from None
        except ContractError as error:
            raise InputError(f"{file} cannot be read: {error}.") from None
        try:
            return demos if spec is None else demos.fitted(spec, by_shape=not is_recording)
        except ContractError as error:
            raise InputError(f"{file} does not fit role {role!r}: {error}.") from None

    def _check_signal_networks(self, role: str, spec: RoleSpec) -> None:
        """Refuse a reward signal whose network cannot read the role's images."""
        for name, signal in traits_of(self._resolved.config.algorithm_of(role)).signals.items():
            try:
                find_images(spec, NetworkConfig(**dict(signal.network)))
            except InputError as error:
                raise self._setting_error(role, name, "network", error) from None

    def _setting_error(self, role: str, section: str, key: str, error: InputError) -> InputError:
        """Blame the role's own setting if it differs from the one at the top level."""
        config = self._resolved.config
        own, shared = traits_of(config.algorithm_of(role)), traits_of(config.algorithm)
        if section == "cloning":
            differs = own.cloning != shared.cloning
        else:
            differs = own.signals[section] != shared.signals.get(section)
        algorithm = f"roles.{role}.algorithm" if differs else "algorithm"
        return self._resolved.error(f"{algorithm}.{section}.{key}", str(error))


def _demo_files(path: Path) -> list[Path]:
    """Return the file at `path`, or the demonstration files in the folder there."""
    try:
        if not path.exists():
            hint = suggest(path.name, (sibling.name for sibling in path.parent.glob("*")))
            raise InputError(f"there are no demonstrations at {path}.{hint}")
        if not path.is_dir():
            return [path]
        # Hidden files are skipped, because macOS leaves one beside each file that it copies.
        files = [
            file
            for file in path.iterdir()
            if file.suffix.lower() in _SUFFIXES and not file.name.startswith(".")
        ]
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeError as error:
        raise InputError(f"{path} cannot be read: {error}.") from None
    if not files:
        raise InputError(f"the folder {path} has no {' or '.join(_SUFFIXES)} files.")
    return sorted(files)


def _choose_role(by_role: Mapping[str, Demonstrations], role: str, file: Path) -> Demonstrations:
    """A recording of only one role serves any role."""
    if len(by_role) > 1 and role not in by_role:
        raise InputError(f"{file} has nothing for role {role!r}. It has: {', '.join(by_role)}.")
    return by_role.get(role) or next(iter(by_role.values()))

"""Recordings of play, to learn from: each role's demonstrations, in one safetensors file."""

from collections.abc import Mapping
from pathlib import Path

from podrace.core.demonstrations import COLUMNS, Demonstrations
from podrace.core.spaces import Arrays, RoleSpec
from podrace.runs.arrays import arrays_under, read_arrays, write_arrays
from podrace.runs.files import check_output

_KIND = "recording"


def is_recording(start: bytes) -> bool:
    """Return whether the first bytes of a file are those of the safetensors format."""
    return start[4:9] == b"\0\0\0\0{"


def refuse_to_replace(path: Path) -> None:
    """Raise InputError if `path` cannot be written, or holds anything but an earlier recording."""
    check_output(path, replaces=rf"\"kind\": \"{_KIND}\"")


def write(path: Path, roles: Mapping[str, Demonstrations]) -> None:
    arrays: Arrays = {}
    for index, demos in enumerate(roles.values()):
        arrays |= {f"{index}/obs/{name}": values for name, values in demos.obs.items()}
        arrays |= {f"{index}/{name}": getattr(demos, name) for name in COLUMNS}
    specs = {role: demos.spec.to_json() for role, demos in roles.items()}
    write_arrays(path, {"kind": _KIND, "roles": specs}, arrays)


def read(path: Path) -> dict[str, Demonstrations]:
    header, arrays = read_arrays(path, _KIND)
    return {
        role: Demonstrations(
            spec=RoleSpec.from_json(spec),
            obs=arrays_under(f"{index}/obs/", arrays),
            **{name: arrays[f"{index}/{name}"] for name in COLUMNS},
        )
        for index, (role, spec) in enumerate(header["roles"].items())
    }

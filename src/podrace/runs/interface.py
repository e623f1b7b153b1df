"""A run's interface.json: the names, order and units of what its policy reads and sets."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from podrace.runs.folder import read_json, write_json

INTERFACE = "interface.json"


def write_interface(run: Path, interface: Mapping[str, Any], *, wrappers: int) -> None:
    """`wrappers` counts those between the policy and the simulator, which may change both ends."""
    write_json(run / INTERFACE, {**interface, "wrappers": wrappers} if wrappers else interface)


def read_interface(run: Path) -> dict[str, Any]:
    """Return nothing for a run whose env has no named variables."""
    if not (run / INTERFACE).is_file():
        return {}
    interface = read_json(run / INTERFACE)
    del interface["format_version"]
    return interface

"""Makes the paths in an FMU's settings absolute. It imports no extra."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from podrace.config.targets import FMU
from podrace.core.references import anchor_reference, reference_to
from podrace.fmu.signal_options import is_csv_name

_FUNCTION_SETTINGS = frozenset({"reward", "terminated"})


def fmu_id(path: Path) -> str:
    """Return the `env.id` for a path. One that ends in .fmu needs no prefix."""
    return str(path) if FMU.matches(str(path)) else f"{FMU.prefix}{path}"


def anchor_fmu(env: dict[str, Any], folder: Path) -> None:
    """Make the FMU's path absolute, and also the paths in `env.kwargs`.

    If the layer has no `id`, it may belong to another kind of env, so function objects are kept.
    """
    has_id = env.get("id") is not None
    if has_id:
        path = Path(FMU.without_prefix(os.fspath(env["id"])))
        env["id"] = fmu_id(_anchor_file(path, folder))
    if not isinstance(env.get("kwargs"), Mapping):
        return
    kwargs = env["kwargs"] = dict(env["kwargs"])
    for key in kwargs.keys() & _FUNCTION_SETTINGS:
        kwargs[key] = _anchor_function(kwargs[key], folder, has_id)
    if has_id and isinstance(kwargs.get("log_folder"), str | os.PathLike):
        kwargs["log_folder"] = str((folder / Path(kwargs["log_folder"]).expanduser()).absolute())
    if isinstance(signals := kwargs.get("signals"), Mapping):
        kwargs["signals"] = {
            name: _anchor_signal(signals[name], folder, has_id) for name in signals
        }


def _anchor_file(path: Path, folder: Path) -> Path:
    """A file is looked for in `folder` first, and then in the working folder."""
    path = path.expanduser()
    only_in_cwd = not os.path.lexists(folder / path) and os.path.lexists(path)
    return ((Path.cwd() if only_in_cwd else folder) / path).absolute()


def _anchor_function(value: Any, folder: Path, has_id: bool) -> Any:
    if isinstance(value, str):
        return anchor_reference(value, folder)
    return (reference_to(value) or value) if callable(value) and has_id else value


def _anchor_signal(signal: Any, folder: Path, has_id: bool) -> Any:
    def anchor_csv(csv: Any) -> Any:
        if isinstance(csv, Mapping):
            return {key: anchor_csv(item) if key == "file" else item for key, item in csv.items()}
        if not isinstance(csv, str | os.PathLike):
            return csv
        path = _anchor_file(Path(csv), folder)
        return str(path) if has_id or os.path.lexists(path) else csv

    if not isinstance(signal, Mapping):
        return (
            anchor_csv(signal) if is_csv_name(signal) else _anchor_function(signal, folder, has_id)
        )
    signal = dict(signal)
    if "csv" in signal:
        signal["csv"] = anchor_csv(signal["csv"])
    if "function" in signal:
        signal["function"] = _anchor_function(signal["function"], folder, has_id)
    return signal

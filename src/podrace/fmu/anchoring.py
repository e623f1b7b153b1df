"""Makes the paths in an FMU's settings absolute. It imports no extra."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from podrace.config.targets import FMU
from podrace.core.references import anchor_reference, reference_to

_FUNCTION_SETTINGS = frozenset({"reward", "terminated"})


def fmu_id(path: Path) -> str:
    """Return the `env.id` for a path. One that ends in .fmu needs no prefix."""
    return str(path) if FMU.matches(str(path)) else f"{FMU.prefix}{path}"


def anchor_fmu(env: dict[str, Any], folder: Path) -> None:
    """Make the FMU's path absolute, and also the paths of the functions in `env.kwargs`.

    If the layer has no `id`, it may belong to another kind of env, so function objects are kept.
    """
    has_id = env.get("id") is not None
    if has_id:
        path = Path(FMU.without_prefix(os.fspath(env["id"]))).expanduser()
        only_in_cwd = not os.path.lexists(folder / path) and os.path.lexists(path)
        env["id"] = fmu_id(((Path.cwd() if only_in_cwd else folder) / path).absolute())
    if isinstance(env.get("kwargs"), Mapping):
        kwargs = env["kwargs"] = dict(env["kwargs"])
        for key in kwargs.keys() & _FUNCTION_SETTINGS:
            if isinstance(kwargs[key], str):
                kwargs[key] = anchor_reference(kwargs[key], folder)
            elif callable(kwargs[key]) and has_id:
                kwargs[key] = reference_to(kwargs[key]) or kwargs[key]

"""# SHIM for tests/docs/test_pages.py, which should read `Config.model_fields` instead."""

from types import SimpleNamespace
from typing import Any, get_args, get_origin

from podrace.config.values import Section


def settings_of(model: type[Section]) -> list[Any]:  # SHIM
    settings = []
    for key, field in model.model_fields.items():
        types = get_args(field.annotation) if key == "ghosts" else (field.annotation,)
        settings.append(SimpleNamespace(key=key, kind=SimpleNamespace(types=types)))
    return settings


def is_section(kind: Any) -> bool:  # SHIM
    return get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, Section)

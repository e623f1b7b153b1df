"""The folder in which compiled code is kept between runs."""

import os
from pathlib import Path


def cache_folder() -> Path | None:
    """Make the folder if need be. Return None if it cannot be written to."""
    try:
        root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
        folder = root / "podrace"
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return None
    return folder if os.access(folder, os.W_OK) else None

"""A record of what a player received, as JSON lines that several players may share."""

import json
import os
from pathlib import Path
from typing import Any


class Journal:
    """Appends events to a file. With no path, it does nothing."""

    def __init__(self, path: Path | str | None, port: int) -> None:
        self._path = path
        self._identity = {"pid": os.getpid(), "port": port}

    def write(self, event: str, **details: Any) -> None:
        if self._path is not None:
            line = json.dumps({"event": event, **self._identity, **details}) + "\n"
            with Path(self._path).open("ab", buffering=0) as file:
                file.write(line.encode())


def read_journal(path: Path, event: str | None = None) -> list[dict[str, Any]]:
    """Return the complete lines written so far: all of them, or those of one kind of event."""
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [entry for entry in map(json.loads, lines) if event in (None, entry["event"])]

"""The `podrace` command, which kills itself in mid-save once a file names the point."""

import os
import signal
import sys
from pathlib import Path
from typing import Any

from podrace.cli.main import main

POINTS = "half written", "before the rename", "before the older one goes"


def watch(event: str, arguments: tuple[Any, ...]) -> None:
    if event in ("os.rename", "os.remove") and "step-" in str(arguments[0]) and DOOM.exists():
        point, path = DOOM.read_text(), Path(arguments[0])
        renaming = event == "os.rename"
        if renaming and point == POINTS[0]:
            os.truncate(path, path.stat().st_size // 2)
        if point in (POINTS[:2] if renaming else POINTS[2:]) and path.exists():
            os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    DOOM = Path(sys.argv.pop(1))
    sys.addaudithook(watch)
    main()

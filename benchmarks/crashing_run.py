"""The `podrace` command, changed so that it can kill itself while it saves a checkpoint.

python -m benchmarks.crashing_run CRASH_FILE ARGUMENT...

It runs normally until CRASH_FILE exists. That file holds one of `CRASH_POINTS`.
"""

import os
import signal
import sys
from functools import partial
from pathlib import Path
from typing import Any

from podrace.cli.main import main

HALF_WRITTEN = "half written"
BEFORE_RENAME = "before the rename"
BEFORE_REMOVAL = "before the older one goes"
CRASH_POINTS = HALF_WRITTEN, BEFORE_RENAME, BEFORE_REMOVAL
_POINTS_AT_EVENT = {"os.rename": (HALF_WRITTEN, BEFORE_RENAME), "os.remove": (BEFORE_REMOVAL,)}


def crash_if_requested(crash_file: Path, event: str, arguments: tuple[Any, ...]) -> None:
    """An audit hook, which Python calls just before it renames or removes a checkpoint."""
    if event not in _POINTS_AT_EVENT or "step-" not in str(arguments[0]) or not crash_file.exists():
        return
    point = crash_file.read_text()
    checkpoint = Path(arguments[0])
    if point in _POINTS_AT_EVENT[event] and checkpoint.exists():
        if point == HALF_WRITTEN:
            os.truncate(checkpoint, checkpoint.stat().st_size // 2)
        os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    sys.addaudithook(partial(crash_if_requested, Path(sys.argv.pop(1))))
    main()

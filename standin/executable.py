"""Write a file that a trainer can launch as it would a Linux build."""

import json
import os
import shlex
import sys
from pathlib import Path
from typing import Any

from standin.options import Options

_PROGRAM = (
    "import json, sys; sys.path.insert(0, sys.argv[1]); from standin.cli import main; "
    "sys.exit(main(sys.argv[3:], json.loads(sys.argv[2])))"
)


def install(folder: Path, name: str = "Player", **options: Any) -> Path:
    """Write `<folder>/<name>.x86_64`, which plays with these `Options`, and return its path."""
    Options(**options)
    root = Path(__file__).resolve().parents[1]
    presets = json.dumps(options, default=os.fspath)
    command = shlex.join([sys.executable, "-P", "-c", _PROGRAM, str(root), presets])
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.x86_64"
    path.write_text(f'#!/bin/sh\nexec {command} "$@"\n', encoding="utf-8")
    path.chmod(0o755)
    return path

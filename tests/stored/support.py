"""Copies of the stored runs, and what was recorded of them."""

import json
import shutil
from pathlib import Path

from tests.stored.make import EXPECTED, HERE

VERSIONS = {file.parent.name: json.loads(file.read_bytes()) for file in HERE.glob(f"v*/{EXPECTED}")}


def copy_of(name):
    """Copy a stored run, such as v1/cartpole, so that no test can change the original."""
    return Path(shutil.copytree(HERE / name, name))


def contents(folder):
    files = (file for file in sorted(folder.rglob("*")) if file.is_file() and file.name != ".lock")
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}

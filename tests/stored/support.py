"""Copies of the stored runs, and what was recorded of them."""

import json
import shutil
from pathlib import Path

from tests.stored.make import EXPECTED, HERE

VERSIONS = {it.parent.name: json.loads(it.read_bytes()) for it in HERE.glob(f"v*/{EXPECTED}")}


def copy_of(name):
    """`name` is like v1/cartpole. Nothing ever opens the original."""
    return Path(shutil.copytree(HERE / name, name))


def contents(folder):
    files = (it for it in sorted(folder.rglob("*")) if it.is_file() and it.name != ".lock")
    return {it.relative_to(folder).as_posix(): it.read_bytes() for it in files}

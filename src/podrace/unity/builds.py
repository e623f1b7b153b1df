"""Finds a Unity build's executable."""

import functools

from podrace.config.targets import UNITY
from podrace.envs.external.builds import anchor_path, find_build

anchor_build = functools.partial(anchor_path, UNITY)
find_executable = functools.partial(find_build, UNITY)

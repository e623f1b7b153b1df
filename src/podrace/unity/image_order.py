"""Decides the order of an uncompressed image's numbers, which its message does not state.

Up to version 4.0.0, com.unity.ml-agents writes them pixel by pixel. Later versions write them
channel by channel, which is called planar.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from podrace.config.layers import Layer, file_layer
from podrace.config.targets import UNITY
from podrace.core.spaces import Array
from podrace.runs import checkpoints
from podrace.runs.folder import CONFIG

_LAST_BY_PIXEL = (4, 0, 0)
_FIRST_WITH_CHANNELS_FIRST = (3,)
_FRAMES_COMPARED = 32
_CLEARLY_ROUGHER = 2.0
_MIN_SIDE = 8
"""A smaller image has too few neighbours to judge by."""


def describes_channels_last(package_version: str) -> bool:
    """Return whether this version of the package gives an image's shape with its channels last."""
    return _release(package_version) < _FIRST_WITH_CHANNELS_FIRST


def writes_planar_floats(package_version: str) -> bool:
    return _release(package_version) > _LAST_BY_PIXEL


def _release(package_version: str) -> tuple[int, ...]:
    """`4.1.0-exp.1` becomes (4, 1, 0). A player that names no version is an early one."""
    match = re.match(r"(\d{1,9})\.(\d{1,9})\.(\d{1,9})", package_version)
    return tuple(map(int, match.groups())) if match else ()


def stored_image_options(run: Path) -> dict[str, Any]:
    """Return the `env.kwargs` by which a stored run reads images.

    A run records `planar_floats` as it starts. One that has no record read pixel by pixel.
    """
    env = file_layer(run / CONFIG).data.get("env", {})
    if not UNITY.matches(env.get("id")):
        return {}
    kwargs = {"planar_floats": False} | (env.get("kwargs") or {})
    return {key: kwargs[key] for key in ("planar_floats", "demo_planar_floats") if key in kwargs}


def stored_run_in(layers: Sequence[Layer]) -> Path | None:
    """Return the folder of the run whose stored settings are one of the layers."""
    for layer in layers:
        file = Path(layer.source)
        if file.name == CONFIG and (file.parent / checkpoints.FOLDER).is_dir():
            return file.parent
    return None


def looks_scrambled(images: Array, *, read_as_planar: bool) -> bool:
    """Return whether a batch of channels-first images is far smoother in the other order.

    Neighbouring pixels of a picture are alike, and the wrong order separates them.
    """
    images = images[:: max(1, len(images) // _FRAMES_COMPARED)].astype(float)
    count, channels, height, width = images.shape
    if min(height, width) < _MIN_SIDE or not np.isfinite(images).all():
        return False
    other: Array
    if read_as_planar:
        other = images.reshape(count, height, width, channels).transpose(0, 3, 1, 2)
    else:
        other = images.transpose(0, 2, 3, 1).reshape(images.shape)
    return _roughness(images) > _CLEARLY_ROUGHER * _roughness(other)


def _roughness(images: Array) -> float:
    return float(sum(np.abs(np.diff(images, axis=axis)).sum() for axis in (2, 3)))

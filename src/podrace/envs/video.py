"""Writes the frames that an env renders to a video file."""

from pathlib import Path
from typing import Any

import numpy as np

from podrace.core.environ import environment
from podrace.core.errors import InputError, import_extra

_DEFAULT_FPS = 30
_NO_FORK = {"IMAGEIO_FFMPEG_NO_PREVENT_SIGINT": "1"}
"""Without this, ffmpeg is started by a fork that runs Python, which can deadlock under JAX."""


class VideoRecorder:
    """A context that writes an MP4 or GIF file.

    The file appears only when it is complete, so a failure leaves an older file unchanged.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._suffix = path.suffix.lower()
        if self._suffix not in (".mp4", ".gif"):
            raise InputError(f"{path}: a video's name must end in .mp4 or .gif.")
        self._imageio = import_extra("imageio.v2", "video")
        if self._suffix == ".mp4":
            import_extra("imageio_ffmpeg", "video")
        self._partial_path = path.absolute().with_name(f".partial-{path.name}")
        self._writer: Any = None
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._partial_path.touch()
        except OSError as error:
            raise InputError(f"{path} cannot be written: {error.strerror}.") from None

    def add(self, env: Any) -> None:
        """Render the env, and append the frame."""
        frame: Any = env.render() if hasattr(env, "render") else None
        if np.ndim(frame) != 3:
            raise InputError(
                "The env rendered no image. Give the function that makes it a render_mode "
                "parameter, and support 'rgb_array'."
            )
        if self._writer is None:
            fps = env.metadata.get("render_fps") or _DEFAULT_FPS
            if self._suffix == ".mp4":
                options = {"fps": fps, "macro_block_size": 2}
            else:
                options = {"duration": 1000 / fps, "loop": 0}
            self._writer = self._imageio.get_writer(self._partial_path, mode="I", **options)
        with environment(_NO_FORK):
            self._writer.append_data(np.asarray(frame, np.uint8))

    def __enter__(self) -> "VideoRecorder":
        return self

    def __exit__(self, error_type: object, error: object, traceback: object) -> None:
        try:
            if self._writer is not None:
                self._writer.close()
                if error is None:
                    self._partial_path.replace(self._path)
        except PermissionError as denied:  # On Windows, if a media player has the older file open.
            raise InputError(f"{self._path} cannot be written: {denied.strerror}.") from None
        finally:
            self._partial_path.unlink(missing_ok=True)

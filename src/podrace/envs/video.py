"""Writes the frames that an env renders to a video file."""

from pathlib import Path
from typing import Any

import numpy as np

from podrace.core.environ import environment
from podrace.core.errors import InputError, import_extra

_DEFAULT_FPS = 30
_NO_FORK = {"IMAGEIO_FFMPEG_NO_PREVENT_SIGINT": "1"}
"""Otherwise ffmpeg is started by a fork that runs Python, which can deadlock once JAX is going."""


class Video:
    """The file appears only when it is whole, so a failure leaves an older one as it was."""

    def __init__(self, path: Path) -> None:
        self._path, self._suffix = path, path.suffix.lower()
        if self._suffix not in (".mp4", ".gif"):
            raise InputError(f"{path}: a video's name must end in .mp4 or .gif.")
        self._imageio = import_extra("imageio.v2", "video")
        if self._suffix == ".mp4":
            import_extra("imageio_ffmpeg", "video")
        self._partial = path.absolute().with_name(f".partial-{path.name}")
        self._writer: Any = None
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._partial.touch()
        except OSError as error:
            raise InputError(f"{path} cannot be written: {error.strerror}.") from None

    def add(self, env: Any) -> None:
        frame: Any = env.render() if hasattr(env, "render") else None
        if np.ndim(frame) != 3:
            raise InputError(
                "The env rendered no image. Give the function that makes it a render_mode "
                "parameter, and support 'rgb_array'."
            )
        if self._writer is None:
            fps = env.metadata.get("render_fps") or _DEFAULT_FPS
            mp4 = {"fps": fps, "macro_block_size": 2}
            options = mp4 if self._suffix == ".mp4" else {"duration": 1000 / fps, "loop": 0}
            self._writer = self._imageio.get_writer(self._partial, mode="I", **options)
        with environment(_NO_FORK):
            self._writer.append_data(np.asarray(frame, np.uint8))

    def __enter__(self) -> "Video":
        return self

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        try:
            if self._writer is not None:
                self._writer.close()
                if error is None:
                    self._partial.replace(self._path)
        except PermissionError as refusal:  # On Windows, a player that shows the older one.
            raise InputError(f"{self._path} cannot be written: {refusal.strerror}.") from None
        finally:
            self._partial.unlink(missing_ok=True)

"""Images as Unity's sensors compress them: RGB files back to back."""

import struct
import zlib

import numpy as np


def compress(picture: np.ndarray, stack: int) -> tuple[bytes, list[int]]:
    """Return the PNG files of a uint8 [C, H, W] picture, and its channel mapping.

    Only stacked sensors send a mapping. For the others it is empty.
    """
    planes = []
    mapping = []
    for index, frame in enumerate(np.split(picture, stack)):
        if len(frame) == 1:
            # Three different planes with the right mean: reading just one gives a wrong image.
            spread = np.minimum(frame[0], 255 - frame[0]) // 2
            planes += [frame[0] + spread, frame[0] + spread, frame[0] - 2 * spread]
            mapping += [index] * 3
        else:
            padding = -len(frame) % 3
            planes += [*frame, *[np.zeros_like(frame[0])] * padding]
            mapping += [*range(index * len(frame), (index + 1) * len(frame)), *[-1] * padding]
    files = (_encode_png(np.stack(planes[i : i + 3], axis=-1)) for i in range(0, len(planes), 3))
    return b"".join(files), mapping if stack > 1 else []


def _encode_png(rgb: np.ndarray) -> bytes:
    height, width, _ = rgb.shape
    rows = rgb.reshape(height, -1)
    differences = rows - np.pad(rows, ((0, 0), (3, 0)))[:, :-3]
    filtered = np.pad(differences, ((0, 0), (1, 0)), constant_values=1)  # Filter 1, "Sub"
    return (
        b"\x89PNG\r\n\x1a\n"
        + _chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
        + _chunk(b"IDAT", zlib.compress(filtered.tobytes()))
        + _chunk(b"IEND", b"")
    )


def _chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

"""Tells the code that has a form for the CPU, and another for accelerators, which one to use."""

from collections.abc import Iterable
from typing import Any

import jax

from podrace.core import machine

_MEMORY_FOR_REPLAY = 0.6


def is_cpu(device: Any) -> bool:
    return device.platform == "cpu"


def traces_for_cpu() -> bool:
    """Whether the program that is being traced will run on a CPU. `Compiled` sets the device."""
    device = jax.config.jax_default_device  # type: ignore[attr-defined]
    return is_cpu(
        device if isinstance(device, jax.Device) else jax.local_devices(backend=device)[0]
    )


def free_bytes(device: Any) -> int:
    """Return how much more memory JAX may take on a device."""
    statistics = device.memory_stats()
    if not statistics or "bytes_limit" not in statistics:
        return machine.available_memory()
    return statistics["bytes_limit"] - statistics["bytes_in_use"]


def replay_room_bytes(devices: Iterable[Any]) -> float:
    """Return how much of a replay each of these devices may hold."""
    return _MEMORY_FOR_REPLAY * min(map(free_bytes, devices))

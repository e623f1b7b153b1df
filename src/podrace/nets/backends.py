"""Tells the code that has a form for the CPU, and another for accelerators, which one to use."""

from typing import Any

import jax

from podrace.core import machine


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

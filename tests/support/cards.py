"""Lets virtual CPU devices stand in for GPUs, so that the code for accelerators runs."""

import jax
import pytest

from podrace.nets import backends, devices


@pytest.fixture
def cards(monkeypatch):
    """Make podrace take every device but the first for a GPU. Its device 0 is then `cpu:1`."""
    pretended = jax.local_devices()[1:]
    monkeypatch.setattr(backends, "is_cpu", lambda device: device not in pretended)
    monkeypatch.setattr(devices, "start_jax", lambda: pretended)
    return pretended

"""XLA's options and JAX's settings, which change from one release to the next."""

import jax
import numpy as np
import pytest

from podrace.nets import compiled


@pytest.fixture
def accepted(monkeypatch):
    """The options of each compile that XLA carries out."""
    compiles = []
    real = jax.stages.Lowered.compile

    def spy(lowered, options=None):
        executable = real(lowered, options)
        compiles.append(dict(options or {}))
        return executable

    monkeypatch.setattr(jax.stages.Lowered, "compile", spy)
    monkeypatch.setattr(compiled, "_refused", set())
    return compiles


def test_the_other_options_are_kept_when_xla_refuses_some(accepted, monkeypatch):
    gone = {"xla_cpu_long_gone": True, "xla_cpu_prefer_vector_width": "wide"}
    monkeypatch.setattr(compiled, "_OPTIMISED", gone | {"xla_backend_optimization_level": 0})

    assert compiled.Compiled(lambda x: x + 1)(None, np.float32(2)) == 3

    (options,) = accepted
    assert options["xla_backend_optimization_level"] == 0
    assert not options.keys() & gone.keys()


def test_a_jax_without_the_dispatch_setting_is_still_configured(monkeypatch):
    real = jax.config.update
    listeners = []
    compiled.configure_jax()
    monkeypatch.setattr(jax.config, "update", lambda name, value: real(f"{name}_gone", value))
    monkeypatch.setattr(jax.monitoring, "register_event_duration_secs_listener", listeners.append)

    compiled.configure_jax.__wrapped__()

    assert listeners, "the settings after it are made"

"""XLA's options and JAX's settings, which change from one release to the next."""

import jax
import numpy as np
import pytest

from podrace.nets import compiled


@pytest.fixture
def accepted(monkeypatch):
    """The options of each compile that XLA carries out."""
    heard, real = [], jax.stages.Lowered.compile

    def spy(lowered, options=None):
        executable = real(lowered, options)
        heard.append(dict(options or {}))
        return executable

    monkeypatch.setattr(jax.stages.Lowered, "compile", spy)
    monkeypatch.setattr(compiled, "_refused", set())
    return heard


def test_an_option_that_xla_refuses_costs_no_other(accepted, monkeypatch):
    gone = {"xla_cpu_long_gone": True, "xla_cpu_prefer_vector_width": "wide"}
    monkeypatch.setattr(compiled, "_QUICK", gone | compiled._QUICK)

    assert compiled.Compiled(lambda x: x + 1, quick=True)(None, np.float32(2)) == 3

    (options,) = accepted
    assert options["xla_backend_optimization_level"] == 0
    assert not options.keys() & gone.keys()


def test_a_jax_without_synchronous_dispatch_will_do(monkeypatch):
    real, changed = jax.config.update, []
    compiled.configure_jax()
    monkeypatch.setattr(jax.config, "update", lambda name, value: real(f"{name}_gone", value))
    monkeypatch.setattr(jax.monitoring, "register_event_duration_secs_listener", changed.append)

    compiled.configure_jax.__wrapped__()

    assert changed, "the settings after it are made"

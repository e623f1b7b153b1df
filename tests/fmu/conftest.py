import tempfile
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from examples.fmu.build import COMPILER, build
from podrace.config.layers import python_layer
from podrace.config.resolve import resolve
from podrace.core.heartbeat import Heartbeat
from podrace.envs.factories.base import EnvRequest
from podrace.envs.source import EnvSource
from podrace.fmu import factory
from tests.support.exchange_fmus import build_exchange
from tests.support.fmus import INTEGRATOR, altered


@pytest.fixture(scope="session")
def fmus(tmp_path_factory):
    """The integrator for FMI 2 and 3, one that allows one instance in a process, and a pendulum."""
    if COMPILER is None:
        pytest.skip("there is no C compiler to build FMUs with")
    folder = tmp_path_factory.mktemp("fmus")
    fmi2 = build(folder / "fmi2.fmu", INTEGRATOR, 2, canBeInstantiatedOnlyOncePerProcess=False)
    # This one takes only its solver's own step.
    fmi3 = build(folder / "fmi3.fmu", INTEGRATOR, 3, canHandleVariableCommunicationStepSize=False)
    once = altered(fmi2, folder / "once.fmu", ('PerProcess="false"', 'PerProcess="true"'))
    return SimpleNamespace(fmi2=fmi2, fmi3=fmi3, once=once, pendulum=build(folder / "pendulum.fmu"))


@pytest.fixture(scope="session")
def exchange_fmus(tmp_path_factory):
    """A model-exchange FMU for each version of FMI."""
    if COMPILER is None:
        pytest.skip("there is no C compiler to build FMUs with")
    folder = tmp_path_factory.mktemp("exchange")
    return {fmi: build_exchange(folder, fmi) for fmi in (2, 3)}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """The temporary folder of this process and its children. No FMU's files may outlive a test."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder
    assert not list(folder.glob("podrace-fmu-*"))


class LoadedFmu:
    """An FMU with its settings. The envs that it makes are closed after the test."""

    def __init__(self, source, envs):
        self.source = source
        self.run_mode = source.factory.run_mode
        self.warnings = " ".join(text for _, text in source.factory.warnings)
        self._envs = envs

    def make(self):
        env = self.source.factory.make(EnvRequest(1, 0, Heartbeat()))
        return self._envs.enter_context(closing(env))


@pytest.fixture
def load_fmu(scratch, monkeypatch):
    """Gives a function that loads an FMU. A `run_mode` saves the process that would choose one."""

    def load(path, config=None, run_mode=None, **kwargs):
        kwargs = {"inputs": ["u"], "outputs": ["x"], "reward": "x"} | kwargs
        env = {"id": path, "kwargs": kwargs}
        layers = [python_layer("test", {"env": env}), python_layer("test", config or {})]
        with monkeypatch.context() as patch:
            if run_mode:
                patch.setattr(factory, "choose_run_mode", lambda *_: run_mode)
            return LoadedFmu(EnvSource.find(resolve(layers)), envs)

    with ExitStack() as envs:
        yield load

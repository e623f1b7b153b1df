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
from tests.support.fmus import INTEGRATOR, altered


@pytest.fixture(scope="session")
def fmus(tmp_path_factory):
    if COMPILER is None:
        pytest.skip("there is no C compiler to build FMUs with")
    folder = tmp_path_factory.mktemp("fmus")
    two = build(folder / "two.fmu", INTEGRATOR, 2, canBeInstantiatedOnlyOncePerProcess=False)
    # This one takes only its solver's own step.
    three = build(folder / "three.fmu", INTEGRATOR, 3, canHandleVariableCommunicationStepSize=False)
    once = altered(two, folder / "once.fmu", ('PerProcess="false"', 'PerProcess="true"'))
    return SimpleNamespace(two=two, three=three, once=once, pendulum=build(folder / "pendulum.fmu"))


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Where this process and its children keep temporary files. No FMU's may outlive a test."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder
    assert not list(folder.glob("podrace-fmu-*"))


@pytest.fixture
def maker(scratch):
    """Gives a function that makes envs of an FMU, which are closed after the test."""

    def find(path, config=None, **kwargs):
        kwargs = {"inputs": ["u"], "outputs": ["x"], "reward": "x"} | kwargs
        env = {"id": path, "kwargs": kwargs}
        layers = [python_layer("test", {"env": env}), python_layer("test", config or {})]
        source = EnvSource.find(resolve(layers))

        def make():
            made = source.factory.make(EnvRequest(1, 0, Heartbeat()))
            return stack.enter_context(closing(made))

        make.source, make.said = source, " ".join(text for _, text in source.factory.warnings)
        return make

    with ExitStack() as stack:
        yield find

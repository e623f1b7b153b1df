"""The examples add an algorithm and an adapter with public names alone, and both learn."""

import ast

import jax
import numpy as np
import pytest

import podrace
from examples.own_adapter import Adapter
from examples.own_algorithm import SPO
from tests.support import ROOT, finish, python, train

ALGORITHM = f"{ROOT}/examples/own_algorithm.py:SPO"
ADAPTER = f"{ROOT}/examples/own_adapter.py:Adapter"


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/**/*.py")), ids=lambda path: path.name)
def test_an_example_imports_only_public_modules(path):
    nodes = ast.walk(ast.parse(path.read_text()))
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    ours = {module for module in modules if module.startswith("podrace")}
    assert ours <= {"podrace", "podrace.extend.envs", "podrace.extend.algorithms"}


@pytest.mark.parametrize("advantage", [-3.0, 0.5])
def test_spo_rests_where_its_paper_says(advantage):
    def loss(log_ratio):
        return SPO.surrogate(None, None, log_ratio, advantage, {"reach": 0.3})["policy_loss"]

    slope = jax.jit(jax.grad(loss))
    assert float(slope(np.log(1 + 0.3 * np.sign(advantage)))) == pytest.approx(0, abs=1e-5)
    assert float(slope(np.float64(0))) == pytest.approx(-advantage)


def test_the_new_algorithm_learns_on_the_new_adapter_and_not_without_a_rate():
    def success(rate):
        algorithm = {"name": ALGORITHM, "learning_rate": rate, "minibatch_size": 128, "epochs": 4}
        rollout = {"envs": 32, "length": 16}
        run = train(ADAPTER, algorithm=algorithm, rollout=rollout, stop={"steps": 15_000})
        assert ("learn/ratio_distance" in run.metrics[-1]) and run.summary["reproducible"]
        return podrace.evaluate(run.path, episodes=20).info["is_success"]

    assert success(0.01) > 0.9 and success(0.0) < 0.2


def test_an_adapter_that_reports_its_simulators_own_array_is_refused():
    class ReusesItsArray(Adapter):
        def _begin(self, envs, reward):
            return super()._begin(envs, reward)._replace(obs={"": self._boats.position})

    with pytest.raises(podrace.EnvError, match="report copies"):
        train(ReusesItsArray)
    assert "report copies" in podrace.check(ReusesItsArray, layout={"workers": 0}).problems[0]
    assert podrace.check(Adapter, steps=100, layout={"workers": 0}).ok


def test_an_adapter_does_not_load_jax():
    code = "import sys, examples.own_adapter; assert 'jax' not in sys.modules"
    assert finish(python("-c", code)).returncode == 0

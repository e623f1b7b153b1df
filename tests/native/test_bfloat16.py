"""The kernels with `network.precision: bfloat16`."""

import ctypes
import subprocess

import ml_dtypes
import numpy as np
import pytest

from podrace.core.learner import Clock
from podrace.native import library
from podrace.native.inference import NativeInference
from podrace.nets.inference import Inference
from podrace.planning import kernels
from tests.native.cases import CASES, ROWS, experience, make_learner, random_obs
from tests.support import train
from tests.support.learners import state_digest


def multiply(a, b):
    a, b = np.float32(a), np.float32(b)
    c = np.zeros((len(a), b.shape[1]), np.float32)
    addresses = [ctypes.c_void_p(matrix.ctypes.data) for matrix in (a, b, c)]
    library.load("ppo").multiply_matrices(*addresses, *a.shape, b.shape[1], True)
    return c


def rounded(values):
    return np.float32(values).astype(ml_dtypes.bfloat16).astype(float)


@pytest.mark.parametrize("shape", [(1, 1, 32), (7, 33, 64), (50, 129, 32), (101, 300, 160)])
def test_a_product_is_that_of_the_rounded_factors(shape):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=shape[:2]), rng.normal(size=shape[1:])
    np.testing.assert_allclose(multiply(a, b), rounded(a) @ rounded(b), atol=1e-4)


def test_ties_round_to_even_and_no_nan_is_lost():
    ties, nans = [0x3F808000, 0x3F818000], [0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF]
    a = np.array(ties + nans, np.uint32).view(np.float32)[:, None]
    np.testing.assert_equal(multiply(a, np.ones((1, 32)))[:, 0], [1, 1 + 2**-6, *[np.nan] * 3])


def relative_error(ours, theirs):
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


@pytest.mark.parametrize("values", CASES)
def test_it_differs_from_float32_only_by_rounding_whatever_the_threads(values):
    in_bfloat16 = values | {"network": values["network"] | {"precision": "bfloat16"}}
    full, full_model = make_learner(values, 1)
    (one, model), (three, _) = (make_learner(in_bfloat16, threads) for threads in (1, 3))
    weights, obs = full.acting_state(), random_obs(model, ROWS, np.random.default_rng(3))
    native = NativeInference(library.load("ppo"), model.spec, model.network, weights)
    ours, theirs = (
        np.hstack(policy.decide(obs, None, ROWS)[:2])
        for policy in (native, Inference(model, weights))
    )
    assert np.isclose(ours, theirs, rtol=0.03, atol=0.03).mean() > 0.95  # Near ties may flip.

    transitions = experience(full, full_model)
    for learner in (full, one, three):
        learner.learn(transitions, Clock(0, 0, 10**6))
    assert state_digest(one) == state_digest(three)
    ours, theirs = (
        np.concatenate([array.ravel() for array in saved.values() if array.dtype.kind == "f"])
        for saved in (optimiser_state(one), optimiser_state(full))
    )
    assert 1e-4 < relative_error(ours, theirs) < 0.08


def optimiser_state(learner):
    return {name: array for name, array in learner.save()[1].items() if "optimisers" in name}


@pytest.mark.parametrize(("speedup", "warnings"), [(0.7, ["slow_precision"]), (1.8, [])])
def test_a_run_warns_only_where_it_is_slower(monkeypatch, speedup, warnings):
    monkeypatch.setattr(kernels, "product_speedup", lambda library: speedup)
    run = train("CartPole-v1", network={"precision": "bfloat16"})
    assert [alarm["kind"] for alarm in run.summary["alarms"]] == warnings


@pytest.mark.parametrize(
    ("has_instructions", "precision", "gain"),
    [(False, "float32", 1), (True, "float32", 2), (True, "bfloat16", 1)],
)
def test_a_run_records_what_it_could_gain(monkeypatch, has_instructions, precision, gain):
    monkeypatch.setattr(library.load("ppo"), "has_bfloat16_instructions", lambda: has_instructions)
    monkeypatch.setattr(kernels, "product_speedup", lambda library: 2.0)
    run = train("CartPole-v1", network={"precision": precision})
    assert run.summary["workload"]["bfloat16_speedup"] == gain


def test_the_instruction_is_compiled_for_a_cpu_that_has_it():
    command = ["cc", "-O2", "-mavx512bf16", "-S", library.SOURCES / "ppo.c", "-o", "-"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if "mavx512bf16" in done.stderr:
        pytest.skip("this compiler cannot build for such a CPU")
    assert "vdpbf16ps" in done.stdout, done.stderr

"""Model exchange against closed forms, with arrays, structural and tunable parameters."""

import math

import numpy as np
import pytest

from podrace.core.errors import InputError
from podrace.fmu.simulation import FmuError
from tests.support.fmus import IN_PROCESS

both = pytest.mark.parametrize("fmi", [2, 3])
WIRING = {"inputs": ["u[2]"], "outputs": ["x[1]", "x[2]"], "reward": "x[2]"}


@pytest.fixture
def make(exchange_fmus, load_fmu):
    def make(fmi, config=None, **kwargs):
        env = load_fmu(exchange_fmus[fmi], config, IN_PROCESS, **WIRING | kwargs).make()
        env.reset()
        return env

    return make


@both
def test_states_follow_the_closed_form_and_other_elements_keep_their_values(make, fmi):
    env = make(fmi, control_period=0.33, start={"u[1]": 4, "x0[2]": 2})
    for _ in range(2):
        expected = np.array([1.0, 2.0])
        for action in (3.0, 3.0, -1.0, 0.5):
            inputs = np.array([4, action])
            expected = inputs + (expected - inputs) * math.exp(-0.33)
            np.testing.assert_allclose(env.step([action])[0], expected, atol=1e-5)
        env.reset()


@both
def test_state_and_time_events_are_found_within_a_step(make, fmi):
    env = make(fmi, control_period=0.4, outputs=["ball.height", "ticks"])
    # It lands at 0.5 s with 4 m/s, and at 1 s with 2 m/s.
    heights = 1 - 4 * 0.4**2, 2 * 0.3 - 4 * 0.3**2, 1 * 0.2 - 4 * 0.2**2
    seen = [env.step([0.0])[0] for _ in heights]
    np.testing.assert_allclose(seen, np.transpose([heights, [1, 3, 4]]), atol=1e-5)


@both
def test_a_tunable_parameter_is_an_action(make, fmi):
    env = make(fmi, inputs=["rate"])
    assert (env.action_space.low, env.action_space.high) == (0, 5)
    rewards = [env.step([rate])[1] for rate in (2.0, 0.0, 5.0)]
    np.testing.assert_allclose(rewards, np.exp([-0.2, -0.2, -0.7]), atol=1e-5)


@both
def test_a_model_may_stop_or_fail_and_its_reason_is_in_the_error(make, fmi, capfd):
    env = make(fmi, start={"stop_at": 0.25})
    assert [env.step([0.0])[2] for _ in range(3)] == [False, False, True]
    env = make(fmi, start={"fail_at": 0.15})
    for _ in range(2):
        env.step([0.0])
        with pytest.raises(FmuError, match=r"at time 0.1, .*Derivatives failed.*pipe has burst"):
            env.step([0.0])
        env.reset()
    assert capfd.readouterr() == ("", "")


def test_a_structural_parameter_sizes_the_arrays(make):
    env = make(3, inputs=["u"], outputs=["x"], reward="sum(x)", start={"n": 3, "x0": [1, 2, 3]})
    for _ in range(2):
        obs, reward, *_ = env.step([0.0, 0.0, 3.0])
        expected = [math.exp(-0.1), 2 * math.exp(-0.1), 3]
        np.testing.assert_allclose([*obs, reward], [*expected, sum(expected)], atol=1e-5)
        env.reset()


@pytest.mark.parametrize(("kwargs", "message"), [
    ({"config": {"parameters": {"n": 3}}}, "size of an array"),
    ({"start": {"n": 11}}, "from 1 to 10"),
    ({"reward": "x[0]"}, r"go from x\[1\] to x\[2\]"),
    ({"inputs": ["u", "u[1]"]}, "sets it too"),
    ({"inputs": ["fail_at"]}, "a tunable parameter"),
    ({"interface": "co_simulation"}, "Set env.kwargs.interface to model_exchange"),
])  # fmt: skip
def test_a_wrong_setting_is_refused(make, kwargs, message):
    with pytest.raises(InputError, match=message):
        make(3, **kwargs)


def test_the_solver_carries_nothing_from_one_episode_to_the_next(exchange_fmus, load_fmu):
    fmu = load_fmu(exchange_fmus[3], **WIRING)
    assert fmu.run_mode == IN_PROCESS

"""The verdict on curves of known shape, and the test for hidden state on envs of known kind."""

import gymnasium
import numpy as np
import pytest

from podrace.core.demonstrations import Demonstrations
from podrace.diagnosis.memory_need import find_memory_need
from podrace.diagnosis.return_curve import ReturnCurve
from podrace.diagnosis.stall_causes import LearnerFacts, likely_causes
from podrace.diagnosis.verdict import judge
from podrace.extend.envs import role_spec
from tests.support.hidden import Recall

STEPS = 300_000
PPO = LearnerFacts(0.99, False, "dqn", False, False, "entropy_coef")


def curve_of(shape, noise=4, seed=0, length=100):
    rng, curve = np.random.default_rng(seed), ReturnCurve()
    for step in range(1000, STEPS + 1, 1000):
        curve.add(step, rng.normal(shape(step / STEPS), noise, 2), np.full(2, length))
    return curve


@pytest.mark.parametrize(
    ("shape", "target", "state"),
    [
        (lambda x: 100 * x, 300, "improving"),
        (lambda x: 100 * min(1, 5 * x), 300, "stalled"),
        (lambda x: 100 * min(1, 5 * x), None, "levelled_off"),
        (lambda x: 100 * min(5 * x, 1 - x), None, "stalled"),
        (lambda x: 0, None, "stalled"),
        (lambda x: 30 * x, 3000, "stalled"),
    ],
)
def test_a_curve_gets_the_verdict_of_its_shape(shape, target, state):
    assert judge(curve_of(shape), STEPS, target, 100_000, None).state == state
    assert judge(curve_of(shape), STEPS, target, STEPS + 1, None).state in ("improving", "unknown")


def test_near_the_target_a_flat_curve_takes_twice_as_long_to_be_called_stalled():
    curve = curve_of(lambda x: 100 * min(1, 5 * x))
    states = [
        judge(curve, STEPS, 120, patience, None, is_near_target=True).state
        for patience in (STEPS, STEPS // 2)
    ]
    assert states == ["unknown", "stalled"]


def test_noise_is_seldom_taken_for_progress_nor_slow_progress_for_a_stall():
    def states(shape):
        return [judge(curve_of(shape, 30, seed), STEPS, 200, 1, None).state for seed in range(20)]

    assert states(lambda x: 0).count("improving") <= 1
    assert states(lambda x: 60 * x).count("stalled") == 0


def test_a_long_curve_stays_small_and_is_stored_whole():
    curve = curve_of(lambda x: 100 * x)
    stored = curve.to_json()
    again = ReturnCurve.from_json(stored)
    assert len(stored["bins"]) <= 256
    assert (again.episodes, again.first, again.recent) == (600, curve.first, curve.recent)
    assert curve.first.value == pytest.approx(0, abs=10)


def test_the_cause_follows_the_evidence():
    def first(curve):
        cause = next(likely_causes(curve, PPO, None))
        return cause.kind, cause.remedy

    assert first(curve_of(lambda x: -200, noise=0)) == ("no_signal", "--algo dqn")
    assert first(curve_of(lambda x: 0, length=1000)) == ("horizon", "--set algorithm.gamma=0.9995")
    assert first(curve_of(lambda x: 0))[0] == "on_policy"


def random_steps(env, count=1500):
    spec, rows = role_spec(env.observation_space, env.action_space), []
    env.action_space.seed(0)
    obs, _ = env.reset(seed=0)
    for _ in range(count):
        action = env.action_space.sample()
        after, reward, terminated, truncated, _ = env.step(action)
        rows.append((obs, np.ravel(action), reward, terminated, terminated or truncated))
        obs = env.reset()[0] if terminated or truncated else after
    observed, *columns = map(np.array, zip(*rows, strict=True))
    return Demonstrations(spec, {"": observed}, *columns)


def without_velocity():
    env, space = gymnasium.make("Pendulum-v1"), gymnasium.spaces.Box(-1, 1, (2,))
    return gymnasium.wrappers.TransformObservation(env, lambda obs: obs[:2], space)


@pytest.mark.parametrize(
    ("make_env", "frames"),
    [
        (lambda: Recall(delay=0), None),
        (lambda: Recall(delay=3), 4),
        (lambda: Recall(delay=6), 8),
        (lambda: gymnasium.make("Pendulum-v1"), None),
        (lambda: gymnasium.make("Acrobot-v1"), None),
        (without_velocity, 2),
    ],
)
def test_hidden_state_is_found_only_where_there_is_some(make_env, frames):
    need = find_memory_need(random_steps(make_env()))
    assert (need and need.frames) == frames
